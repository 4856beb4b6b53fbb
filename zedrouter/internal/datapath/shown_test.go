package datapath

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"
)

// simulatedApp uses the addresses 10.0.0.N, and counts the changes of what is shown.
type simulatedApp struct {
	shownAddresses
	now     time.Time
	used    map[byte]time.Time
	changes int
}

// use has the app use each address in turn, with a pause before each.
func (a *simulatedApp) use(pause time.Duration, hosts ...byte) {
	if a.used == nil {
		a.used = map[byte]time.Time{}
	}
	for _, host := range hosts {
		a.now = a.now.Add(pause)
		a.used[host] = a.now
		var latest []seenAddress
		for host, at := range a.used {
			if idle := a.now.Sub(at); idle < longestHoldDown {
				latest = append(latest, seenAddress{netip.AddrFrom4([4]byte{10, 0, 0, host}), idle})
			}
		}
		slices.SortFunc(latest, func(a, b seenAddress) int { return cmp.Compare(a.idle, b.idle) })
		before := slices.Clone(a.addresses)
		if a.update(latest, a.now); !slices.Equal(before, a.addresses) {
			a.changes++
		}
	}
}

func (a *simulatedApp) hosts() (hosts []byte) {
	for _, address := range a.addresses {
		hosts = append(hosts, address.As4()[3])
	}
	return hosts
}

func TestShownAddressesFollowTheApp(t *testing.T) {
	for name, test := range map[string]struct {
		pause      time.Duration
		uses, want []byte
	}{
		"a new address is the main one at once":     {time.Second, []byte{1, 2}, []byte{2, 1}},
		"a quick return changes nothing":            {time.Second, []byte{1, 2, 1}, []byte{2, 1}},
		"a return that lasts does":                  {40 * time.Second, []byte{1, 2, 1, 1}, []byte{1, 2}},
		"a ninth address waits":                     {time.Second, []byte{1, 2, 3, 4, 5, 6, 7, 8, 9}, []byte{8, 7, 6, 5, 4, 3, 2, 1}},
		"and then replaces the one that is idlest":  {10 * time.Second, []byte{1, 2, 3, 4, 5, 6, 7, 8, 1, 9}, []byte{9, 8, 7, 6, 5, 4, 3, 1}},
		"an address that the kernel forgets is out": {13 * time.Hour, []byte{1, 2, 2}, []byte{2}},
	} {
		var app simulatedApp
		if app.use(test.pause, test.uses...); !slices.Equal(app.hosts(), test.want) {
			t.Errorf("%s: shown are %v, want %v", name, app.hosts(), test.want)
		}
	}
}

func TestAnyRotationOfAddressesEndsInASteadyState(t *testing.T) {
	for _, count := range []byte{2, 3, 9, 40} {
		for _, pause := range []time.Duration{time.Second, 20 * time.Second, 90 * time.Second, 20 * time.Minute} {
			t.Run(fmt.Sprint(count, " every ", pause), func(t *testing.T) {
				var app simulatedApp
				rotate := func(rounds int) int {
					app.changes = 0
					for step := range rounds * int(count) {
						app.use(pause, byte(step%int(count)))
					}
					return app.changes
				}
				if early, late := rotate(10), rotate(20); early > 20 || late > 0 {
					t.Errorf("%d changes in the first 10 rounds, and %d in the next 20", early, late)
				}
			})
		}
	}
}
