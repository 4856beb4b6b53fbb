package admission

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
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/testkit/seeded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const networkCount = 12

// baseConfig has small subnets, so that addresses run out, and on each network a route that can make an app a router.
func baseConfig(t *testing.T) config.Config {
	text := "version: 1\nports: [{name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]\nnetworks:\n"
	for n := range networkCount {
		text += fmt.Sprintf("- {name: n%02d, port: eth0, subnet: 10.%d.0.0/29, routes: [{to: 172.16.%[2]d.0/24, via: 10.%[2]d.0.2}]}\n", n, n)
	}
	c, err := config.ReadValid("site", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

type generator struct {
	*rand.Rand
	given *ipam.Allocations
}

func (g generator) randomInterface() config.Interface {
	n := g.IntN(networkCount + 1) // The last is missing from the config.
	i := config.Interface{Network: fmt.Sprintf("n%02d", n)}
	if g.IntN(3) == 0 {
		i.IP = netip.AddrFrom4([4]byte{10, byte(n), 0, byte(2 + g.IntN(3))})
	}
	if g.IntN(4) == 0 {
		i.Publish = []config.Publish{{Protocol: config.TCP, Port: uint16(80 + g.IntN(4)), To: 80}}
	}
	if apps := store.Sorted(g.given.Apps); g.IntN(8) == 0 && len(apps) > 0 {
		i.MAC = apps[g.IntN(len(apps))].Interfaces[0].MAC
	}
	return i
}

func (g generator) change(in *Input) {
	apps := config.ByID(in.Config.Apps)
	for range g.IntN(3) {
		id := fmt.Sprint("app", g.IntN(20))
		app := config.App{Object: config.Object{ID: id, Name: id}, Attach: config.AttachNetns, Interfaces: []config.Interface{g.randomInterface()}}
		if g.IntN(8) == 0 {
			app.Interfaces = append(app.Interfaces, g.randomInterface())
		}
		if g.IntN(6) == 0 {
			app.Netns = fmt.Sprint("/netns/", g.IntN(2))
		}
		if apps[id] = app; g.IntN(3) == 0 {
			delete(apps, id)
		}
	}
	in.Config.Apps, in.Changed, in.Newcomers = store.Sorted(apps), map[string]*container.Attachment{}, nil
	r := container.Request{Name: "container", Wanted: g.randomInterface()}
	r.Container, r.Interface, r.Namespace.Inode = fmt.Sprint(g.IntN(8)), "eth0", uint64(1+g.IntN(6))
	if _, attached := in.Attached[r.AppID()]; attached {
		in.Changed[r.AppID()] = nil
	}
	if g.IntN(2) == 0 {
		in.Newcomers = append(in.Newcomers, r)
	}
}

// state is what zedrouter has after a change.
type state struct {
	Verdict     config.Verdict
	Attached    map[string]container.Attachment
	Refused     map[string]container.Answer
	Allocations ipam.Allocations
}

func after(in Input, out Outcome, step byte) state {
	s := state{Verdict: out.Verdict.Verdict, Attached: maps.Clone(in.Attached), Refused: out.Refused}
	maps.DeleteFunc(s.Attached, func(id string, _ container.Attachment) bool { return out.Part.IsEverything() || out.Part.Apps[id] })
	maps.Copy(s.Attached, out.Attachments)
	s.Verdict.Problems = slices.SortedStableFunc(slices.Values(s.Verdict.Problems), func(a, b config.Problem) int { return strings.Compare(a.ID, b.ID) })
	table := ipam.NewTable(in.Allocations, in.Verdict.Running)
	from := table.Narrow(ipam.Sources{}, out.Part.Apps)
	next := ipam.Allocate(out.OfPart, from)
	for _, app := range out.OfPart.Apps {
		for i, given := range next.Apps[app.ID].Interfaces {
			// A new MAC is random. This one is not, and differs from all earlier ones.
			if given.MAC[0] == 2 && given.MAC != app.Interfaces[i].MAC {
				next.Apps[app.ID].Interfaces[i].MAC = config.MAC{6, 0, 0, 0, step, byte(given.Number)}
			}
		}
	}
	next.Former = ipam.Remember(out.OfPart, from.Stored, next, ipam.History{Present: 1})
	table.Replace(from.Stored, next, out.OfPart)
	// Every third change finds the apps gone that have departed.
	if s.Allocations = table.Allocations; step%3 == 0 {
		maps.DeleteFunc(s.Allocations.Apps, func(id string, _ ipam.App) bool { return table.Departed()[id] })
	}
	return s
}

func (s state) siteInput() site.Input {
	containers := map[string]*site.Container{}
	for id, a := range s.Attached {
		containers[id] = &site.Container{ID: a.Container, Slot: a.Slot}
	}
	return site.Input{Config: s.Verdict.Running, Allocations: s.Allocations, Containers: containers, NamespaceDir: "/netns"}
}

func TestAChangeEndsAsIfAllAppsHadBeenValidatedAndResolved(t *testing.T) {
	base, validated, all := baseConfig(t), 0, 0
	for round := range uint64(15) {
		in := Input{Config: base, Attached: map[string]container.Attachment{}}
		g := generator{rand.New(rand.NewPCG(seeded.Seed(t), round)), &in.Allocations}
		var last *site.Site
		for step := range byte(60) {
			// A second validation pins a new container's address, so a few come before the comparison.
			for range 3 {
				in.Earlier, in.Changed, in.Newcomers = nil, nil, nil
				s := after(in, Accept(in), step)
				in.Verdict, in.Attached, in.Allocations, last = s.Verdict, s.Attached, s.Allocations, site.Resolve(s.siteInput())
			}
			earlier := in.Config
			g.change(&in)
			want := after(in, Accept(in), step)
			in.Earlier = &earlier
			out := Accept(in)
			got := after(in, out, step)
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("round %d, step %d, part %v:\n got %+v\nwant %+v", round, step, out.Part, got, want)
			}
			if !out.Part.IsEverything() && !reflect.DeepEqual(last.WithApps(got.siteInput(), out.Part), site.Resolve(want.siteInput())) {
				t.Fatalf("round %d, step %d: the site differs after part %v", round, step, out.Part)
			}
			validated, all = validated+len(out.OfPart.Apps), all+len(out.Running.Apps)
			in.Verdict, in.Attached, in.Allocations = got.Verdict, got.Attached, got.Allocations
		}
	}
	if validated > all*3/4 {
		t.Errorf("%d of %d apps were validated, so the test says little of parts", validated, all)
	}
}
