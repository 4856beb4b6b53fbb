package lease

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Stored returns the lease as it is to be stored, with what recognises its LAN after a restart.
func (s State[L]) Stored() L { return s.Lease.withLandmark(s.landmark) }

// Restore is the inverse of [State.Stored].
func Restore[L Grant[L]](stored L) State[L] {
	return State[L]{Lease: stored.withLandmark(host{}), landmark: stored.landmark()}
}

func (l Lease) landmark() host {
	if l.Gateway.IsValid() || !l.Address.Contains(l.Server) {
		return host{l.Gateway, l.GatewayMAC}
	}
	return host{l.Server, l.GatewayMAC}
}

func (l Lease) withLandmark(n host) Lease {
	l.GatewayMAC = n.mac
	return l
}

// A DHCPv6 lease stores no landmark, as any server of the LAN answers a CONFIRM.
func (Lease6) landmark() host             { return host{} }
func (l Lease6) withLandmark(host) Lease6 { return l }

// keeps reports whether the lease that a client started with goes before an offer of another address,
// which is how a server that has lost its records answers.
//
// The landmark must answer, and at most one thing may hint at another LAN, since LANs share gateway
// addresses and a router has one MAC on all its VLANs.
func (c *client4) keeps(ctx context.Context, offer Lease) bool {
	was := c.inherited
	if !was.Lease.Valid() || !offer.Address.IsValid() || offer.Address.Addr() == was.Lease.Address.Addr() {
		return false
	}
	doubts := 0
	for _, doubt := range []bool{was.Unconfirmed, was.landmark.mac == config.MAC{}, offer.Address.Masked() != was.Lease.Address.Masked()} {
		if doubt {
			doubts++
		}
	}
	return doubts <= 1 && c.askLandmark(ctx, was) != config.MAC{}
}
