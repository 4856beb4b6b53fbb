// Package golden gives unit tests the configs of tests/samples/golden as sites, each with a snapshot of the kernel state that the config
// produced. It needs no root, as the ports' status, which nim would publish, is derived from the snapshot.
package golden

import (
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Sample is one config on one back end.
type Sample struct {
	Config config.Config
	// Ports has the status that nim would publish for each port, by ID. Bridges lists nim's bridges.
	Ports   map[string]status.Port
	Bridges []string
	// Snapshot has the text of each section, by a title such as "node: ip -4 rule".
	Snapshot map[string]string
}

// Each runs a parallel subtest for each snapshot.
func Each(t *testing.T, test func(t *testing.T, sample Sample)) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(directory(), "*.txt"))
	if len(files) == 0 {
		t.Fatalf("there are no snapshots in %s", directory())
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txt")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, Load(t, name))
		})
	}
}

// directory finds the samples from the test's working directory, which is that of its package.
func directory() string {
	for dir, _ := os.Getwd(); ; dir = filepath.Dir(dir) {
		samples := filepath.Join(dir, "tests/samples/golden")
		if _, err := os.Stat(samples); err == nil || dir == filepath.Dir(dir) {
			return samples
		}
	}
}

// Load reads the sample with a name such as "local" or "local.ovs".
func Load(t *testing.T, name string) Sample {
	t.Helper()
	base, onOVS := strings.CutSuffix(name, ".ovs")
	content, err := os.ReadFile(filepath.Join(directory(), base+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	yaml := string(content)
	if onOVS {
		yaml = strings.ReplaceAll(yaml, "backend: linux", "backend: ovs")
	}
	document, err := config.Read(name, strings.NewReader(yaml))
	if err != nil {
		t.Fatal(err)
	}
	archive, err := txtar.ParseFile(filepath.Join(directory(), name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	s := Sample{Config: config.Accept(document.Config, config.Config{}).Running, Ports: map[string]status.Port{}, Snapshot: map[string]string{}}
	for _, section := range archive.Files {
		s.Snapshot[section.Name] = string(section.Data)
	}
	for _, port := range s.Config.Ports {
		s.Ports[port.ID] = s.portStatus(t, port)
		for _, bridged := range s.Ports[port.ID].Switches {
			s.Bridges = append(s.Bridges, bridged.Bridge)
		}
	}
	return s
}

// Site resolves the sample as on a new node. Each route takes its first port, as it does while all probes pass.
func (s Sample) Site() *site.Site {
	resolved := site.Resolve(site.Input{Config: s.Config, Allocations: ipam.Allocate(s.Config, ipam.Sources{}), Ports: s.Ports, NamespaceDir: "/netns"})
	for _, n := range resolved.Networks {
		for _, r := range n.Routes {
			if len(r.Hops) > 0 {
				r.Hop = &r.Hops[0]
			}
		}
	}
	site.NewDefaultRoutes(nil).Decide(resolved)
	return resolved
}

// Find returns the submatches of a pattern in a section. In the pattern, ^ and $ match at each line.
func (s Sample) Find(section, pattern string) (found [][]string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(s.Snapshot[section], -1) {
		found = append(found, match[1:])
	}
	return found
}

func (s Sample) portStatus(t *testing.T, port config.Port) status.Port {
	t.Helper()
	links := s.Find("node: links", `^(\S+): .* mtu (\d+) mac (\S+) master (\S+) `)
	i := slices.IndexFunc(links, func(link []string) bool { return link[0] == port.Interface || link[2] == port.MAC.String() })
	if i < 0 {
		t.Fatalf("the snapshot has no link for port %q", port.Name)
	}
	p := status.Port{Object: status.Object{ID: port.ID, Name: port.Name}, Interface: links[i][0], Selector: port.Selector(), Up: true, Carrier: true}
	p.DNS, p.NTP = port.DNS, port.NTP
	p.MTU, _ = strconv.Atoi(links[i][1])
	for _, n := range s.Config.Networks {
		if n.Type == config.Switch && !n.Inactive && n.Port != "" && port.Matches(n.Port) {
			p.Switches = []status.SwitchPort{{NetworkID: site.PortBridgeID(s.Config, n), Bridge: links[i][3], Interface: p.Interface}}
			if port.Addressed() {
				p.Bridge = links[i][3]
			}
		}
	}
	block := s.Find("node: links", `^`+p.Link()+`: .*\n((?:\t.*\n)*)`)[0][0]
	for _, address := range regexp.MustCompile(`address (\S+)`).FindAllStringSubmatch(block, -1) {
		p.Addresses = append(p.Addresses, netip.MustParsePrefix(address[1]))
	}
	for section, gateway := range map[string]*netip.Addr{"node: ip -4 route show table all": &p.Gateway, "node: ip -6 route show table all": &p.Gateway6} {
		for _, route := range s.Find(section, `^(?:default via (\S+)|\S+) dev `+p.Link()+` table (\d+) proto 105`) {
			if p.Table, _ = strconv.Atoi(route[1]); route[0] != "" {
				*gateway = netip.MustParseAddr(route[0])
			}
		}
	}
	return p
}

// SameLines fails the test unless the two lists have the same lines, in any order.
func SameLines(t *testing.T, what string, got, snapshot []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range snapshot {
		surplus[line]--
	}
	for line, count := range surplus {
		if count > 0 {
			t.Errorf("%s: the kernel's snapshot lacks %s", what, line)
		} else if count < 0 {
			t.Errorf("%s: only the kernel's snapshot has %s", what, line)
		}
	}
}
