package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

const (
	stressRounds, addsPerRound, addsAtOnce, stressVFs = 4, 75, 16, 5

	stressSite = `{version: 1, networks: [{name: linux, subnet: 10.1.0.0/27}, {name: ovs, backend: ovs, subnet: 10.2.0.0/27}]}`
	onBridge   = `"bridge": "br1", "link_state_check_retries": 100, "ipam": {"type": "host-local", "subnet": `
)

// stressKeys has each config's own keys. The pools are small, so that addresses pass from hand to hand.
var stressKeys = map[string]string{
	"linux": `"network": "linux"`, "ovs": `"network": "ovs"`, "veth": onBridge + `"10.3.0.0/27"}`, "vf": onBridge + `"10.4.0.0/29"}`,
}

func stressConfig(name, more string) string {
	return fmt.Sprintf(`{"cniVersion": "1.1.0", "type": "holdfast", "name": %q, %s%s}`, name, stressKeys[name], more)
}

// fate is what chance has in store for one container.
type fate struct {
	name, kind, config string
	// killAdd and killDel are how long a call may run, or zero.
	killAdd, killDel time.Duration
	del, destroy     bool
}

func randomFate(random *rand.Rand, number int) fate {
	f := fate{name: fmt.Sprint("c", number), kind: []string{"linux", "ovs", "veth", "vf"}[random.IntN(4)], del: random.IntN(5) < 3, destroy: random.IntN(5) < 4}
	if f.config = stressConfig(f.kind, ""); f.kind == "vf" {
		f.config = stressConfig(f.kind, fmt.Sprintf(`, "deviceID": %q`, vfAddress(random.IntN(stressVFs))))
	}
	for _, kill := range []*time.Duration{&f.killAdd, &f.killDel} {
		if random.IntN(4) == 0 {
			*kill = time.Duration(1+random.IntN(100<<random.IntN(4))) * time.Millisecond
		}
	}
	return f
}

type stress struct {
	*containerRuntime
	t     *testing.T
	mutex sync.Mutex
	// holders has the container that each address and VF has been given to, until that gives it up.
	holders map[string]string
	counts  map[string]int
}

func (s *stress) count(what string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.counts[what]++
}

var errKilled = errors.New("killed")

func (s *stress) run(command *exec.Cmd, kill time.Duration) (string, error) {
	var output bytes.Buffer
	command.Stdout = &output
	if err := s.start(command); err != nil {
		return "", err
	}
	if kill > 0 {
		defer time.AfterFunc(kill, func() { _ = command.Process.Kill() }).Stop()
	}
	if err := command.Wait(); command.ProcessState.ExitCode() < 0 {
		s.count("calls killed")
		return "", errKilled
	} else if err != nil {
		return "", errors.New(output.String())
	}
	return output.String(), nil
}

// take fails the test if a container has been given what another still has.
func (s *stress) take(f fate, result string) {
	var given struct {
		IPs        []struct{ Address string }
		Interfaces []struct{ PciID string }
	}
	if err := json.Unmarshal([]byte(result), &given); err != nil || len(given.IPs) != 1 {
		s.t.Errorf("%s: %v: %s", f.name, err, result)
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.counts["attached by "+f.kind]++
	for _, what := range []string{given.IPs[0].Address, given.Interfaces[1].PciID} {
		if other := s.holders[what]; other != "" && what != "" {
			s.t.Errorf("%s is given to %s while %s has it", what, f.name, other)
		}
		s.holders[what] = f.name
	}
}

var expectedRefusal = regexp.MustCompile(`has VF|no address left|no IP addresses available|not on the node|is already a port`)

func (s *stress) live(f fate) error {
	result, err := s.run(s.call("ADD", f.config, f.name), f.killAdd)
	switch {
	case err == nil:
		if s.take(f, result); !f.del && !f.destroy {
			return nil
		}
	case expectedRefusal.MatchString(err.Error()):
		s.count("refused")
	case !errors.Is(err, errKilled):
		return fmt.Errorf("ADD %s: %w", f.name, err)
	}
	if err == nil {
		// It still has what it was given, whatever has been swept meanwhile.
		previous := strings.Replace(f.config, "{", `{"prevResult": `+result+",", 1)
		if _, err := s.run(s.call("CHECK", previous, f.name), 0); err != nil {
			return fmt.Errorf("CHECK %s: %w", f.name, err)
		}
	}
	s.mutex.Lock()
	for what, holder := range s.holders {
		if holder == f.name {
			delete(s.holders, what)
		}
	}
	s.mutex.Unlock()
	if !f.del {
		s.count("DELs lost")
	} else if _, err := s.run(s.call("DEL", f.config, f.name), f.killDel); err != nil && !errors.Is(err, errKilled) {
		return fmt.Errorf("DEL %s: %w", f.name, err)
	}
	if f.destroy {
		return s.destroy(lab.Place(s.path(f.name)))
	}
	return nil
}

func (s *stress) must(err error) {
	if s.t.Helper(); err != nil {
		s.t.Fatal(err)
	}
}

func (s *stress) converge() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := s.Converge(ctx)
	s.must(err)
}

func (s *stress) round(random *rand.Rand, first int) {
	var containers errgroup.Group
	containers.SetLimit(addsAtOnce)
	for number := first; number < first+addsPerRound; number++ {
		f := randomFate(random, number)
		s.must(s.create(f.name))
		containers.Go(func() error {
			// A call may meet zedrouter between two lives.
			if err := s.live(f); err != nil && !strings.Contains(err.Error(), "zedrouter is not running") {
				return err
			}
			return nil
		})
		if number == first+addsPerRound/2 {
			s.must(labtest.Signal(s.t.Context(), s.Lab, syscall.SIGKILL, store.Zedrouter))
		}
	}
	s.must(containers.Wait())
}

func (s *stress) leftovers() (left []string) {
	ports, err := s.run(s.command("sh", "-c", "ovs-vsctl list-ports br1; ovs-vsctl list-ports hfovs | grep hfv; true"), 0)
	s.must(err)
	left, _ = filepath.Glob(s.path("root/var/lib/cni/networks/*/10.*"))
	left = append(left, strings.Fields(ports)...)
	for _, app := range s.Status().Apps {
		left = append(left, app.ID)
	}
	s.must(s.Node.Netlink(func(conn *kernel.Conn) error {
		links, err := conn.Links()
		for name := range links.ByName {
			if strings.HasPrefix(name, "hfv") || strings.HasPrefix(name, "hfc") {
				left = append(left, name)
			}
		}
		for index := range stressVFs {
			if vf := links.ByName[fmt.Sprint("vf", index)]; vf == nil || vf.Alias != "" {
				left = append(left, fmt.Sprint("VF ", index))
			}
		}
		return err
	}))
	return left
}

func TestContainersLeakNothingAndShareNothing(t *testing.T) {
	t.Parallel()
	l, random := harness.NewLab(t), rand.New(rand.NewPCG(seeded.Seed(t), 7))
	r, err := newRuntime(l, filepath.Dir(l.LogPath))
	s := &stress{containerRuntime: r, t: t, holders: map[string]string{}, counts: map[string]int{}}
	s.must(err)
	t.Cleanup(func() { _ = r.destroyAll() })
	r.card, err = newSwitchdev(l.Node, r.path("switchdev"), stressVFs)
	s.must(err)
	document, err := config.Read("site", strings.NewReader(stressSite))
	s.must(errors.Join(err, l.OVS.Start(), l.Start()))
	_, err = l.Apply(t.Context(), document.Config)
	s.must(err)
	_, err = s.run(r.command("ovs-vsctl", "add-br", "br1", "--", "set", "Bridge", "br1", "datapath_type=netdev"), 0)
	s.must(err)

	for round := range stressRounds {
		if round > 0 {
			s.must(errors.Join(l.Reboot(), r.rebooted(), l.Start()))
			s.converge()
			clear(s.holders)
		}
		s.round(random, round*addsPerRound)
	}
	before := s.leftovers()
	for name := range stressKeys {
		_, err := s.run(r.call("GC", stressConfig(name, `, "cni.dev/valid-attachments": []`), ""), 0)
		s.must(err)
	}
	s.converge()
	if left := s.leftovers(); len(left) > 0 || len(before) == 0 {
		t.Errorf("of %d things, GC has left %q", len(before), left)
	}
	t.Logf("%d ADDs: %v; GC has removed %d things", stressRounds*addsPerRound, s.counts, len(before))
	if slices.ContainsFunc([]string{"linux", "ovs", "veth", "vf"}, func(kind string) bool { return s.counts["attached by "+kind] < 5 }) {
		t.Error("too few calls have worked to show anything")
	}
}
