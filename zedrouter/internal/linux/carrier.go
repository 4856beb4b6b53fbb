package linux

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// What the kernel must do for networks that OVS carries.

// carrier says what switches a link's frames. It is part of the link's alias.
type carrier string

const (
	kernelBridge carrier = ""
	kernelOVS    carrier = "ovs "
	userspaceOVS carrier = "ovs-userspace "

	aliasStart = "holdfast "
	// reservedEntry begins the ledger's entry for a name whose number OVS may have in a flow or port.
	reservedEntry = "in OVS: "
)

// ovsLinks has the links that OVS switches. The userspace datapath only listens in on them.
var ovsLinks = newSet(nft.Inet, "ovs_links", nft.NoValues, nft.InLink)

func (c carrier) mark(alias string) string {
	return aliasStart + string(c) + strings.TrimPrefix(alias, aliasStart)
}

func splitAlias(alias string) (carrier, string) {
	for _, c := range []carrier{kernelOVS, userspaceOVS} {
		if rest, found := strings.CutPrefix(alias, aliasStart+string(c)); found {
			return c, aliasStart + rest
		}
	}
	return kernelBridge, alias
}

func onOVS(n *site.Network) bool { return n.Backend == config.OVS && n.Exists() }

func (c circumstances) carrierOf(n *site.Network) carrier {
	switch {
	case n.Backend != config.OVS:
		return kernelBridge
	case c.ovs.Userspace:
		return userspaceOVS
	}
	return kernelOVS
}

// wantLink leaves a link on OVS as it is while it is not known how OVS needs it.
func (w *builder) wantLink(n *site.Network, l link) bool {
	if l.settings.carrier = w.carrierOf(n); n.Backend == config.OVS && !w.ovs.Known {
		w.links.Hold(w.intent, func(have link) bool { return have.name == l.name && have.settings.alias == l.settings.alias })
		return false
	}
	w.links.Want(w.intent, l)
	return true
}

// handToOVS returns what a link that OVS switches must wait for.
func (w *builder) handToOVS(name string) reconcile.Need {
	w.features.ovs = true
	w.want(name, ovsLinks.Element(nft.Name(name)))
	return ovsLinks.Element(nft.Name(name)).Need("the node itself must not take its frames")
}

// gatewayLink joins OVS to the bridge that has a local network's gateway. It is a veth pair, which
// unlike a port that OVS makes is there whatever OVS does.
func (w *builder) gatewayLink(n *site.Network) {
	near, far := n.UplinkNames()
	gate := portSide.Element(nft.Name(far))
	w.features.switches = true
	w.want(near, gate)
	w.wantLink(n, link{
		name: near, kind: vethType, twin: far, mtu: n.LinkMTU,
		settings: linkSettings{alias: uplinkAlias + n.ID, ready: true}, needs: []reconcile.Need{w.handToOVS(near)},
	})
	w.wantLink(n, link{
		name: far, kind: vethType, mtu: math.MaxUint16,
		settings: linkSettings{
			alias: uplinkAlias + n.ID, master: n.Bridge, ready: true,
			hairpin: slices.ContainsFunc(n.Members, func(i *site.Interface) bool { return len(i.Publish) > 0 }),
		},
		needs: []reconcile.Need{linkNeed(near, "it is the other end of that"), linkNeed(n.Bridge, "it is a port of that"), gate.Need(failClosed)},
	})
}

// reservations returns the ledger's entries that keep these networks' numbers from being used again.
func reservations(networks []*site.Network) map[string]bool {
	entries := map[string]bool{}
	for _, n := range networks {
		entries[reservedEntry+n.Bridge] = true
		for _, member := range n.Members {
			entries[reservedEntry+member.Allocation.Link()] = true
		}
	}
	return entries
}

// LeftInOVS reports whether OVS may still have something of ours.
func (b *Backend) LeftInOVS() bool {
	for entry := range b.ledger.Entries() {
		if strings.HasPrefix(entry, reservedEntry) {
			return true
		}
	}
	return false
}

// fitCarrier comes before the alias that says so is set.
func (d *linkDriver) fitCarrier(links kernel.Links, have *link, want link) error {
	from, to := kernelBridge, want.settings.carrier
	if have != nil {
		from = have.settings.carrier
	}
	if from == to {
		return nil
	}
	const neverAnswer = "8"
	err := kernel.WriteSysctl(kernel.SysctlPath("ipv4", want.name, "arp_ignore"), map[bool]string{true: "0", false: neverAnswer}[to == kernelBridge])
	// That datapath passes a frame on as it gets it, so its checksum must be complete by then.
	switch offload := to != userspaceOVS; {
	case offload == (from != userspaceOVS) || want.kind != vethType:
		return err
	case want.peer.namespace == "":
		return errors.Join(err, kernel.SetChecksumOffload(want.name, offload))
	default:
		inner := want.inner
		if outer := links.ByName[want.name]; have != nil && outer != nil {
			err = errors.Join(err, visit(want.peer.namespace, outer, func(in inside, _ guest) error {
				inner = in.link.Name
				return nil
			}))
		}
		return errors.Join(err, kernel.InNamespace(want.peer.namespace, func() error { return kernel.SetChecksumOffload(inner, offload) }))
	}
}
