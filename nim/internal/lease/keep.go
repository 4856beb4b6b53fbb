package lease

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Stored returns the lease as it is to be stored, with the test node's MAC, by which its LAN is recognised after a restart.
func (s State[L]) Stored() L { return s.Lease.withTestNode(s.testNode) }

// Restore is the inverse of [State.Stored].
func Restore[L Grant[L]](stored L) State[L] {
	return State[L]{Lease: stored.withTestNode(host{}), testNode: stored.testNode()}
}

func (l Lease) testNode() host {
	if l.Gateway.IsValid() || !l.Address.Contains(l.Server) {
		return host{l.Gateway, l.GatewayMAC}
	}
	return host{l.Server, l.GatewayMAC}
}

func (l Lease) withTestNode(n host) Lease {
	l.GatewayMAC = n.mac
	return l
}

// A DHCPv6 lease stores no test node, as any server of the LAN answers a CONFIRM.
func (Lease6) testNode() host             { return host{} }
func (l Lease6) withTestNode(host) Lease6 { return l }

// prefersInherited reports whether the client keeps the lease that it started with, in spite of an offer of another address. A
// server that has lost its records makes such offers.
//
// The test node must answer, and at most one thing may hint at another LAN, since LANs share gateway addresses and a router
// has one MAC on all its VLANs.
func (c *client4) prefersInherited(ctx context.Context, offer Lease) bool {
	was := c.inherited
	if !was.Lease.Valid() || !offer.Address.IsValid() || offer.Address.Addr() == was.Lease.Address.Addr() {
		return false
	}
	doubts := 0
	for _, doubt := range []bool{was.Unconfirmed, was.testNode.mac == config.MAC{}, offer.Address.Masked() != was.Lease.Address.Masked()} {
		if doubt {
			doubts++
		}
	}
	return doubts <= 1 && c.askTestNode(ctx, was) != config.MAC{}
}
