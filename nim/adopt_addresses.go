package nim

import (
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
)

// A port with adopt uses the permanent addresses that another program has set. nim changes such an address if it gives the address a
// lease's lifetime, or moves it to a bridge. The ledger keeps each address with the boot in which it was found, and nim restores the
// address when the port leaves the config.

func foundEntry(a kernel.Address) ledger.Key {
	return ledger.Key{Kind: ledger.FoundAddress, Name: a.Prefix.String(), Link: a.Link}
}

// adoptAddresses records the addresses that the adopted ports take over, and restores those of the ports that have left the config. It must
// run before the intent's entries enter the ledger. It returns the ledger entries that are still needed, and the restored addresses.
func (s *system) adoptAddresses(topo *topology, now hostState) (needed []ledger.Key, restored []kernel.Address) {
	for key, boot := range s.ledger.Entries(ledger.FoundAddress) {
		prefix, err := netip.ParsePrefix(key.Name)
		switch {
		case boot != s.boot || err != nil:
		case slices.ContainsFunc(topo.ports, func(p *port) bool { return p.name == key.Link }):
			needed = append(needed, key)
			continue
		default:
			restored = append(restored, s.restoreAddress(now, kernel.Address{Link: key.Link, Prefix: prefix})...)
		}
		s.ledger.Forget(key)
	}
	for _, p := range topo.ports {
		if !p.Adopt || p.unavailable != nil {
			continue
		}
		for _, a := range now.addresses {
			wanted := func(own kernel.Address) bool { return own.Prefix == a.Prefix }
			if a.Link != p.name || !a.Expires.IsZero() || s.inLedger(a.LedgerKey()) || s.inLedger(foundEntry(a)) || !slices.ContainsFunc(p.wantedAddresses(), wanted) {
				continue
			}
			s.ledger.Note(foundEntry(a), s.boot)
			needed = append(needed, foundEntry(a))
		}
	}
	return needed, restored
}

// restoreAddress makes an address permanent on its link again, and returns the address if it was changed.
func (s *system) restoreAddress(now hostState, a kernel.Address) []kernel.Address {
	s.ledger.Forget(a.LedgerKey())
	if slices.ContainsFunc(now.addresses, func(have kernel.Address) bool { return have.Name() == a.Name() && have.Expires.IsZero() }) {
		return nil
	}
	if err := s.host.PutAddress(now.links, a); err != nil {
		s.log.Warnf("another program's address %s cannot be restored: %v", a.Name(), err)
		return nil
	}
	s.host.Reread(kernel.AddressSubject)
	return []kernel.Address{a}
}
