package kernel

import (
	"errors"
	"math"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/internal/sys/oplog"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// expirySlack covers the kernel's counting of lifetimes in whole seconds.
const expirySlack = 3 * time.Second

// Address is an address on a link.
type Address struct {
	Ownership
	Link   string
	Prefix netip.Prefix
	// Expires is when the kernel removes the address by itself, or zero for never.
	Expires time.Time
	// NoPrefixRoute keeps the kernel from adding a route to the subnet. When observing, it is set only for an IPv6 address
	// that also has the nodad flag, as ours do.
	NoPrefixRoute bool
	// Secondary is true of an observed IPv4 address that was added after another one of its subnet.
	Secondary bool
	// NotPreferred is true of an observed IPv6 address that is temporary, deprecated or not known to be unique.
	NotPreferred bool
	// FromSLAAC is true of an observed IPv6 address that comes from SLAAC, even while it is
	// tentative. It is false of one that we set, with a lifetime or not, and of any DHCPv6 lease.
	FromSLAAC bool
}

// Name implements [reconcile.Item].
func (a Address) Name() string { return a.LedgerKey().String() }

// LedgerKey is the key of the entry that says that holdfast has added the address.
func (a Address) LedgerKey() ledger.Key {
	return ledger.Key{Kind: ledger.Address, Name: a.Prefix.String(), Link: a.Link}
}

// ListAddresses lists the addresses.
func (c *Conn) ListAddresses(links Links) ([]Address, error) {
	return c.FindAddresses(links, 0, func(Address) bool { return true }, 0)
}

// FindAddresses lists the addresses for which keep returns true, on the link with this index, or on all
// links if index is zero. It lists at most limit addresses, unless limit is zero.
func (c *Conn) FindAddresses(links Links, index int, keep func(Address) bool, limit int) ([]Address, error) {
	return Dump(func() (found []Address, err error) {
		err = c.walkAddresses(links, index, func(a Address) {
			if keep(a) && (limit == 0 || len(found) < limit) {
				found = append(found, a)
			}
		})
		return found, err
	})
}

func (c *Conn) walkAddresses(links Links, index int, visit func(Address)) (err error) {
	for _, family := range ipFamilies {
		header := nl.NewIfAddrmsg(family)
		header.Index = uint32(index)
		err = errors.Join(err, c.dump(unix.RTM_GETADDR, func(message []byte) {
			if of := nl.DeserializeIfAddrmsg(message); int(of.Family) == family && (index == 0 || int(of.Index) == index) {
				visit(parseAddress(message, links, time.Now()))
			}
		}, header))
	}
	return err
}

// IsLocal reports whether an address is one of the node's own. It uses a route lookup, and lists no addresses.
func (c *Conn) IsLocal(address netip.Addr) bool {
	routes, _ := c.RouteGet(address.AsSlice()) // An address that has no route is not the node's.
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

func parseAddress(message []byte, links Links, now time.Time) Address {
	header := nl.DeserializeIfAddrmsg(message)
	a, flags := Address{Link: links.Name(int(header.Index))}, int(header.Flags)
	var local, peer netip.Addr
	for kind, payload := range Attributes(message[unix.SizeofIfAddrmsg:]) {
		switch kind {
		case unix.IFA_LOCAL:
			local = addressIn(payload)
		case unix.IFA_ADDRESS:
			peer = addressIn(payload)
		case unix.IFA_FLAGS:
			flags = numberOf(payload)
		case unix.IFA_CACHEINFO:
			if valid := nl.DeserializeIfaCacheInfo(payload).Valid; valid != math.MaxUint32 {
				a.Expires = now.Add(time.Duration(valid) * time.Second)
			}
		}
	}
	// On a point-to-point link the prefix length is the peer's.
	if a.Prefix = netip.PrefixFrom(peer, int(header.Prefixlen)); local.IsValid() && local != peer {
		a.Prefix = HostPrefix(local)
	}
	if a.Prefix.Addr().Is4() {
		a.Secondary = flags&unix.IFA_F_SECONDARY != 0
	} else {
		a.NoPrefixRoute = flags&unix.IFA_F_NOPREFIXROUTE != 0 && flags&unix.IFA_F_NODAD != 0
		a.FromSLAAC = flags&(unix.IFA_F_PERMANENT|unix.IFA_F_NODAD) == 0 && !a.Prefix.IsSingleIP()
		a.NotPreferred = flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_TENTATIVE|unix.IFA_F_DEPRECATED) != 0
	}
	return a
}

// PutAddress adds an address, or sets its lifetime.
func (c *Conn) PutAddress(links Links, a Address) error {
	index, err := links.Index(a.Link)
	if err != nil {
		return err
	}
	request := &netlink.Addr{IPNet: new(IPNet(a.Prefix))}
	if a.NoPrefixRoute {
		request.Flags = unix.IFA_F_NOPREFIXROUTE
	}
	if a.Prefix.Addr().Is6() {
		request.Flags |= unix.IFA_F_NODAD // As in IPv4, an address that was asked for works at once.
	}
	if !a.Expires.IsZero() {
		request.ValidLft = max(int(time.Until(a.Expires).Seconds())+1, 1)
		request.PreferedLft = request.ValidLft
	}
	return NeedsOption("CONFIG_IPV6", oplog.Step(c.AddrReplace(device(index), request), func() string { return "add address " + a.Name() }))
}

// DeleteAddress removes an address.
func (c *Conn) DeleteAddress(links Links, a Address) error {
	index, err := links.Index(a.Link)
	if err != nil {
		return err
	}
	return oplog.Step(c.AddrDel(device(index), &netlink.Addr{IPNet: new(IPNet(a.Prefix))}), func() string { return "delete address " + a.Name() })
}

// AddressDriver reconciles addresses.
type AddressDriver struct {
	SerialDriver[Address]
	isOwn func(a *Address, on *Link) bool
}

// NewAddressDriver returns a driver for the addresses for which isOwn returns true. isOwn works like an [OwnerFilter].
func NewAddressDriver(h *Host, isOwn func(a *Address, on *Link) bool) *AddressDriver {
	return &AddressDriver{isOwn: isOwn, SerialDriver: SerialDriver[Address]{h, func(links Links, change reconcile.Change[Address]) error {
		if change.Want != nil {
			return oplog.WithoutStep(h.PutAddress(links, *change.Want))
		}
		return oplog.WithoutStep(h.DeleteAddress(links, *change.Have))
	}}}
}

// Observe implements [reconcile.Driver].
func (d *AddressDriver) Observe() (map[string]Address, error) {
	links, err := d.Host.Links()
	if err != nil {
		return nil, err
	}
	return OwnerFilter[Address](func(a *Address) bool { return d.isOwn(a, links.ByName[a.Link]) }).apply(d.Host.Addresses())
}

// Conflicts implements [reconcile.Claimer]. A link cannot have the same IPv6 address with two prefix lengths.
func (*AddressDriver) Conflicts(leaving, want Address) bool {
	return want.Prefix.Addr().Is6() && leaving.Link == want.Link && leaving.Prefix.Addr() == want.Prefix.Addr()
}

// Compare implements [reconcile.Driver].
func (*AddressDriver) Compare(have, want Address) reconcile.Difference {
	return UpdateUnless(have.Expires.Sub(want.Expires).Abs() < expirySlack && (have.NoPrefixRoute == want.NoPrefixRoute || want.Prefix.Addr().Is4()))
}
