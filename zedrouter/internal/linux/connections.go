package linux

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const connectionsKind = "connections"

// translations is the NAT that open connections must agree with. The kernel decides a
// connection's NAT once, so one that no longer agrees is forgotten, and its next packet starts anew.
type translations struct {
	kernel.Ownership
	// published has, for each of the node's addresses, what is published on it.
	published map[netip.Addr]map[protocolPort][]forward
	// holders has the link of each app address.
	holders map[netip.Addr]string
	subnets []netip.Prefix
	// zones has the ID of each network that is tracked apart.
	zones map[uint16]string
	// doubtful is true once someone has tampered with the firewall since the last check.
	doubtful bool
}

func newTranslations() translations {
	const why = "a connection that is ended must find the new rules"
	t := translations{published: map[netip.Addr]map[protocolPort][]forward{}, holders: map[netip.Addr]string{}, zones: map[uint16]string{}}
	t.Requires = []reconcile.Need{nft.Inet.ChainNeed("publish", why), nft.Inet.ChainNeed("source_nat", why)}
	return t
}

func (translations) Name() string { return "that NAT has decided" }

type connectionDriver struct {
	host     *kernel.Host
	firewall *nft.Driver

	mutex sync.Mutex
	// checked is nil until this process has gone through the connections.
	checked  *translations
	tampered uint64
}

func (d *connectionDriver) Observe() (map[string]translations, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.checked == nil {
		return nil, nil
	}
	t := *d.checked
	t.Ownership, t.doubtful = kernel.Ownership{}, d.firewall.Tampered() != d.tampered
	return map[string]translations{t.Name(): t}, nil
}

func (*connectionDriver) Compare(have, want translations) reconcile.Difference {
	sameForwards := func(a, b map[protocolPort][]forward) bool { return maps.EqualFunc(a, b, slices.Equal) }
	return kernel.UpdateUnless(!have.doubtful && maps.Equal(have.zones, want.zones) &&
		maps.EqualFunc(have.published, want.published, sameForwards))
}

func (d *connectionDriver) Apply(_ context.Context, change reconcile.Change[translations]) error {
	tampered := d.firewall.Tampered()
	check := connectionCheck{isLocal: d.host.IsLocal}
	if change.Have != nil {
		check.before = *change.Have
	}
	if change.Want != nil {
		check.translations = *change.Want
	}
	if err := forgetConnections(check.stale, netip.IPv4Unspecified(), netip.IPv6Unspecified()); err != nil {
		return err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.checked, d.tampered = change.Want, tampered
	return nil
}

// forgetConnections looks among those of these addresses' IP versions.
func forgetConnections(stale func(kernel.Connection) bool, versions ...netip.Addr) error {
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		if !slices.ContainsFunc(versions, func(a netip.Addr) bool { return kernel.FamilyOf(a) == family }) {
			continue
		}
		if err := kernel.DeleteConnections(family, stale); err != nil {
			return err
		}
	}
	return nil
}

type connectionCheck struct {
	translations
	before  translations
	isLocal func(netip.Addr) bool
}

// stale picks the connections to forget.
func (c connectionCheck) stale(flow kernel.Connection) bool {
	if flow.Zone != 0 {
		// We do no NAT there, but a network must not inherit those of the last one with its number.
		owner, before := c.zones[flow.Zone], c.before.zones
		return flow.Zone-reserved.FirstLinuxZone < reserved.Zones && (owner == "" || before != nil && before[flow.Zone] != owner)
	}
	client, dialled, server := flow.Original.From.Addr(), flow.Original.To, flow.Reply.From
	if forwards, isNode := c.published[dialled.Addr()]; isNode {
		for _, f := range forwards[protocolPort{config.Protocol(flow.Protocol), dialled.Port()}] {
			if f.to.Addr().Is4() == client.Is4() && (!f.remote.IsValid() || f.remote.Contains(client)) {
				return server != f.to
			}
		}
		return server != dialled && (flow.Mark>>24 == reserved.AllowedTag || c.holders[server.Addr()] != "")
	}
	// What left while the firewall was gone was not masqueraded.
	return c.holders[client] != "" && flow.Reply.To.Addr() == client && c.isOutside(server.Addr())
}

func (c connectionCheck) isOutside(address netip.Addr) bool {
	return address.IsGlobalUnicast() &&
		!slices.ContainsFunc(c.subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) }) &&
		!c.isLocal(address)
}

// eachAddressInUse visits both ends of every open connection.
func eachAddressInUse(visit func(netip.Addr)) error {
	return kernel.WalkConnections(unix.AF_UNSPEC, func(c kernel.Connection) {
		visit(c.Original.From.Addr())
		visit(c.Original.To.Addr())
	})
}
