package kernel

import (
	"math"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// expirySlack covers the kernel's counting of lifetimes in whole seconds.
const expirySlack = 3 * time.Second

// Address is an address on a link.
type Address struct {
	Ties
	Link   string
	Prefix netip.Prefix
	// Expires is when the kernel removes the address by itself, or zero for never.
	Expires time.Time
	// Unrouted keeps the kernel from adding a route to the subnet. It is read back only of an
	// IPv6 address that is set as we set ours.
	Unrouted bool
	// Unfit is true of an observed IPv6 address that is temporary, deprecated or not known to be unique.
	Unfit bool
	// Advertised is true of an observed IPv6 address that comes from a router, or else expires.
	Advertised bool
}

// Name implements [reconcile.Item].
func (a Address) Name() string { return a.Prefix.String() + " on " + a.Link }

// ListAddresses lists the addresses.
func (c *Conn) ListAddresses(links Links) ([]Address, error) {
	list, err := Dump(func() ([]netlink.Addr, error) { return c.AddrList(nil, unix.AF_UNSPEC) })
	addresses := make([]Address, len(list))
	for i, a := range list {
		addresses[i] = Address{Link: links.Name(a.LinkIndex), Prefix: prefixOf(a.IPNet)}
		if addresses[i].Prefix.Addr().Is6() {
			addresses[i].Unrouted = a.Flags&unix.IFA_F_NOPREFIXROUTE != 0 && a.Flags&unix.IFA_F_NODAD != 0
			addresses[i].Advertised = a.Flags&unix.IFA_F_PERMANENT == 0
			addresses[i].Unfit = a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_TENTATIVE|unix.IFA_F_DEPRECATED) != 0
		}
		if uint32(a.ValidLft) != math.MaxUint32 {
			addresses[i].Expires = time.Now().Add(time.Duration(a.ValidLft) * time.Second)
		}
	}
	return addresses, err
}

// PutAddress adds an address, or sets its lifetime.
func (c *Conn) PutAddress(links Links, a Address) error {
	index, err := links.Index(a.Link)
	if err != nil {
		return err
	}
	request := &netlink.Addr{IPNet: ipNetOf(a.Prefix)}
	if a.Unrouted {
		request.Flags = unix.IFA_F_NOPREFIXROUTE
	}
	if a.Prefix.Addr().Is6() {
		request.Flags |= unix.IFA_F_NODAD // As in IPv4, an address that was asked for works at once.
	}
	if !a.Expires.IsZero() {
		request.ValidLft = max(int(time.Until(a.Expires).Seconds())+1, 1)
		request.PreferedLft = request.ValidLft
	}
	return NeedsOption("CONFIG_IPV6", c.AddrReplace(device(index), request))
}

// DeleteAddress removes an address.
func (c *Conn) DeleteAddress(links Links, a Address) error {
	index, err := links.Index(a.Link)
	if err != nil {
		return err
	}
	return c.AddrDel(device(index), &netlink.Addr{IPNet: ipNetOf(a.Prefix)})
}

// AddressDriver reconciles addresses.
type AddressDriver struct {
	Serial[Address]
	claim func(a *Address, on *Link) bool
}

// NewAddressDriver returns a driver for the addresses that claim picks, as a [Claim] does.
func NewAddressDriver(h *Host, claim func(a *Address, on *Link) bool) *AddressDriver {
	return &AddressDriver{claim: claim, Serial: Serial[Address]{h, func(links Links, change reconcile.Change[Address]) error {
		if change.Want != nil {
			return h.PutAddress(links, *change.Want)
		}
		return h.DeleteAddress(links, *change.Have)
	}}}
}

// Observe implements [reconcile.Driver].
func (d *AddressDriver) Observe() (map[string]Address, error) {
	links, err := d.Host.Links()
	if err != nil {
		return nil, err
	}
	return Claim[Address](func(a *Address) bool { return d.claim(a, links.ByName[a.Link]) }).pick(d.Host.Addresses())
}

// Conflicts implements [reconcile.Claimer]. A link has an IPv6 address with only one length.
func (*AddressDriver) Conflicts(leaving, want Address) bool {
	return want.Prefix.Addr().Is6() && leaving.Link == want.Link && leaving.Prefix.Addr() == want.Prefix.Addr()
}

// Compare implements [reconcile.Driver].
func (*AddressDriver) Compare(have, want Address) reconcile.Difference {
	return UpdateUnless(have.Expires.Sub(want.Expires).Abs() < expirySlack)
}
