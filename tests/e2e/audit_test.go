package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

func init() { commandSets = append(commandSets, addAuditCommands) }

func addAuditCommands(add func(string, int, command)) {
	add("audit", 0, func(s *script, findsSomething bool, _ []string) {
		findings, err := audit(s.patient(), s.Lab)
		if s.ts.Check(err); findings > 0 != findsSomething {
			s.ts.Fatalf("the audits have had %d findings", findings)
		}
	})
	add("lose-events", 0, func(s *script, _ bool, _ []string) { s.ts.Check(overflowEventQueues(s.Lab)) })
}

// followKernel lists the services that keep a view of the kernel up to date from its events.
var followKernel = []string{store.Nim, store.Zedrouter}

func healthOf(l *lab.Lab, service string) store.Health {
	s := pubsub.NewSubscriber(l.Dirs.Health(service))
	healths := store.Healths.Table(s)
	s.Update()
	return healths.Items()[store.Only]
}

// audit has each of those services make one, and returns how many of their audits since the boot have found something.
func audit(ctx context.Context, l *lab.Lab) (findings uint64, err error) {
	for _, service := range followKernel {
		before := healthOf(l, service)
		err = errors.Join(err, syscall.Kill(before.PID, syscall.SIGUSR1), lab.Eventually(ctx, func() error {
			if healthOf(l, service).Audits == before.Audits {
				return fmt.Errorf("%s has not finished an audit", service)
			}
			return nil
		}))
		findings += healthOf(l, service).AuditFindings
	}
	return findings, err
}

// overflowEventQueues makes link events until the kernel drops them. The services must be frozen.
func overflowEventQueues(l *lab.Lab) error {
	return l.Node.Netlink(func(conn *kernel.Conn) error {
		// nim and devicemgr each have a socket that takes link events, and zedrouter has two.
		const sockets, mostEvents = 3, 100_000
		before, err := droppedBySocket()
		for i := 0; i < mostEvents && err == nil; i++ {
			if err = conn.SetLink("lo", kernel.Bytes(unix.IFLA_IFALIAS, []byte("x")[:i%2]...)); i%1000 > 0 {
				continue
			}
			now, readErr := droppedBySocket()
			overflowed := 0
			for socket, dropped := range now {
				if dropped != before[socket] {
					overflowed++
				}
			}
			if err = errors.Join(err, readErr); overflowed >= sockets {
				return err
			}
		}
		return errors.Join(err, errors.New("the queues have not overflowed"))
	})
}

// droppedBySocket returns the count of dropped messages of each netlink socket in the calling thread's namespace.
func droppedBySocket() (map[string]string, error) {
	const dropsColumn, inodeColumn = 8, 9
	table, err := os.ReadFile("/proc/thread-self/net/netlink")
	dropped := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); fields[dropsColumn] != "0" {
			dropped[fields[inodeColumn]] = fields[dropsColumn]
		}
	}
	return dropped, err
}
