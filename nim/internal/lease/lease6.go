package lease

import "net/netip"

// Lease6 is what a DHCPv6 server has granted. The address has no prefix length, as only router
// advertisements say which prefixes are on the link.
type Lease6 struct {
	Interface string       `json:"interface"`
	Address   netip.Addr   `json:"address"`
	DNS       []netip.Addr `json:"dns,omitempty"`
	Search    []string     `json:"search,omitempty"`
	// Server is the server's DUID.
	Server []byte `json:"server"`
	Timers
}
