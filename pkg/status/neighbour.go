package status

import (
	"net/netip"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// Neighbour is the device at the other end of a port's cable, as that device describes itself in LLDP. Each text is one printable line.
type Neighbour struct {
	// System is the device's name, or else Chassis.
	System string `json:"system"`
	// Port names the device's port. It is PortID, unless PortID is only an address and the port has a description.
	Port string `json:"port"`
	// VLAN is the port's untagged VLAN, if the device names it.
	VLAN              uint16       `json:"vlan,omitempty"`
	PortID            string       `json:"port_id"`
	PortDescription   string       `json:"port_description,omitempty"`
	Chassis           string       `json:"chassis"`
	SystemDescription string       `json:"system_description,omitempty"`
	Management        []netip.Addr `json:"management,omitempty"`
	// Others counts the other devices that are heard on the port. They were first heard before this device.
	Others int `json:"others,omitempty"`
}

const neighbours pubsub.Topic[Neighbour] = store.NeighbourStatus

// lldpView follows what nim has heard from switches.
type lldpView struct {
	*pubsub.Subscriber
	neighbours *pubsub.Table[Neighbour]
	malformed  *pubsub.Table[uint64]
}

func newLLDPView(dirs store.Dirs) lldpView {
	s := pubsub.NewSubscriber(dirs.LLDP())
	return lldpView{s, neighbours.Table(s), store.MalformedLLDP.Table(s)}
}

// describe adds the neighbours to ports.
func (v lldpView) describe(ports []Port) {
	v.Update()
	heard := v.neighbours.Items()
	for i := range ports {
		p := &ports[i]
		p.MalformedLLDP = v.malformed.Items()[p.Interface]
		if neighbour, exists := heard[p.Interface]; exists {
			p.Neighbour = &neighbour
		}
		if p.Bond == nil || p.Neighbour == nil {
			continue
		}
		// The table of ports keeps the original.
		p.Bond = new(*p.Bond)
		p.Bond.Neighbours = map[string]Neighbour{}
		for _, member := range p.Bond.Working {
			if neighbour, exists := heard[member]; exists {
				p.Bond.Neighbours[member] = neighbour
			}
		}
	}
}
