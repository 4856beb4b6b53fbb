package intent

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// wantedItems returns what the scopes want, by reconciling them on a node that has nothing.
func wantedItems(t *testing.T, n *node, scopes map[string]*reconcile.Intent) []string {
	for name, items := range scopes {
		n.reconciler.SetScope(name, items)
	}
	n.reconciler.Settle(t.Context(), nil)
	var items []string
	for name, o := range n.Nftables.Observed() {
		items = append(items, name+" "+fmt.Sprint(o.Digest()))
	}
	items = slices.Concat(items, printed(n.Namespaces), printed(n.Links), printed(n.VLANs), printed(n.Addresses), printed(n.Neighbours), printed(n.FDB),
		printed(n.FedNeighbours), printed(n.AppSides), printed(n.Routes), printed(n.Rules), printed(n.Sysctls), printed(n.Listeners), printed(n.ConntrackOwners))
	for _, state := range n.NAT.Observed() {
		items = append(items, fmt.Sprint(state.NAT))
	}
	slices.Sort(items)
	return items
}

func printed[T reconcile.Item](kind *reconcile.Kind[T]) (items []string) {
	for _, item := range kind.Observed() {
		items = append(items, fmt.Sprintf("%+v", item))
	}
	return items
}

func TestScopesThatAreKeptEqualNewOnes(t *testing.T) {
	golden.Each(t, func(t *testing.T, sample golden.Sample) {
		random, all := rand.New(rand.NewPCG(seeded.Seed(t), 0)), sample.Config.Apps
		in := site.Input{Config: sample.Config, Allocations: ipam.Allocate(sample.Config, ipam.Sources{}), Ports: sample.Ports, NamespaceDir: "/netns"}
		kinds, kept := newNode().Kinds, map[string]*reconcile.Intent{}
		scopes := NewScopes(kinds, func(name string, items *reconcile.Intent) { kept[name] = items })
		s, everyone := site.Resolve(in), site.Part{Apps: map[string]bool{}, Networks: map[string]bool{}}
		for _, app := range all {
			everyone.Apps[app.ID] = true
		}
		for _, n := range sample.Config.Networks {
			everyone.Networks[n.ID] = true
		}
		for step := range 8 {
			host := hostOf(sample)
			host.UnusableNamespaces = map[string]string{}
			in.Config.Apps = slices.DeleteFunc(slices.Clone(all), func(app config.App) bool {
				if random.IntN(6) == 0 {
					host.UnusableNamespaces[app.ID] = "no such file"
				}
				return random.IntN(4) == 0
			})
			if s = s.WithApps(in, everyone); random.IntN(3) == 0 {
				if in.Ports = sample.Ports; random.IntN(2) == 0 {
					in.Ports = nil
				}
				s = site.Resolve(in)
			}
			scopes.Update(s, host, false)
			fresh := map[string]*reconcile.Intent{}
			NewScopes(kinds, func(name string, items *reconcile.Intent) { fresh[name] = items }).Update(s, host, false)
			golden.SameLines(t, fmt.Sprint("step ", step), wantedItems(t, newNode(), kept), wantedItems(t, newNode(), fresh))
		}
	})
}

func TestAnEditBuildsOnlyItsAppAndNetworkAgain(t *testing.T) {
	sample, set := golden.Load(t, "local"), map[string]bool{}
	in := site.Input{Config: sample.Config, Allocations: ipam.Allocate(sample.Config, ipam.Sources{}), Ports: sample.Ports, NamespaceDir: "/netns"}
	scopes, s := NewScopes(newNode().Kinds, func(name string, _ *reconcile.Intent) { set[name] = true }), site.Resolve(in)
	scopes.Update(s, hostOf(sample), false)
	clear(set)
	if scopes.Update(s, hostOf(sample), false); len(set) > 0 {
		t.Errorf("without a change, %v are built again", set)
	}
	network, edited := s.Networks[0], &in.Config.Apps[0]
	part := site.Part{Apps: map[string]bool{}, Networks: map[string]bool{network.ID: true}}
	for _, member := range network.Members {
		part.Apps[member.App.ID] = true
	}
	edited.Interfaces = []config.Interface{{Network: network.ID, ACL: []config.Rule{{Action: config.Drop, Direction: config.In}}}}
	scopes.Update(s.WithApps(in, part), hostOf(sample), false)
	if got, want := slices.Sorted(maps.Keys(set)), []string{appPrefix + edited.ID, baseScope, networkPrefix + network.ID}; !reflect.DeepEqual(got, want) {
		t.Errorf("%q are built again, want %q", got, want)
	}
}
