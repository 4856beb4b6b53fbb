package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

func init() { commandSets = append(commandSets, addPacketCommands) }

func addPacketCommands(add func(string, int, command)) {
	add("serve", 3, func(s *script, _ bool, args []string) {
		for _, address := range args[2:] {
			server, err := labtest.Serve(s.place(args[0]), args[1], address, args[0])
			s.ts.Check(err)
			s.ts.Defer(func() { _ = server.Close() })
		}
	})
	add("ask", 3, (*script).ask)
	add("open", 4, func(s *script, _ bool, args []string) {
		c, err := s.place(args[1]).Dial(s.patient(), args[2], s.source(args[4:]), endpoint(args[3]))
		s.ts.Check(err)
		s.conversations[args[0]] = c
		s.ts.Defer(func() { _ = c.Close() })
	})
	add("talk", 1, func(s *script, negated bool, args []string) {
		s.expectAnswer(negated, args[1:], s.conversations[args[0]].Ask)
	})
	add("ping", 3, (*script).ping)
	add("stream", 3, (*script).stream)
	add("monitor", 1, (*script).monitor)
	add("finish", 1, func(s *script, _ bool, args []string) { fmt.Fprintln(s.ts.Stdout(), s.streams[args[0]]()) })
	add("inject", 4, (*script).inject)
	add("guest", 2, (*script).guest)
}

func option(args []string, name string) string {
	for _, arg := range args {
		if value, found := strings.CutPrefix(arg, name+"="); found {
			return value
		}
	}
	return ""
}

func (s *script) source(args []string) (source netip.AddrPort) {
	if from := option(args, "from"); from != "" {
		source = netip.AddrPortFrom(netip.MustParseAddr(from), 0)
	}
	return source
}

// endpoint reads ADDRESS:PORT, or @NAME:PORT for the address that the outside has for a name.
func endpoint(text string) netip.AddrPort {
	if name, port, _ := strings.Cut(text, ":"); strings.HasPrefix(name, "@") {
		text = lab.AddressOf(name[1:]).String() + ":" + port
	}
	return netip.MustParseAddrPort(text)
}

// ask PLACE PROTOCOL ADDRESS [from=ADDRESS] [SERVER sees CLIENT] makes one request.
func (s *script) ask(negated bool, args []string) {
	s.expectAnswer(negated, args[3:], func(ctx context.Context) (lab.Answer, error) {
		return s.place(args[0]).Ask(ctx, args[1], s.source(args[3:]), endpoint(args[2]))
	})
}

// expectAnswer takes only silence or the lack of a route for "no": a refusal has got through.
func (s *script) expectAnswer(negated bool, args []string, ask func(context.Context) (lab.Answer, error)) {
	if negated {
		answer, err := ask(s.within(silence))
		if !os.IsTimeout(err) && !errors.Is(err, syscall.ENETUNREACH) && !errors.Is(err, syscall.EHOSTUNREACH) && !errors.Is(err, syscall.EPERM) {
			s.ts.Fatalf("not dropped: %v, %v", answer, err)
		}
		return
	}
	answer, err := ask(s.patient())
	s.ts.Check(err)
	if len(args) < 3 || strings.Join(args[len(args)-3:], " ") != answer.String() {
		s.ts.Fatalf("the answer is %q", answer)
	}
}

// ping NAME PLACE ADDRESS starts a ping every millisecond. Its finish prints the loss.
func (s *script) ping(_ bool, args []string) {
	ping, err := s.place(args[1]).Ping(netip.MustParseAddr(args[2]))
	s.ts.Check(err)
	s.ts.Check(ping.Flowing(s.patient()))
	ping.CountFromNow()
	s.streams[args[0]] = func() string {
		s.ts.Check(ping.Flowing(s.patient()))
		loss := ping.Stop()
		return fmt.Sprintf("lost %d of %d", loss.Lost, loss.Sent)
	}
}

// stream NAME PLACE ADDRESS keeps one TCP connection busy. Its finish prints the retransmissions
// that were needed; those that the peer reports as duplicates come of a slow machine.
func (s *script) stream(_ bool, args []string) {
	c, err := s.place(args[1]).Dial(s.patient(), "tcp", netip.AddrPort{}, netip.MustParseAddrPort(args[2]))
	s.ts.Check(err)
	ctx, stop := context.WithCancel(s.within(5 * patience))
	done, requests := make(chan error), 0
	go func() {
		var err error
		for ; err == nil && ctx.Err() == nil; requests++ {
			_, err = c.Ask(ctx)
			time.Sleep(200 * time.Microsecond) // Leaves the processor to the node.
		}
		done <- err
	}()
	s.streams[args[0]] = func() string {
		stop()
		s.ts.Check(<-done)
		defer c.Close()
		socket, err := c.Conn.(*net.TCPConn).SyscallConn()
		s.ts.Check(err)
		var info *unix.TCPInfo
		s.ts.Check(errors.Join(socket.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }), err))
		return fmt.Sprintf("resent %d in %d requests", int(info.Total_retrans)-int(info.Dsack_dups), requests)
	}
}

// monitor NAME starts ip monitor and nft monitor on the node. Its finish prints what they said.
// A change of our own at each end shows that they were listening all along.
func (s *script) monitor(_ bool, args []string) {
	path := s.ts.MkAbs(args[0] + ".monitor")
	out, err := os.Create(path)
	s.ts.Check(err)
	defer out.Close()
	for _, line := range []string{"ip -4 -oneline monitor link address route rule netconf", "stdbuf -oL nft monitor"} {
		monitor := s.command(strings.Fields(line))
		monitor.Stdout = out
		s.ts.Check(s.Node.Start(monitor))
		s.ts.Defer(func() { _, _ = monitor.Process.Kill(), monitor.Wait() })
	}
	mark := func(number int) {
		name := "marker" + strconv.Itoa(number)
		s.ts.Check(lab.Eventually(s.patient(), func() error {
			s.on(false, []string{"node", "sh", "-c", fmt.Sprintf(
				"ip rule add iif %[1]s table 9 && ip rule del iif %[1]s table 9 && nft 'add table ip %[1]s; delete table ip %[1]s'", name)})
			if said := s.ts.ReadFile(path); !strings.Contains(said, "iif "+name) || !strings.Contains(said, "table ip "+name) {
				return errors.New("the monitors are deaf")
			}
			return nil
		}))
	}
	mark(1)
	s.streams[args[0]] = func() string {
		mark(2)
		var events []string
		for line := range strings.Lines(s.ts.ReadFile(path)) {
			if !strings.Contains(line, "marker") && !strings.Contains(line, "(nft)") {
				events = append(events, line)
			}
		}
		return fmt.Sprintf("%d events\n%s", len(events), strings.Join(events, ""))
	}
}
