package ipam_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// reach is the length of the history in these tests.
const reach = 4

// node does with allocations what zedrouter does.
type node struct {
	ipam.Allocations
	generation uint64
}

// accept leaves in place what is being deleted.
func (n *node) accept(c config.Config) {
	next := ipam.Allocate(c, ipam.Sources{Stored: n.Allocations})
	next.Former = ipam.Remember(c, n.Allocations, next, ipam.History{Oldest: max(n.generation, reach) - reach + 1, Present: n.generation})
	n.Allocations = next
}

func (n *node) push(c config.Config) {
	n.generation++
	n.accept(c)
	networks, apps := config.ByID(c.Networks), config.ByID(c.Apps)
	maps.DeleteFunc(n.Networks, func(id string, _ ipam.Network) bool { return networks[id].ID == "" })
	maps.DeleteFunc(n.Apps, func(id string, _ ipam.App) bool { return apps[id].ID == "" })
}

// brief makes a config of words such as "a:n,m", which is app a on networks n and m. Only the
// networks that are named exist. Each has five addresses, and "n=2" asks for the one that ends in 2.
func brief(words string) (c config.Config) {
	networks := map[string]config.Network{}
	for word := range strings.FieldsSeq(words) {
		colon := strings.LastIndex(word, ":")
		app := config.App{Object: config.Object{ID: word[:colon], Name: word[:colon]}}
		for attached := range strings.SplitSeq(word[colon+1:], ",") {
			name, host, fixed := strings.Cut(attached, "=")
			prefix, i := fmt.Sprintf("10.%d.0.", name[0]-'m'), config.Interface{Network: name}
			if fixed {
				i.IP = netip.MustParseAddr(prefix + host)
			}
			app.Interfaces = append(app.Interfaces, i)
			networks[name] = config.Network{
				Object: config.Object{ID: name, Name: name}, Type: config.Local, Subnet: netip.MustParsePrefix(prefix + "0/29"),
				Gateway: netip.MustParseAddr(prefix + "1"), Subnet6: netip.MustParsePrefix(fmt.Sprintf("fd00:%d::/64", name[0])),
			}
		}
		c.Apps = append(c.Apps, app)
	}
	c.Networks = store.Sorted(networks)
	return c
}

func (n *node) String() string {
	var words []string
	for _, app := range store.Sorted(n.Apps) {
		for _, i := range app.Interfaces {
			words = append(words, fmt.Sprintf("%s:%s=%s", app.Name, i.Link(), strings.TrimPrefix(i.IP.String(), "10.")))
		}
	}
	return strings.Join(words, " ")
}

func TestWhatReturnsGetsBackAllThatItHad(t *testing.T) {
	for name, detour := range map[string][]string{
		"all is dropped, with the networks":             {""},
		"one app is dropped":                            {"a:n,n c:m"},
		"others come meanwhile":                         {"x:m y:n", "y:n z:n"},
		"an interface is dropped":                       {"a:n b:n c:m"},
		"they have been on other networks":              {"a:o,o b:o c:o"},
		"another has asked for the address":             {"x:n=2"},
		"others have had to take the addresses":         {"", "v:n w:n x:n y:n z:n"},
		"the history only just reaches back":            {"", "x:m", ""},
		"containers have come and gone, and one is new": {"cni:1:n", "cni:2:n"},
	} {
		var n node
		// The order of arrival is not that of the names, so a fresh allocation would differ.
		n.push(brief("c:m"))
		n.push(brief("b:n c:m"))
		n.push(brief("a:n,n b:n c:m"))
		want := n.Clone()
		for _, words := range detour {
			n.push(brief(words))
		}
		if n.push(brief("a:n,n b:n c:m")); !reflect.DeepEqual(n.Apps, want.Apps) || !reflect.DeepEqual(n.Networks, want.Networks) {
			t.Errorf("%s:\ngot  %v %v\nwant %v %v", name, n.Apps, n.Networks, want.Apps, want.Networks)
		}
	}
}

func TestWhatOthersGet(t *testing.T) {
	for _, c := range []struct{ name, pushes, want string }{
		{"not what is leaving", "a:n | x:n", "x:hfv2=1.0.3"},
		{"not what has left", "a:n | | x:n", "x:hfv2=1.0.3"},
		{"what the history no longer reaches", "a:n | | | | | x:n", "x:hfv1=1.0.2"},
		{"what a container has left", "cni:1:n | | x:n", "x:hfv1=1.0.2"},
		{"from a full pool, what left first", "a:n b:n c:n d:n e:n | a:n b:n c:n e:n | a:n c:n e:n | a:n c:n e:n x:n",
			"a:hfv1=1.0.2 c:hfv3=1.0.4 e:hfv5=1.0.6 x:hfv6=1.0.5"},
		{"and keep it against one that returns", "a:n b:n c:n d:n e:n | b:n c:n d:n e:n x:n | a:n c:n d:n e:n x:n",
			"a:hfv1=1.0.3 c:hfv3=1.0.4 d:hfv4=1.0.5 e:hfv5=1.0.6 x:hfv6=1.0.2"},
	} {
		var n node
		for words := range strings.SplitSeq(c.pushes, "|") {
			n.push(brief(words))
		}
		if n.String() != c.want {
			t.Errorf("%s:\ngot  %s\nwant %s", c.name, &n, c.want)
		}
	}
}

func TestAnAppThatReturnsTakesNoMACThatIsInUse(t *testing.T) {
	var n node
	n.push(brief("a:n"))
	heir := brief("b:n")
	mac := n.Apps["a"].Interfaces[0].MAC
	heir.Apps[0].Interfaces[0].MAC = mac
	n.push(heir)
	if n.push(brief("a:n b:n")); n.Apps["b"].Interfaces[0].MAC != mac || n.Apps["a"].Interfaces[0].MAC == mac {
		t.Errorf("b had %s: %v", mac, n.Apps)
	}
}

func TestTheMemoryIsBounded(t *testing.T) {
	var n node
	for round := range 3 {
		var c config.Config
		for i := range config.MaxInterfaces {
			network := config.Network{Object: config.Object{ID: fmt.Sprint(round, "-", i%1000)}, Type: config.Switch}
			if i < 1000 {
				c.Networks = append(c.Networks, network)
			}
			c.Apps = append(c.Apps, config.App{Object: config.Object{ID: fmt.Sprint(round, "-", i)}, Interfaces: []config.Interface{{Network: network.ID}}})
		}
		n.push(c)
	}
	if f := n.Former; len(f.Interfaces) != config.MaxInterfaces || f.Interfaces["1-0"] == nil || len(f.Networks) != 1000 || f.Networks["1-0"].Number == 0 {
		t.Errorf("%d apps and %d networks are remembered, and they should be those of the last config", len(f.Interfaces), len(f.Networks))
	}
	for range reach {
		n.push(config.Config{})
	}
	if f := n.Former; len(f.Interfaces)+len(f.Networks) > 0 {
		t.Errorf("%d apps and %d networks are remembered beyond the history", len(f.Interfaces), len(f.Networks))
	}
}

func TestABackupHasWhatIsAboutToReturn(t *testing.T) {
	var n node
	n.push(brief("a:n b:m"))
	want := n.Clone()
	n.push(brief(""))
	if got := n.Recalled(brief("a:n,m b:m new:n")); !reflect.DeepEqual(got.Apps, want.Apps) || !reflect.DeepEqual(got.Networks, want.Networks) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// Five apps never exhaust a pool of five, so each must always come back as it left.
func TestRandomPushesKeepIdentitiesApartAndStable(t *testing.T) {
	random := rand.New(rand.NewPCG(seeded.Seed(t), 0))
	var n node
	last, lastSeen := map[string]ipam.App{}, map[string]uint64{}
	for range 2000 {
		words := slices.DeleteFunc(strings.Fields("a:n b:n,m c:m,n d:n e:o,n"), func(string) bool { return random.IntN(3) > 0 })
		c := brief(strings.Join(words, " "))
		n.generation++
		n.accept(c)
		// Neither a restart nor slow deleting changes anything.
		before := n.Allocations
		if n.accept(c); !reflect.DeepEqual(before, n.Allocations) {
			t.Fatalf("%v: accepting it again turns\n%v into\n%v", words, before, n.Allocations)
		}
		n.generation--
		n.push(c)
		used := map[string]bool{}
		for id, app := range n.Apps {
			if lastSeen[id] > 0 && n.generation-lastSeen[id] <= reach && !reflect.DeepEqual(app, last[id]) {
				t.Fatalf("generation %d: %v was %v in generation %d", n.generation, app, last[id], lastSeen[id])
			}
			last[id], lastSeen[id] = app, n.generation
			for _, i := range app.Interfaces {
				for _, part := range []string{i.Link(), i.MAC.String(), i.IP.String(), i.IP6.String()} {
					if used[part] {
						t.Fatalf("%s is given twice: %s", part, &n)
					}
					used[part] = true
				}
			}
		}
	}
}
