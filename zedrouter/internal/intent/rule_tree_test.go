package intent

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// mostNetworks is the limit of a config.
const mostNetworks = 1000

// addressPlans give the subnet of the network with a number.
var addressPlans = map[string]func(n int) netip.Prefix{
	"in a row":  func(n int) netip.Prefix { return subnet4(10<<24|uint32(n)<<8, 24) },
	"far apart": func(n int) netip.Prefix { return subnet4(uint32(n)<<22, 24) },
	// An odd factor gives each number another result.
	"scattered":      func(n int) netip.Prefix { return subnet4(10<<24|uint32(n)*40503%(1<<16)<<8, 24) },
	"of mixed sizes": func(n int) netip.Prefix { return subnet4(172<<24|uint32(n)<<12, 20+n%11) },
	"in IPv6": func(n int) netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, byte(n * 7), 0, 0, 0, 0, byte(n >> 8), byte(n)}), 64)
	},
}

func subnet4(address uint32, bits int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(address >> 24), byte(address >> 16), byte(address >> 8), byte(address)}), bits)
}

func networksBy(plan func(int) netip.Prefix, first, last int) (networks []sourceNetwork) {
	for n := first; n <= last; n++ {
		networks = append(networks, sourceNetwork{plan(n), reserved.Bridge(n), reserved.AppsTable + n, n == last})
	}
	return networks
}

func byPriority(rules []kernel.Match) []kernel.Match {
	return slices.SortedStableFunc(slices.Values(rules), func(a, b kernel.Match) int { return cmp.Compare(a.Priority, b.Priority) })
}

// lookUp walks sorted rules as the kernel does. It returns the table, or zero, and how many rules it has tried.
func lookUp(rules []kernel.Match, link string, source netip.Addr) (table, tried int) {
	for i := 0; i < len(rules); i++ {
		rule := rules[i]
		if tried++; rule.In != "" && rule.In != link || rule.From.IsValid() && !rule.From.Contains(source) {
			continue
		}
		if rule.Table != 0 {
			return rule.Table, tried
		}
		if target := slices.IndexFunc(rules[i+1:], func(r kernel.Match) bool { return r.Priority == rule.Goto }); target >= 0 {
			i += target
		}
	}
	return 0, tried
}

func TestTreeFindsEachTableAmongFewRules(t *testing.T) {
	const few = 48
	for name, plan := range addressPlans {
		networks := networksBy(plan, 1, mostNetworks)
		rules := byPriority(ruleTree(networks))
		for _, rule := range rules {
			if rule.Goto != 0 && rule.Goto <= rule.Priority || rule.From.IsValid() && rule.From.Bits() == 0 {
				t.Errorf("%s: the kernel would refuse or alter %+v", name, rule)
			}
		}
		expect := func(link string, source netip.Addr, want int) {
			if table, tried := lookUp(rules, link, source); table != want || tried > few {
				t.Fatalf("%s: from %s on %s, table %d after %d rules", name, source, link, table, tried)
			}
		}
		for _, n := range networks {
			expect(n.bridge, n.subnet.Addr().Next(), n.table)
			expect("lo", n.subnet.Addr().Next(), 0)
		}
		withRouter := networks[len(networks)-1]
		expect(withRouter.bridge, netip.MustParseAddr("255.0.0.1"), withRouter.table)
	}
}

func TestAnyMixOfTreesRoutesByTheBridge(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, plan := range addressPlans {
		networks := networksBy(plan, 20, 120)
		both := slices.Concat(ruleTree(networks), ruleTree(networksBy(plan, 1, 90)))
		for range 20 {
			random.Shuffle(len(both), func(i, j int) { both[i], both[j] = both[j], both[i] })
			rules := byPriority(slices.DeleteFunc(slices.Clone(both), func(r kernel.Match) bool {
				return r.Priority != reserved.AllNetworksPriority && random.IntN(3) == 0
			}))
			for _, n := range networks {
				for _, source := range []netip.Addr{n.subnet.Addr(), plan(random.IntN(200)).Addr()} {
					table, _ := lookUp(rules, n.bridge, source)
					if stranger, _ := lookUp(rules, "docker0", source); table != n.table || stranger != 0 {
						t.Fatalf("%s: from %s, %s has table %d and another program's link %d", name, source, n.bridge, table, stranger)
					}
				}
			}
		}
	}
}

func TestANetworkAtTheEndChangesFewRules(t *testing.T) {
	for count := mostNetworks - 2*branchSize*branchSize; count < mostNetworks; count++ {
		had, added := map[kernel.Match]bool{}, 0
		for _, rule := range ruleTree(networksBy(addressPlans["in a row"], 1, count)) {
			had[rule] = true
		}
		for _, rule := range ruleTree(networksBy(addressPlans["in a row"], 1, count+1)) {
			if !had[rule] {
				added++
			}
		}
		if added > 6*branchSize {
			t.Errorf("network %d brings %d new rules", count+1, added)
		}
	}
}
