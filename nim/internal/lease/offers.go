package lease

import (
	"slices"
	"time"
)

const (
	// offerWindow is how long a client waits for a better offer. Servers check an address before they
	// offer it, which takes dnsmasq 3 s.
	offerWindow = 4 * time.Second
	maxFailed   = 8
)

// failedServers has the servers whose offers have come to nothing since the last lease. Their offers
// wait for other servers', so that a quick server that always refuses does not hide a slower one.
type failedServers struct {
	// list has the latest last.
	list []string
	// conflicted is true once an address has been declined.
	conflicted bool
}

func (f *failedServers) add(server string) {
	f.list = slices.DeleteFunc(f.list, func(other string) bool { return other == server })
	f.list = append(f.list[max(len(f.list)+1-maxFailed, 0):], server)
}

// declined lets the first conflict pass, as that is more likely the address's fault than the server's.
func (f *failedServers) declined(server string) {
	if f.conflicted {
		f.add(server)
	}
	f.conflicted = true
}

// rank orders offers; lower is better, and nothing is better than 0. An offer displaces if it would
// replace an address that works.
func (f *failedServers) rank(server string, displaces bool) int {
	rank := 2 * (slices.Index(f.list, server) + 1)
	if displaces {
		rank++
	}
	return rank
}

// displaces reports whether taking an offer would replace an address that works.
func (s State[L]) displaces(offered L) bool {
	return s.Lease.Valid() && !s.Unconfirmed && s.Lease.Prefix().Addr() != offered.Prefix().Addr()
}
