// Package lldp learns from LLDP (IEEE 802.1AB) which switch port each of the node's ports is plugged into.
//
// It only receives, and changes no setting of a link. The frames that it reads, and the neighbours that it keeps, are bounded for
// each link. All text that it returns is one printable line.
package lldp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/packet"

	"github.com/holdfast-edge/holdfast/internal/limit/contain"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// Heard is what has been received on an interface.
type Heard struct {
	// Neighbour is nil if there is none.
	Neighbour *status.Neighbour
	Malformed uint64
	Validity
	// Inherited is true if the neighbour is that of a VLAN's parent, or of a bond's member.
	Inherited bool
}

// Validity says for how long, and on which cable, a neighbour holds.
type Validity struct {
	TTL            time.Duration `json:"ttl"`
	Index          int           `json:"index"`
	CarrierChanges int           `json:"carrier_changes"`
}

// Monitor listens on links. Only one goroutine may call its methods.
type Monitor struct {
	changed func()
	sockets map[endpoint]*packet.Conn

	mutex sync.Mutex
	// tables is keyed by the link's index.
	tables map[int]*table
}

// NewMonitor returns a monitor that calls changed, from another goroutine, when a frame changes a neighbour. It begins with what an
// earlier process has heard, as a switch may not speak again for half a minute.
func NewMonitor(earlier map[string]Heard, changed func()) *Monitor {
	m := &Monitor{changed: changed, sockets: map[endpoint]*packet.Conn{}, tables: map[int]*table{}}
	for _, h := range earlier {
		t := &table{malformed: h.Malformed}
		if h.Neighbour != nil {
			t.hear(advertisement{*h.Neighbour, h.TTL}, h.CarrierChanges, time.Now())
		}
		m.tables[h.Index] = t
	}
	return m
}

// Close stops listening.
func (m *Monitor) Close() { _, _ = m.Update(kernel.Links{}, nil) }

// survey is the work of one [Monitor.Update].
type survey struct {
	links   kernel.Links
	earlier map[int]*table
	tables  map[int]*table
	heard   map[string]Heard
	// endpoints is true for a bridge.
	endpoints map[endpoint]bool
}

// Update listens for the ports that have these links, and for no others. It returns, by interface name, what has been heard on the
// ports and on the links beneath them.
func (m *Monitor) Update(links kernel.Links, ports []*kernel.Link) (map[string]Heard, error) {
	m.mutex.Lock()
	s := survey{links: links, earlier: m.tables, tables: map[int]*table{}, heard: map[string]Heard{}, endpoints: map[endpoint]bool{}}
	for _, link := range ports {
		s.visit(link)
	}
	m.tables = s.tables
	m.mutex.Unlock()

	for e, socket := range m.sockets {
		if _, stays := s.endpoints[e]; !stays {
			delete(m.sockets, e)
			go func() { _ = socket.Close() }() // The kernel takes milliseconds to close a packet socket.
		}
	}
	var errs []error
	for _, e := range slices.SortedFunc(maps.Keys(s.endpoints), func(a, b endpoint) int { return a.link - b.link }) {
		if m.sockets[e] != nil {
			continue
		}
		isBridge := s.endpoints[e]
		socket, err := listen(e, func(sender config.MAC, payload []byte) { m.receive(e.link, isBridge, sender, payload) })
		if err == nil {
			m.sockets[e] = socket
		} else if kernel.IgnoreAbsent(err) != nil {
			errs = append(errs, fmt.Errorf("cannot listen for LLDP on %s: %w", links.Name(e.link), err))
		}
	}
	return s.heard, errors.Join(errs...)
}

func (s *survey) visit(link *kernel.Link) (h Heard) {
	if link == nil {
		return h
	}
	if link.Kind == kernel.VLANKind && link.PeerNamespace < 0 {
		h = s.visit(s.links.ByIndex[link.Peer])
		h.Inherited = true
	} else if link.Bond != nil || link.IsEthernet() {
		h = s.follow(link)
	}
	for _, member := range s.members(link) {
		ofMember := s.visit(member)
		if h.Malformed += ofMember.Malformed; h.Neighbour == nil {
			h.Neighbour, h.Inherited = ofMember.Neighbour, true
		}
	}
	if h.Neighbour != nil || h.Malformed > 0 {
		s.heard[link.Name] = h
	}
	return h
}

// members returns a bond's members, the active member first.
func (s *survey) members(bond *kernel.Link) (members []*kernel.Link) {
	if bond.Bond == nil {
		return nil
	}
	for _, link := range s.links.ByIndex {
		if link.Master == bond.Index && link.Index != bond.Bond.Active {
			members = append(members, link)
		}
	}
	slices.SortFunc(members, func(a, b *kernel.Link) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Insert(members, 0, s.links.ByIndex[bond.Bond.Active])
}

// follow keeps a link's table, notes where its frames arrive, and returns what the table has.
func (s *survey) follow(link *kernel.Link) Heard {
	t := cmp.Or(s.tables[link.Index], s.earlier[link.Index], &table{})
	s.tables[link.Index] = t
	e, master := endpoint{link: link.Index}, s.links.ByIndex[link.Master]
	if master != nil && master.Bond != nil {
		e.bond = master.Index
	}
	if link.Bond == nil {
		s.endpoints[e] = false
	}
	// A bridge that forwards LLDP takes the frames from its ports, and delivers them as its own.
	if master != nil && master.Bridge.ForwardMask&kernel.ForwardLLDP != 0 {
		s.endpoints[endpoint{link: master.Index}] = true
	}
	t.expire(link.CarrierChanges, time.Now())
	h := Heard{Malformed: t.malformed, Validity: Validity{Index: link.Index, CarrierChanges: t.carrierChanges}}
	if link.Running {
		h.Neighbour, h.TTL = t.neighbour()
	}
	return h
}

func (m *Monitor) receive(index int, isBridge bool, sender config.MAC, payload []byte) {
	defer contain.Panic("LLDP")
	// A switch speaks as soon as the carrier is up, which is before the next Update. So the frame is stamped with the carrier
	// changes as they are now, or that Update would take the neighbour for one from before the change.
	var link *kernel.Link
	if kernel.WithConn(func(conn *kernel.Conn) (err error) {
		if isBridge {
			index, err = conn.BridgePortOf(index, sender)
		}
		if err == nil {
			link, err = conn.Link(index)
		}
		return err
	}) != nil {
		return
	}
	a, err := parse(payload)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch t := m.tables[index]; {
	case t == nil:
	case err != nil:
		t.malformed++
	case t.hear(a, link.CarrierChanges, time.Now()):
		m.changed()
	}
}
