package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"
)

func init() { commandSets = append(commandSets, addDNSCommands) }

func addDNSCommands(add func(string, int, command)) {
	add("resolver", 3, (*script).resolver)
	add("hog", 4, (*script).hog)
	add("occupy", 2, (*script).occupy)
}

// occupy PLACE ADDRESS binds a UDP socket that shares its port with no other, until "finish ADDRESS".
func (s *script) occupy(_ bool, args []string) {
	var conn net.PacketConn
	s.ts.Check(s.place(args[0]).Do(func() (err error) {
		conn, err = net.ListenPacket("udp4", args[1])
		return err
	}))
	s.ts.Defer(func() { _ = conn.Close() })
	s.streams[args[1]] = func() string { return fmt.Sprint(conn.Close()) }
}

// resolver NAME PLACE ADDRESS serves the records of NAME.zone, which it reads for each query, and
// notes each query in NAME.log. Without that file it is silent. It stands in for a faulty resolver,
// which no real one can be told to be: see [replyWithFault].
func (s *script) resolver(_ bool, args []string) {
	zoneFile := s.ts.MkAbs(args[0] + ".zone")
	notes, err := os.Create(s.ts.MkAbs(args[0] + ".log"))
	s.ts.Check(err)
	s.ts.Defer(func() { _ = notes.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		fmt.Fprintln(notes, w.LocalAddr().Network(), query.Question[0].Name)
		if zone, err := os.ReadFile(zoneFile); err == nil {
			replyWithFault(w, replyFromZone(query, string(zone)))
		}
	})
	udp, tcp := &dns.Server{Handler: handler}, &dns.Server{Handler: handler}
	s.ts.Check(s.place(args[1]).Do(func() error {
		var udpErr, tcpErr error
		udp.PacketConn, udpErr = net.ListenPacket("udp", net.JoinHostPort(args[2], "53"))
		tcp.Listener, tcpErr = net.Listen("tcp", net.JoinHostPort(args[2], "53"))
		return errors.Join(udpErr, tcpErr)
	}))
	s.ts.Defer(func() { _, _ = udp.PacketConn.Close(), tcp.Listener.Close() })
	go func() { _ = udp.ActivateAndServe() }()
	go func() { _ = tcp.ActivateAndServe() }()
}

// replyFromZone follows aliases, if they stand before their targets. The name * stands for all names.
func replyFromZone(query *dns.Msg, zone string) *dns.Msg {
	reply, name := new(dns.Msg).SetReply(query), dns.CanonicalName(query.Question[0].Name)
	parser := dns.NewZoneParser(strings.NewReader(zone), ".", "")
	for record, ok := parser.Next(); ok; record, ok = parser.Next() {
		header := record.Header()
		if header.Name == "*." {
			header.Name = name
		}
		if alias, isAlias := record.(*dns.CNAME); header.Name == name && isAlias {
			reply.Answer, name = append(reply.Answer, record), alias.Target
		} else if header.Name == name && header.Rrtype == query.Question[0].Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	return reply
}

// replyWithFault makes the fault that the first label of the question names, if any.
func replyWithFault(w dns.ResponseWriter, reply *dns.Msg) {
	name := reply.Question[0].Name
	switch fault, _, _ := strings.Cut(name, "."); {
	case fault == "unanswered":
		return
	case fault == "slow":
		time.Sleep(2500 * time.Millisecond)
	case fault == "empty-cname":
		reply.Answer = append(reply.Answer, &dns.RFC3597{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeCNAME, Class: dns.ClassINET}})
	case fault == "other-question":
		_ = w.WriteMsg(replyFromZone(&dns.Msg{MsgHdr: reply.MsgHdr, Question: []dns.Question{{Name: "other.", Qtype: dns.TypeA, Qclass: dns.ClassINET}}}, "* 60 A 203.0.113.66"))
	case fault == "cut" && w.LocalAddr().Network() == "udp":
		packed, _ := reply.Pack()
		_, _ = w.Write(packed[:len(packed)-2])
		return
	}
	_ = w.WriteMsg(reply)
}

// hog PLACE PROTOCOL ADDRESS COUNT asks too much of a resolver until the scenario ends. Over TCP it
// opens that many connections, and keeps those in use that it gets. Over UDP it sends that many
// queries a second, for names that begin with "unanswered".
func (s *script) hog(_ bool, args []string) {
	count, err := strconv.Atoi(args[3])
	s.ts.Check(err)
	ctx, stop := context.WithCancel(context.Background())
	s.ts.Defer(stop)
	everySecond := func(conn net.Conn, work func() error) {
		defer conn.Close()
		for ctx.Err() == nil && work() == nil {
			time.Sleep(time.Second)
		}
	}
	s.ts.Check(s.place(args[0]).Do(func() error {
		if args[1] == "udp" {
			conn, err := net.Dial("udp", args[2])
			if err != nil {
				return err
			}
			sent := 0
			go everySecond(conn, func() error {
				for end := sent + count; sent < end; sent++ {
					query := new(dns.Msg).SetQuestion(fmt.Sprintf("unanswered.n%d.example.", sent), dns.TypeA)
					if err := (&dns.Conn{Conn: conn}).WriteMsg(query); err != nil {
						return err
					}
				}
				return nil
			})
			return nil
		}
		client := dns.Client{Timeout: patience}
		for range count {
			conn, err := net.DialTimeout("tcp", args[2], patience)
			if os.IsTimeout(err) {
				return err
			} else if err != nil {
				continue // It was reset at once.
			}
			go everySecond(conn, func() error {
				_, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("hog.", dns.TypeA), &dns.Conn{Conn: conn})
				return err
			})
		}
		return nil
	}))
}
