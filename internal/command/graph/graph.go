// Package graph draws a node's status in Graphviz's DOT: from left to right the LLDP neighbours, ports, networks and devices, and apps.
//
// The same status always gives the same text. Names, and text from the network, are only ever text in the picture.
package graph

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// maxAlike is the most apps with the same connections and condition that are drawn one by one. More share a box.
const maxAlike = 6

type drawing struct {
	now     status.Node
	running config.Config
	boxes   []box
	edges   []edge
	// drawn has the IDs of the boxes.
	drawn map[string]bool
	// switches has the IDs of the neighbours' boxes.
	switches []string
}

// DOT draws a node. The config that it runs says what the status does not, such as a VLAN's parent.
func DOT(now status.Node, running config.Config) string {
	d := &drawing{now: now, running: running, drawn: map[string]bool{}}
	var middle []string
	for _, p := range now.Ports {
		d.port(p)
	}
	for _, n := range now.Networks {
		d.network(n)
		middle = append(middle, idOf(config.KindNetwork, n.ID))
	}
	for _, device := range now.Devices {
		if d.device(device) {
			middle = append(middle, idOf(config.KindDevice, device.ID))
		}
	}
	d.apps()

	var body strings.Builder
	for _, b := range d.boxes {
		body.WriteString(b.String())
	}
	for _, e := range d.edges {
		// The config and the status may be of different generations.
		if d.drawn[e.from] && d.drawn[e.to] {
			body.WriteString(e.String())
		}
	}
	title := fmt.Sprintf("holdfast: generation %d, %s", now.Generation, map[bool]string{true: "converged", false: "not converged"}[now.Converged])
	return document(title, body.String()+sameRank(d.switches)+sameRank(middle))
}

func idOf(kind config.Kind, id string) string { return string(kind) + "/" + id }

func (d *drawing) add(b box) {
	if !d.drawn[b.id] {
		d.boxes, d.drawn[b.id] = append(d.boxes, b), true
	}
}

// boxOf returns the box of an object. what is its kind as the reader sees it, such as "bond". Empty lines are left out.
func boxOf(kind config.Kind, what string, o status.Object, lines ...string) box {
	b := box{
		id: idOf(kind, o.ID), title: o.Name, subtitle: what + " · " + string(o.State), palette: cmp.Or(statePalettes[o.State], neutralPalette),
		columns: [][]string{lines}, problem: o.Reason, dashed: o.Stale || o.State == status.Inactive,
	}
	if o.Stale {
		b.subtitle, b.palette = b.subtitle+" (stale)", neutralPalette
	}
	return b
}

// labelled returns a value after its label, or "" for the zero value.
func labelled[T comparable](label string, value T) string {
	if value == *new(T) {
		return ""
	}
	return label + fmt.Sprint(value)
}

func (d *drawing) port(p status.Port) {
	wanted := lists.First(d.running.Ports, func(c config.Port) bool { return c.ID == p.ID })
	what, lines := "port", lists.Map(p.Addresses[:min(len(p.Addresses), 4)], netip.Prefix.String)
	switch {
	case wanted.Bond != nil:
		what = fmt.Sprint(wanted.Bond.Mode, " bond")
	case wanted.VLAN != nil:
		what = fmt.Sprint("VLAN ", wanted.VLAN.ID)
	case p.Interface != p.Name:
		what += labelled(" ", p.Interface)
	}
	b := boxOf(config.KindPort, what, p.Object, append(lines, labelled("gateway ", p.Gateway), labelled("cost ", wanted.Cost))...)
	if h := p.Health; h.State == status.Unhealthy || h.State == status.Degraded {
		b.subtitle, b.problem = b.subtitle+", "+string(h.State), cmp.Or(b.problem, h.Reason)
		if p.State == status.Online && !p.Stale {
			b.palette = statePalettes[status.Pending]
		}
	}
	d.add(b)
	lower := d.running.Beneath(wanted)
	for _, member := range lower {
		d.lowerPort(member, p)
	}
	if len(lower) == 0 || p.Bond != nil && len(p.Bond.Neighbours) == 0 {
		d.neighbour(p.Neighbour, b.id)
	}
}

// lowerPort draws the line from a bond's member or a VLAN's parent, and that interface too if it is no port of the config.
func (d *drawing) lowerPort(lower config.Port, upper status.Port) {
	e := edge{from: idOf(config.KindPort, lower.ID), to: idOf(config.KindPort, upper.ID)}
	name := cmp.Or(lists.First(d.now.Ports, func(p status.Port) bool { return p.ID == lower.ID }).Interface, lower.Interface)
	neighbour := upper.Neighbour
	if bond := upper.Bond; bond != nil {
		e.broken, e.idle = !slices.Contains(bond.Working, name), bond.Active != "" && bond.Active != name
		if e.broken {
			e.label = []string{"failed"}
		} else if e.idle {
			e.label = []string{"backup"}
		}
		neighbour = nil
		if heard, exists := bond.Neighbours[name]; exists {
			neighbour = &heard
		}
	}
	if lower.ID == "" {
		e.from = "interface/" + name
		if !d.drawn[e.from] {
			d.add(box{id: e.from, title: name, subtitle: "interface", palette: neutralPalette})
			d.neighbour(neighbour, e.from)
		}
	}
	d.edges = append(d.edges, e)
}

// neighbour draws a switch once, and a cable to it with the name of the switch's port.
func (d *drawing) neighbour(n *status.Neighbour, to string) {
	if n == nil {
		return
	}
	id := "neighbour/" + n.Chassis
	d.switches = append(d.switches, id)
	d.add(box{id: id, title: n.System, subtitle: "LLDP neighbour", palette: outsidePalette, columns: [][]string{lists.Map(n.Management, netip.Addr.String)}})
	d.edges = append(d.edges, edge{from: id, to: to, label: append(wrapped(n.Port, 1), labelled("VLAN ", n.VLAN))})
}

func (d *drawing) network(n status.Network) {
	wanted := lists.First(d.running.Networks, func(c config.Network) bool { return c.ID == n.ID })
	what := strings.TrimSpace(string(wanted.Type) + " network")
	if n.Backend == config.OVS {
		what += " on OVS"
	}
	b := boxOf(config.KindNetwork, what, n.Object, labelled("", n.Subnet), labelled("", n.Subnet6), labelled("VLAN ", wanted.VLAN), labelled("VNI ", wanted.VNI))
	d.add(b)
	for _, p := range d.now.Ports {
		selected := wanted.Port != "" && slices.ContainsFunc(d.running.Ports, func(c config.Port) bool { return c.ID == p.ID && c.Matches(wanted.Port) })
		inUse := n.Port == p.Name || slices.ContainsFunc(n.Routes, func(r status.Route) bool { return r.Port == p.Name }) ||
			selected && wanted.Type == config.Switch && slices.ContainsFunc(p.Switches, func(s status.SwitchPort) bool { return s.State == "forwarding" })
		if selected || inUse {
			d.edges = append(d.edges, edge{from: idOf(config.KindPort, p.ID), to: b.id, idle: !inUse})
		}
	}
}

// device reports whether the device belongs beside the networks, which it does not if it leads to a port.
func (d *drawing) device(device status.Device) bool {
	b := boxOf(config.KindDevice, "device", device.Object, labelled("", device.Model), device.PCI, fmt.Sprintf("%d of %d VFs", device.NumVFs, device.TotalVFs))
	d.add(b)
	before := len(d.edges)
	for _, p := range d.now.Ports {
		if p.Interface != "" && p.Interface == device.Interface {
			d.edges = append(d.edges, edge{from: b.id, to: idOf(config.KindPort, p.ID)})
		}
		for _, vf := range device.VFs {
			if vf.Holder == (status.Holder{Kind: status.HolderPort, Name: p.Name}) {
				d.edges = append(d.edges, edge{from: b.id, to: idOf(config.KindPort, p.ID), label: []string{fmt.Sprint("VF ", vf.Index)}})
			}
		}
	}
	return len(d.edges) == before
}

// edgesTo returns the lines from an app's networks and devices.
func (d *drawing) edgesTo(app status.App) (edges []edge) {
	to := idOf(config.KindApp, app.ID)
	for _, i := range app.Interfaces {
		e := edge{from: idOf(config.KindNetwork, i.NetworkID), to: to, broken: !i.Done(), idle: i.State == status.Inactive}
		e.label = []string{labelled("VLAN ", i.VLAN)}
		edges = append(edges, e)
	}
	for _, claim := range app.Devices {
		device := lists.First(d.now.Devices, func(device status.Device) bool { return device.Name == claim.Device })
		edges = append(edges, edge{from: idOf(config.KindDevice, device.ID), to: to, broken: !claim.Done(), label: []string{fmt.Sprint("VF ", claim.VF)}})
	}
	return edges
}

func (d *drawing) apps() {
	alike := map[string][]status.App{}
	for _, app := range d.now.Apps {
		key := fmt.Sprint(lists.Map(d.edgesTo(app), func(e edge) string { e.to = ""; return e.String() }), app.State, app.Code)
		alike[key] = append(alike[key], app)
	}
	for _, key := range slices.Sorted(maps.Keys(alike)) {
		if apps := alike[key]; len(apps) > maxAlike {
			d.group(apps)
			continue
		}
		for _, app := range alike[key] {
			var addresses []string
			for _, i := range app.Interfaces {
				addresses = append(addresses, labelled("", i.IP), labelled("", i.IP6))
			}
			d.add(boxOf(config.KindApp, map[bool]string{true: "container", false: "app"}[app.Container != nil], app.Object, addresses...))
			d.edges = append(d.edges, d.edgesTo(app)...)
		}
	}
}

// group draws apps as one box that lists their names, in as many columns as make the box about square.
func (d *drawing) group(apps []status.App) {
	const linesPerColumnWidth = 6
	b := boxOf(config.KindApp, "all", apps[0].Object)
	b.subtitle = strings.Replace(b.subtitle, " ·", "", 1)
	if b.title = fmt.Sprint(len(apps), " apps"); b.problem != "" {
		b.problem = apps[0].Name + ": " + b.problem
	}
	columns := max(2, int(math.Sqrt(float64(len(apps))/linesPerColumnWidth)))
	names := lists.Map(apps, func(a status.App) string { return strings.Join(wrapped(a.Name, 1), "") + "  " })
	b.columns = slices.Collect(slices.Chunk(names, (len(names)+columns-1)/columns))
	d.add(b)
	d.edges = append(d.edges, d.edgesTo(apps[0])...)
}
