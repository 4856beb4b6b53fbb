package capture

import (
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Target is the port, network or app to capture.
type Target struct {
	Kind config.Kind
	ID   string
}

// direction selects frames by how the node's end of a link sees them.
type direction uint8

const (
	both direction = iota
	received
	sent
)

// tap says which frames of one link belong to a target.
type tap struct {
	link      string
	direction direction
	// vlan, if set, selects the frames with that tag, and removes the tag. Frames with a tag in otherVLANs are left out.
	vlan       uint16
	otherVLANs []uint16
	// vni, if set, selects the frames inside the VXLAN packets with that VNI.
	vni uint32
}

// taps returns the places where a target's frames can be seen. The links need not exist.
func (t Target) taps(now status.Node, running config.Config) (taps []tap) {
	switch t.Kind {
	case config.KindPort:
		if p, found := lists.Find(now.Ports, func(p status.Port) bool { return p.ID == t.ID }); found {
			taps = []tap{{link: p.Interface}}
		}
	case config.KindApp:
		for _, i := range lists.First(now.Apps, func(a status.App) bool { return a.ID == t.ID }).Interfaces {
			taps = append(taps, tap{link: i.HostInterface})
		}
	case config.KindNetwork:
		if n, found := lists.Find(now.Networks, func(n status.Network) bool { return n.ID == t.ID }); found {
			taps = networkTaps(n, now, running)
		}
	}
	return taps
}

// networkTaps takes each frame where it enters the network's switch. So a frame is seen once, even if it is flooded or an ACL drops it.
func networkTaps(n status.Network, now status.Node, running config.Config) (taps []tap) {
	for _, app := range now.Apps {
		for _, i := range app.Interfaces {
			if i.NetworkID == n.ID {
				taps = append(taps, tap{link: i.HostInterface, direction: received})
			}
		}
	}
	uplink, _ := reserved.Uplink(n.Number)
	switch {
	case n.Backend != config.OVS:
		return append(taps, tap{link: n.Bridge, direction: sent}, tap{link: uplink, direction: received}, tap{link: reserved.VXLAN(n.Number), direction: received})
	case n.Bridge != reserved.OVSBridge:
		// The uplink of a local network would also bring back the frames that OVS floods to the gateway's bridge.
		return append(taps, tap{link: n.Bridge, direction: sent})
	case n.Overlay != nil:
		// OVS's tunnel port is no link of the kernel.
		underlay := lists.First(now.Ports, func(p status.Port) bool { return p.Name == n.Port })
		return append(taps, tap{link: underlay.Link(), direction: received, vni: n.Overlay.VNI})
	}
	// On OVS, the switch networks that share a port get each other's flooded frames on their uplinks, with the provider's tag.
	own := lists.First(running.Networks, func(c config.Network) bool { return c.ID == n.ID })
	shared := tap{link: uplink, direction: received, vlan: own.VLAN}
	for _, other := range running.Networks {
		if other.VLAN != 0 && other.VLAN != own.VLAN && !other.Inactive && site.PortBridgeID(running, other) == site.PortBridgeID(running, own) {
			shared.otherVLANs = append(shared.otherVLANs, other.VLAN)
		}
	}
	return append(taps, shared)
}

// take returns a frame as it is to be written, or false if the frame is not the target's.
func (t tap) take(f frame) (frame, bool) {
	switch {
	case t.direction == received && f.sent, t.direction == sent && !f.sent:
		return f, false
	case t.vni != 0:
		return f.decapsulated(t.vni)
	case t.vlan != 0:
		return f.untagged(), f.vlan() == t.vlan
	}
	return f, !slices.Contains(t.otherVLANs, f.vlan())
}
