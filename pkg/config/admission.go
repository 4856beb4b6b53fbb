package config

import (
	"net/netip"
)

// admission holds the objects admitted so far, and the resources that they have claimed.
type admission struct {
	next, running     Config
	unchangedNetworks []Network
	unchangedPorts    map[string]bool
	inFile            bool
	first, all        []Problem

	ports     []stacked
	networks  map[string]*admittedNetwork
	netns     map[string]Place
	functions map[function]Place
	addresses map[networkAddress]Place
	macs      map[networkMAC]Place
	published map[publishedPort][]publishClaim
}

type admittedNetwork struct {
	Network
	ports []Port
	// free counts the pool's addresses that no interface needs yet.
	free int
}

type networkAddress struct {
	network string
	vlan    uint16
	address netip.Addr
}

type networkMAC struct {
	network string
	mac     MAC
}

type publishedPort struct {
	port     string
	protocol Protocol
	number   uint16
}

type publishClaim struct {
	remote netip.Prefix
	by     Place
}

func newAdmission(next Config) *admission {
	return &admission{
		next: next, unchangedPorts: map[string]bool{}, networks: map[string]*admittedNetwork{}, netns: map[string]Place{}, functions: map[function]Place{},
		addresses: map[networkAddress]Place{}, macs: map[networkMAC]Place{}, published: map[publishedPort][]publishClaim{},
	}
}

// followsFromAnother is true of an app whose only fault is that its network or device has one.
func (a *admission) followsFromAnother(p Problem) bool {
	return p.Kind == KindApp && (p.Other.Kind == KindNetwork || p.Other.Kind == KindDevice)
}
