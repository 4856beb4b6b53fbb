package intent

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

func TestIntentIsWhatTheKernelHad(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		n := settledNode(t, sample)
		var links, neighbours []string
		for name, l := range n.Links.Observed() {
			links = append(links, fmt.Sprint([]string{name, strconv.Itoa(l.MTU), cmp.Or(l.Settings.Master, "none"), l.Settings.SwitchedBy.InAlias(l.Settings.Alias)}))
		}
		golden.SameLines(t, "links", links, lines(sample.Find("node: links", `^(\S+): .* mtu (\d+) .* master (\S+) .* alias "(holdfast .*)"`)))
		for _, entry := range n.Neighbours.Observed() {
			neighbours = append(neighbours, fmt.Sprint([]string{entry.IP.String(), entry.Bridge, entry.MAC.String()}))
		}
		golden.SameLines(t, "neighbours", neighbours, lines(sample.Find("node: ip neighbour", `^(\S+) dev (\S+) lladdr (\S+) PERMANENT`)))
		compareRouting(t, sample, "node", slices.Collect(maps.Values(n.Routes.Observed())), slices.Collect(maps.Values(n.Rules.Observed())))

		for _, app := range sample.Site().Apps {
			var routes []kernel.Route
			var rules []kernel.Rule
			for _, member := range app.Members {
				side := n.AppSides.Observed()[AppSide{Link: member.Allocation.Link()}.Name()]
				for _, route := range side.Routes {
					route.Link = member.NameInApp()
					routes = append(routes, route)
				}
				rules = append(rules, side.Rules...)
			}
			compareRouting(t, sample, "app "+app.Name, routes, rules)
		}
	})
}

func lines(matches [][]string) (list []string) {
	for _, match := range matches {
		list = append(list, fmt.Sprint(match))
	}
	return list
}

// compareRouting writes routes and rules as ip does, and compares them with those of a place in the snapshot.
func compareRouting(t *testing.T, sample golden.Sample, place string, routes []kernel.Route, rules []kernel.Rule) {
	t.Helper()
	when := func(used bool, text string) string { return map[bool]string{true: text}[used] }
	prefix := func(p netip.Prefix, anywhere string) string {
		if p.IsSingleIP() {
			return p.Addr().String()
		}
		return cmp.Or(when(p.Bits() > 0, p.String()), anywhere)
	}
	var got, want []string
	for _, r := range routes {
		got = append(got, fmt.Sprint([]string{
			when(r.Link == "", "unreachable ") + prefix(r.To, "default") + when(r.Via.IsValid(), " via "+r.Via.String()) +
				when(r.Link != "", " dev "+r.Link) + when(r.Link == "" && r.To.Addr().Is6(), " dev lo") +
				when(r.Table != unix.RT_TABLE_MAIN, fmt.Sprint(" table ", r.Table)),
			strconv.Itoa(r.Metric),
		}))
	}
	for _, r := range rules {
		got = append(got, fmt.Sprintf("[%d: from %s%s%s%s lookup %d%s]", r.Priority, prefix(r.From, "all"), when(r.To.IsValid(), " to "+prefix(r.To, "")),
			when(r.Mask != 0, fmt.Sprintf(" fwmark %#x/%#x", r.Mark, r.Mask)), when(r.In != "", " iif "+r.In), r.Table, when(r.NoDefault, " suppress_prefixlength 0")))
	}
	for _, ip := range []string{": ip -4 ", ": ip -6 "} {
		want = append(want, lines(sample.Find(place+ip+"route show table all", `^(.*) proto 104 .*metric (\d+)`))...)
		want = append(want, lines(sample.Find(place+ip+"rule", `^(.*) proto 104$`))...)
	}
	golden.SameLines(t, "routing of "+place, got, want)
}

// without applies a sample to a node whose kernel refuses the nftables objects whose names end in a suffix.
func without(t *testing.T, sample golden.Sample, suffix string) *node {
	n := newNode()
	n.refuse = func(key reconcile.Key) bool { return key.Kind == nft.Kind && strings.HasSuffix(key.Name, suffix) }
	n.apply(t, sample, hostOf(sample))
	return n
}

func TestNoLinkIsMadeBeforeItsACLs(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		for _, network := range sample.Site().Networks {
			for _, member := range network.Members {
				link := member.Allocation.Link()
				// On OVS the port waits for the flows, and the link only for the rule that keeps the node from taking its frames.
				guards := []string{"chain " + link + "_in", "chain " + link + "_out"}
				if network.Backend == config.OVS {
					guards = []string{"ovs_links " + link}
				}
				for _, guard := range guards {
					links := without(t, sample, guard).Links.Observed()
					if _, made := links[link]; made {
						t.Errorf("%s is made without %s", link, guard)
					}
					for _, other := range network.Members {
						if _, made := links[other.Allocation.Link()]; !made && other != member {
							t.Errorf("%s waits for %s", other.Allocation.Link(), guard)
						}
					}
				}
			}
		}
	})
}

func TestNothingForwardsBeforeTheForwardChain(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		n := without(t, sample, "inet chain forward")
		for name, link := range n.Links.Observed() {
			if link.Kind == BridgeType || link.Settings.Master != "" && !slices.Contains(sample.Bridges, link.Settings.Master) {
				t.Errorf("link %s is made", name)
			}
		}
		for name := range n.Sysctls.Observed() {
			t.Errorf("%s is set", name)
		}
	})
}

func TestUnknownStateDeletesNothing(t *testing.T) {
	for name, forget := range map[string]func(*golden.Sample, *HostState){
		"nim has not reported": func(s *golden.Sample, _ *HostState) { s.Ports = nil },
		"OVS does not answer":  func(_ *golden.Sample, host *HostState) { host.OVSKnown = false },
		"namespaces have lost their paths": func(s *golden.Sample, host *HostState) {
			host.UnusableNamespaces = map[string]string{}
			for _, app := range s.Config.Apps {
				host.UnusableNamespaces[app.ID] = "no such file"
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			golden.Each(t, func(t *testing.T, sample golden.Sample) {
				n, host := settledNode(t, sample), hostOf(sample)
				for name, link := range n.Links.Observed() {
					if link.Kind == kernel.VXLANKind {
						host.Tunnels = append(host.Tunnels, name)
					}
				}
				forget(&sample, &host)
				if report := n.apply(t, sample, host); !report.Settled() || len(n.deleted) > 0 {
					t.Errorf("deleted are %v, and unsettled %v", n.deleted, report.Unsettled)
				}
			})
		})
	}
}

func TestClaims(t *testing.T) {
	for name, test := range map[string]struct {
		sample, netns string
		unusable      bool
		want          []ledger.Key
	}{
		"none for what carries an owner mark": {sample: "local"},
		"the numbers that OVS gets": {
			sample: "local.ovs",
			want:   []ledger.Key{{Kind: ledger.InOVS, Name: "hf1"}, {Kind: ledger.InOVS, Name: "hfv1"}, {Kind: ledger.InOVS, Name: "hfv2"}},
		},
		"another program's namespace":  {sample: "local", netns: "/other", want: []ledger.Key{{Kind: ledger.Namespace, Name: "/other"}}},
		"but not one that is unusable": {sample: "local", netns: "/other", unusable: true},
	} {
		sample := golden.Load(t, test.sample)
		host := hostOf(sample)
		if sample.Config.Apps[0].Netns = test.netns; test.unusable {
			host.UnusableNamespaces = map[string]string{sample.Config.Apps[0].ID: "no such file"}
		}
		claims := newNode().scopes.Update(sample.Site(), host, false).Claims
		if got := slices.SortedFunc(slices.Values(claims), func(a, b ledger.Key) int { return cmp.Compare(a.Name, b.Name) }); !slices.Equal(got, test.want) {
			t.Errorf("%s: claimed are %v, want %v", name, got, test.want)
		}
	}
}

func TestAliasRecordsTheAllocation(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		for _, network := range sample.Site().Networks {
			for _, member := range network.Members {
				for _, by := range []Switcher{KernelBridge, kernelOVS, UserspaceOVS} {
					alias := by.InAlias(aliasOf(member))
					got, ok := ParseAppAlias(alias)
					if !ok || got.App != member.App.ID || got.Index != member.Index || got.Given.MAC != member.Allocation.MAC || got.Given.IP != member.Allocation.IP {
						t.Errorf("%q is read as %+v, %v", alias, got, ok)
					}
				}
			}
		}
	})
	for _, alias := range []string{"", "holdfast network lan", "holdfast app eth0", "holdfast app ethX 02:00:00:00:00:01 10.1.0.2/24 web"} {
		if got, ok := ParseAppAlias(alias); ok {
			t.Errorf("%q is read as %+v", alias, got)
		}
	}
}
