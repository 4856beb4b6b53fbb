package driver

import (
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/intent"
)

// gatewayDriver reconciles all addresses on our bridges. It announces each address to the apps before adding it.
type gatewayDriver struct {
	*kernel.AddressDriver
	kernel.Cache[map[string]kernel.Address]
}

func newGatewayDriver(host *kernel.Host, arp announcer) *gatewayDriver {
	d := &gatewayDriver{AddressDriver: kernel.NewAddressDriver(host, func(a *kernel.Address, on *kernel.Link) bool {
		a.Ownership = intent.GatewayAddress(a.Link, a.Prefix).Ownership
		return on.MadeByZedrouter()
	})}
	set := d.Change
	d.Change = func(links kernel.Links, change reconcile.Change[kernel.Address]) error {
		if want := change.Want; want != nil && links.ByName[want.Link] != nil {
			bridge := links.ByName[want.Link]
			arp.announce(bridge.Index, intent.IPMAC{IP: want.Prefix.Addr(), MAC: bridge.MAC})
		}
		return set(links, change)
	}
	return d
}

func (d *gatewayDriver) Observe() (map[string]kernel.Address, error) {
	return d.Get(d.Host.Version(kernel.AddressSubject), d.AddressDriver.Observe)
}

// Conflicts keeps one subnet from being on two bridges. The link-local router address is exempt, as several bridges have it.
func (*gatewayDriver) Conflicts(leaving, want kernel.Address) bool {
	return leaving.Prefix.Overlaps(want.Prefix) && (want.Prefix.Addr().Is4() || !want.Prefix.Addr().IsLinkLocalUnicast())
}
