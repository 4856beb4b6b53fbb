package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/explain"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

var transitions = flag.Int("transitions", 100, "how many random configs to push")

type transitionTest struct {
	*testing.T
	generator
	// node lives through all configs, and fresh boots on each.
	node, fresh *lab.Lab
	config      config.Config
	now         status.Node
	// story is what to show if the present transition fails.
	story   string
	failure error
	tally   map[string]int
	// repairs has each service's count after the test last tampered with the node.
	repairs map[string]uint64
}

func TestAnyConfigCanFollowAnyOther(t *testing.T) {
	t.Parallel()
	test := &transitionTest{T: t, generator: generator{Rand: rand.New(rand.NewPCG(seeded.Seed(t), 0))}, tally: map[string]int{}}
	t.Cleanup(test.tellFailure)
	test.node, test.fresh = harness.NewLab(t), harness.NewLab(t)
	vlans, err := kernelHas("kernel:bond")
	test.must(err)
	configs := generator{rand.New(rand.NewPCG(seeded.Seed(t), 1)), vlans}
	test.must(test.node.Start())
	var c config.Config
	for number := range *transitions {
		before := c
		c = configs.next(c)
		test.story = fmt.Sprintf("transition %d, from\n%s\nto\n%s", number, yamlOf(before), yamlOf(c))
		test.push(c)
		test.config = c
		test.count(c)
		if test.audit(); test.oneIn(5) {
			test.tamperUnheard()
		}
		test.compareWithFreshBoot(c)
		test.compareTraceWithPackets(c)
	}
	t.Logf("%d transitions: %v", *transitions, test.tally)
	for _, exercised := range []string{"kills", "lost events", "pings kept", "pings cut as foretold", "traces allowed", "traces dropped", "with switch networks", "with IPv6", "with routes", "with OVS", "with overlays",
		"traces to DHCP's ports", "traces to VXLAN's port", "traces to the resolver", "traces in from the network", "traces in from outside", "traces in from a port's LAN"} {
		if test.tally[exercised] == 0 && *transitions >= 50 {
			t.Errorf("the test had no %s", exercised)
		}
	}
}

// count notes which features a config uses.
func (t *transitionTest) count(c config.Config) {
	has := func(is func(config.Network) bool) bool { return slices.ContainsFunc(c.Networks, is) }
	for feature, used := range map[string]bool{
		"switch networks": has(func(n config.Network) bool { return n.Type == config.Switch }),
		"OVS":             has(func(n config.Network) bool { return n.Backend == config.OVS }),
		"overlays":        has(func(n config.Network) bool { return n.Type == config.Overlay }),
		"IPv6":            has(func(n config.Network) bool { return n.Subnet6.IsValid() }),
		"routes":          has(func(n config.Network) bool { return len(n.Routes) > 0 }),
		"a router app":    has(func(n config.Network) bool { return len(n.Routes) > 0 && n.Contains(n.Routes[0].Via) }),
		"bonds or VLANs":  slices.ContainsFunc(c.Ports, func(p config.Port) bool { return p.Bond != nil || p.VLAN != nil }),
		"a probe":         c.Probe.URL != "",
	} {
		if used {
			t.tally["with "+feature]++
		}
	}
}

func (t *transitionTest) must(err error) {
	t.Helper()
	if err != nil {
		t.failure = err
		t.Fatal(t.story)
	}
}

// tellFailure gives the cause last, below the story and the labs' logs.
func (t *transitionTest) tellFailure() {
	if t.failure != nil {
		t.Log(t.failure)
	}
}

func yamlOf(c config.Config) string {
	var text strings.Builder
	_ = config.Write(&text, c)
	return text.String()
}

// holdfast runs a command on the node, and decodes its JSON.
func holdfast[T any](l *lab.Lab, stdin string, args ...string) (result T, err error) {
	var stdout, stderr bytes.Buffer
	command := l.Command(append(args, "--json")...)
	command.Stdin = strings.NewReader(stdin)
	if err := harness.Execute(l.Node, command, &stdout, &stderr); err != nil {
		return result, fmt.Errorf("holdfast %v: %w: %s", args, err, stderr.String())
	}
	err = json.Unmarshal(stdout.Bytes(), &result)
	return result, err
}

func (t *transitionTest) converge(l *lab.Lab) status.Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	now, err := l.Converge(ctx)
	t.must(err)
	return now
}

// push applies a config, with kills, while each app that can pings the outside.
func (t *transitionTest) push(c config.Config) {
	plan, err := holdfast[explain.Plan](t.node, yamlOf(c), "plan", "-")
	t.must(err)
	pings := t.startPings()
	t.must(t.node.Plug(c))
	_, err = holdfast[status.Node](t.node, yamlOf(c), "apply", "-", "--no-wait")
	t.must(err)
	for range pick(t.generator, 0, 1, 1, 2) {
		time.Sleep(time.Duration(t.IntN(40_000)) * time.Microsecond) // Chooses the moment; nothing waits on it.
		t.kill()
	}
	t.now = t.converge(t.node)
	for _, service := range t.now.Services {
		if service.Repairs > t.repairs[service.Name] {
			t.must(fmt.Errorf("%s has counted a repair, and no other program has changed anything", service.Name))
		}
	}

	var stops sync.WaitGroup
	losses := make([]lab.Loss, len(pings))
	for i, p := range pings {
		stops.Go(func() { losses[i] = p.Stop() })
	}
	stops.Wait()
	for i, p := range pings {
		foretold := slices.ContainsFunc(plan.Disrupted, func(d explain.Disruption) bool { return d.ID == p.app })
		switch lost := losses[i].Lost > 0; {
		case lost && !foretold:
			t.must(fmt.Errorf("app %s lost traffic (%+v), and plan had said %+v", p.app, losses[i], plan.Disrupted))
		case lost:
			t.tally["pings cut as foretold"]++
		case foretold:
			t.tally["pings kept despite a warning"]++
		default:
			t.tally["pings kept"]++
		}
	}
}

// audit expects that a full pass finds nothing which the incremental ones have missed.
func (t *transitionTest) audit() {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	findings, err := audit(ctx, t.node)
	if t.must(err); findings > 0 {
		t.must(errors.New("an audit has found something; the log says what"))
	}
}

// tamperUnheard deletes zedrouter's routes, and deletes or takes down apps' links, while the services lose their events.
func (t *transitionTest) tamperUnheard() {
	t.tally["lost events"]++
	signal := func(signal syscall.Signal) {
		for _, service := range followKernel {
			t.must(syscall.Kill(healthOf(t.node, service).PID, signal))
		}
	}
	signal(syscall.SIGSTOP)
	t.must(overflowEventQueues(t.node))
	flush := exec.Command("ip", "-4", "route", "flush", "table", "all", "protocol", fmt.Sprint(reserved.RouterProtocol))
	t.must(harness.Execute(t.node.Node, flush, io.Discard, io.Discard))
	for _, app := range t.appsWithNamespaces() {
		for index, i := range app.Interfaces {
			switch {
			case i.HostInterface == "":
			case t.oneIn(3):
				t.must(t.node.Node.Netlink(func(conn *kernel.Conn) error { return conn.DeleteLink(i.HostInterface) }))
			case t.oneIn(2):
				t.must(lab.Place(app.Netns).Netlink(func(conn *kernel.Conn) error { return conn.SetLinkUp(fmt.Sprint("eth", index), false) }))
			}
		}
	}
	signal(syscall.SIGCONT)
	// An ordinary pass comes before each audit. The first may leave slow repairs under way.
	for range 2 {
		t.audit()
		t.now = t.converge(t.node)
	}
	t.repairs = map[string]uint64{}
	for _, service := range t.now.Services {
		t.repairs[service.Name] = service.Repairs
	}
}

func (t *transitionTest) kill() {
	t.tally["kills"]++
	service := pick(t.generator, t.node.Status().Services...)
	if t.oneIn(3) || service.PID == 0 {
		t.node.Stop(syscall.SIGKILL)
		t.must(t.node.Start())
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	t.must(labtest.Signal(ctx, t.node, pick(t.generator, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM), service.Name))
}

type appPing struct {
	*lab.Ping
	app string
}

func (t *transitionTest) startPings() (pings []appPing) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, app := range t.appsWithNamespaces() {
		target := pick(t.generator, outsideHosts...)
		if n, switched := t.switchOf(app); switched {
			target = hostIn(n.Subnet, wireHost)
		}
		if allowed, certain := t.trace(probe{app: app, protocol: config.ICMP, remote: netip.AddrPortFrom(target, 0)}); !allowed || !certain {
			continue
		}
		ping, err := lab.Place(app.Netns).Ping(target)
		t.must(err)
		if err := ping.Flowing(ctx); err != nil {
			t.must(fmt.Errorf("before the push, app %s to %s: %w", app.ID, target, err))
		}
		ping.CountFromNow()
		pings = append(pings, appPing{ping, app.ID})
	}
	return pings
}

func (t *transitionTest) appsWithNamespaces() []status.App {
	return slices.DeleteFunc(slices.Clone(t.now.Apps), func(a status.App) bool { return a.Netns == "" })
}

func (t *transitionTest) compareWithFreshBoot(c config.Config) {
	t.must(errors.Join(t.fresh.Plug(c), t.fresh.Reboot(), os.RemoveAll(t.fresh.Dirs.Persist)))
	// A temporary file may go while it is copied.
	for attempt := 0; os.CopyFS(t.fresh.Dirs.Persist, os.DirFS(t.node.Dirs.Persist)) != nil && attempt < 5; attempt++ {
		t.must(os.RemoveAll(t.fresh.Dirs.Persist))
	}
	t.must(t.fresh.Start())
	t.converge(t.fresh)
	lived, livedErr := harness.Snapshot(t.node)
	booted, bootedErr := harness.Snapshot(t.fresh)
	t.must(errors.Join(livedErr, bootedErr))
	if lived != booted {
		t.must(fmt.Errorf("the node (-) differs from a fresh boot (+):\n%s", harness.Difference(lived, booted)))
	}
}
