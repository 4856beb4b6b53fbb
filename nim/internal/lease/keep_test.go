package lease

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// afterRestart stops a client, and returns the state that a new process starts with.
func afterRestart(c *Client[Lease]) State[Lease] {
	c.Stop()
	var stored Lease
	text, _ := json.Marshal(c.State().Stored())
	_ = json.Unmarshal(text, &stored)
	state := Restore(stored)
	state.Lease.Expires = c.State().Lease.Expires
	return state
}

func TestOfferOfAnotherAddressWhileTheLeaseIsValid(t *testing.T) {
	afterUpgrade := func(c *Client[Lease]) State[Lease] { return State[Lease]{Lease: afterRestart(c).Lease} }
	afterUpgradeWithoutCarrier := func(c *Client[Lease]) State[Lease] {
		return State[Lease]{Lease: afterRestart(c).Lease, Unconfirmed: true}
	}
	const current, near, far = "192.0.2.50", "192.0.2.60", "10.0.0.50"
	for name, test := range map[string]struct {
		after         func(*Client[Lease]) State[Lease]
		gateway       config.MAC
		offered, want string
	}{
		"a restart":                         {afterRestart, routerMAC, near, current},
		"a restart, and a stray server":     {afterRestart, routerMAC, far, current},
		"a restart on another LAN":          {afterRestart, strangerMAC, near, near},
		"a restart with a silent gateway":   {afterRestart, config.MAC{}, near, near},
		"a change of carrier":               {afterCarrierChange[Lease], routerMAC, near, current},
		"another LAN with the same subnet":  {afterCarrierChange[Lease], strangerMAC, near, near},
		"another VLAN of the same router":   {afterCarrierChange[Lease], routerMAC, far, far},
		"no stored MAC":                     {afterUpgrade, routerMAC, near, current},
		"no stored MAC, and another subnet": {afterUpgrade, strangerMAC, far, far},
		"no stored MAC, and a new carrier":  {afterUpgradeWithoutCarrier, strangerMAC, near, near},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, l *simulatedLAN) {
				state := test.after(l.bound4(t))
				l.own("192.0.2.1", test.gateway)
				l.serve4(&server4{id: "192.0.2.1", address: test.offered})
				c := l.start4(state)
				time.Sleep(29 * time.Minute)
				wantLease(t, c, test.want, false)
				if test.want != current {
					return
				}
				l.take()
				time.Sleep(time.Minute)
				if renewals := l.take(overUDP); len(renewals) == 0 || renewals[0].at != 30*time.Minute {
					t.Errorf("the renewals are %v, want the first after 30 minutes", renewals)
				}
			})
		})
	}
}

func TestStoredLeaseOpensWithItsGatewaysMAC(t *testing.T) {
	var stored Lease
	err := json.Unmarshal([]byte(`{"interface":"eth0","address":"192.0.2.50/24","gateway":"192.0.2.1","gateway_mac":"02:00:00:00:00:03"}`), &stored)
	if state := Restore(stored); err != nil || state.testNode != (host{ip("192.0.2.1"), routerMAC}) || !state.Stored().SameTerms(stored) {
		t.Errorf("the state is %+v, with error %v", state, err)
	}
}
