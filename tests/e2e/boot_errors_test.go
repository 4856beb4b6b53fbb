package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var bootErrors = flag.Int("boot-errors", 12, "how many of a boot's reads, opens and syncs to fail in turn, or 0 for all")

// bootSite gets its apps in the reverse order of their names, so that allocating anew would swap their addresses.
const bootSite = `
version: 1
ports: [{name: wan, interface: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]
networks:
  - {name: lan, port: wan, subnet: 10.1.0.0/24}
  - {name: red, type: overlay, vni: 7, port: wan, subnet: 10.2.0.0/24}
apps: [%s]`

// faultPoint is the nth access of its kind in a boot.
type faultPoint struct {
	access
	nth int
}

func TestAnErrorInAnyCallOfABootLosesNothing(t *testing.T) {
	t.Parallel()
	nodes := []*bootNode{newBootNode(t)}
	points := nodes[0].faultPoints(t)
	all := len(points)
	if *bootErrors > 0 {
		rand.New(rand.NewPCG(seeded.Seed(t), 0)).Shuffle(all, func(i, j int) { points[i], points[j] = points[j], points[i] })
		points = points[:min(all, *bootErrors)]
	} else {
		nodes = append(nodes, newBootNode(t), newBootNode(t), newBootNode(t))
	}
	var next, met atomic.Int64
	var working sync.WaitGroup
	for _, n := range nodes {
		working.Go(func() {
			for i := next.Add(1); i <= int64(len(points)) && !t.Failed(); i = next.Add(1) {
				switch reached, err := n.survive(t.Context(), points[i-1]); {
				case err != nil:
					t.Errorf("after an error in call %d of %q: %v", points[i-1].nth, points[i-1].access, err)
				case reached:
					met.Add(1)
				default:
					t.Logf("no boot has made call %d of %q again", points[i-1].nth, points[i-1].access)
				}
			}
		})
	}
	working.Wait()
	t.Logf("a boot makes %d calls; %d were tried, and %d of those failed", all, len(points), met.Load())
	if 2*met.Load() < int64(len(points)) {
		t.Error("too few of the errors were injected")
	}
}

// bootNode is a node with three configs behind it and a fed overlay.
type bootNode struct {
	*lab.Lab
	wanted string
}

func newBootNode(t *testing.T) *bootNode {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	n := &bootNode{Lab: harness.NewLab(t)}
	check(t, n.Start())
	apps := ""
	for _, name := range []string{"c", "b", "a"} {
		apps += fmt.Sprintf("{name: %s, interfaces: [network: lan]}, ", name)
		document, err := config.Read("site", strings.NewReader(fmt.Sprintf(bootSite, apps)))
		check(t, err)
		_, err = n.Apply(ctx, document.Config)
		check(t, err)
	}
	feed := n.Command("fdb", "sync", "red")
	feed.Stdin = strings.NewReader(`{"op": "add", "peer": "192.0.2.12", "mac": "02:00:00:00:00:0b"}` + "\n" + `{"op": "complete"}` + "\n")
	check(t, harness.Execute(n.Node, feed, io.Discard, io.Discard))
	var err error
	n.wanted, err = n.boot(ctx, nil)
	check(t, err)
	return n
}

// boot cuts the power, and describes the node once it has converged again. Without a disk the boot is healthy.
func (n *bootNode) boot(ctx context.Context, disk *faultyDisk) (facts string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err = n.Reboot(); err == nil && disk != nil {
		err = disk.start(n.Lab)
	} else if err == nil {
		err = n.Start()
	}
	if err != nil {
		return "", err
	}
	now, err := n.Converge(ctx)
	if err != nil {
		return "", err
	}
	stored, err := node.Read(n.Dirs)
	lines := map[string]any{"config": stored.Asked, "accepted": stored.Running, "revision": stored.Revision, "allocations": stored.Allocations}
	for _, entry := range stored.History.Entries() {
		lines[fmt.Sprint("generation ", entry.Generation)] = []any{entry, stored.History.At(entry.Generation, stored.Published)}
	}
	for _, port := range now.Ports {
		lines["port "+port.Name] = port.Addresses
	}
	for _, network := range now.Networks {
		lines["network "+network.Name] = []any{network.Bridge, network.Overlay}
	}
	for _, app := range now.Apps {
		lines["app "+app.Name] = []any{app.Interfaces[0].IP, app.Interfaces[0].MAC, app.Interfaces[0].HostInterface}
	}
	lines["set aside"], _ = filepath.Glob(filepath.Join(n.Dirs.Persist, "*", "*", "*.damaged"))
	var text []string
	for name, value := range lines {
		data, _ := json.Marshal(value)
		text = append(text, fmt.Sprintf("%s: %s\n", name, data))
	}
	slices.Sort(text)
	return strings.Join(text, ""), err
}

func (n *bootNode) faultPoints(t *testing.T) (points []faultPoint) {
	var disk faultyDisk
	_, err := n.boot(t.Context(), &disk)
	check(t, err)
	accesses, _ := disk.counts()
	for a, count := range accesses {
		for nth := range count {
			points = append(points, faultPoint{a, nth + 1})
		}
	}
	slices.SortFunc(points, func(a, b faultPoint) int { return cmp.Or(cmp.Compare(a.String(), b.String()), a.nth-b.nth) })
	return points
}

// survive boots with one error, which the node must get over by itself, and then without any.
// How often a status is read depends on timing, so a boot may not come to the point.
func (n *bootNode) survive(ctx context.Context, point faultPoint) (reached bool, err error) {
	errno := map[bool]unix.Errno{true: unix.EMFILE, false: unix.EIO}[point.call == "open"]
	for attempt := 0; attempt < 3 && !reached; attempt++ {
		disk := faultyDisk{fault: func(a access, nth int) unix.Errno {
			if (faultPoint{a, nth}) == point {
				return errno
			}
			return 0
		}}
		if _, err := n.boot(ctx, &disk); err != nil {
			return false, fmt.Errorf("in that boot: %w", err)
		}
		_, failures := disk.counts()
		reached = failures > 0
	}
	facts, err := n.boot(ctx, nil)
	if err == nil && facts != n.wanted {
		err = fmt.Errorf("the next boot differs:\n%s", harness.Difference(n.wanted, facts))
	}
	return reached, err
}
