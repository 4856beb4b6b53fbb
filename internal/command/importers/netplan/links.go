package netplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const defaultMII = 100 * time.Millisecond

// addPort makes a definition a port, unless holdfast refuses that port.
func (c *converter) addPort(d *value, define func(*config.Port)) *draft.Port {
	if d.get("activation-mode") != nil {
		d.omit("it has an activation-mode, and holdfast always brings a port up")
	}
	p, err := draft.NewPort(d.key, func(p *config.Port) {
		p.Adopt = true
		define(p)
	})
	if d.omitOnError(err); d.omitted != "" {
		return nil
	}
	c.ports[d.key], c.order = p, append(c.order, p)
	return p
}

// interfaceName returns the one interface that a definition names, or "" if it matches by a pattern or by other properties.
func interfaceName(d *value) string {
	if d.get("match") == nil {
		return d.key
	} else if name := d.get("match").get("name").text(); !strings.ContainsAny(name, "*?[") {
		return name
	}
	return ""
}

func (c *converter) addEthernet(d *value) {
	match, rename := d.get("match"), d.get("set-name")
	name, address := interfaceName(d), match.get("macaddress")
	var mac config.MAC
	if text := address.text(); text != "" && mac.UnmarshalText([]byte(text)) != nil && strings.Count(text, ":") != 19 { // InfiniBand has 20 bytes.
		address.mustBe("a MAC")
	}
	switch {
	case mac != config.MAC{}:
		name = ""
		match.get("name").omit("a port is selected by its MAC alone")
	case name == "":
		name = cmp.Or(rename.text(), d.key)
		match.omit("a port selects one interface, by name, Ethernet MAC or PCI address; put the right one in the port's interface, mac or pci")
	default:
		address.omit("a port is selected by its name alone")
	}
	if rename != nil && rename.text() != name {
		rename.omit("holdfast does not rename interfaces; the port has the definition's ID as its name")
	}
	c.addPort(d, func(p *config.Port) { p.Interface, p.MAC = name, mac })
}

// lowerName returns how a bond or VLAN refers to an ID. An ID that this file does not define is taken for an interface's name, as
// another file may define it. The result is empty if the ID is defined but is no port.
func (c *converter) lowerName(id string) string {
	if c.definitions[id] != nil && c.ports[id] == nil {
		return ""
	}
	return id
}

// members returns the IDs of the members of a bond or bridge that are carried over.
func (c *converter) members(d *value) (ids []string) {
	for _, item := range d.get("interfaces").items() {
		if id := c.lowerName(item.text()); id == "" {
			item.omit("this member is not carried over")
		} else if c.masters[id] != "" {
			item.omit("this member is in another bond or bridge")
		} else {
			ids = lists.AppendNew(ids, id)
		}
	}
	return ids
}

func (c *converter) addBond(d *value) {
	parameters := d.get("parameters")
	bond := config.Bond{Mode: config.BondMode(cmp.Or(parameters.get("mode").text(), string(config.RoundRobin))), Members: c.members(d)}
	if primary := parameters.get("primary"); bond.Mode == config.ActiveBackup && slices.Contains(bond.Members, primary.text()) {
		bond.Members = lists.AppendNew([]string{primary.text()}, bond.Members...)
	} else {
		primary.omit("only a member of an active-backup bond can be the primary")
	}
	if rate := parameters.get("lacp-rate"); rate != nil && rate.text() != "slow" {
		if bond.FastLACP = rate.text() == "fast" && bond.Mode == config.LACP; !bond.FastLACP {
			rate.omit("lacp_rate is slow or fast, and goes with mode 802.3ad")
		}
	}
	bond.MII.Interval = defaultMII
	p := c.addPort(d, func(p *config.Port) { p.Bond = &bond })
	if p == nil {
		return
	}
	for _, id := range bond.Members {
		c.masters[id] = d.key
	}
	if !monitorByARP(p, parameters) && !monitorByMII(p, parameters) {
		c.review([]string{d.key}, fmt.Sprintf("the bond gets link monitoring by mii every %v, as holdfast has no bond without monitoring", defaultMII))
	}
}

// changeBond changes a port's bond if it stays valid, and else omits the keys that asked for the change.
func changeBond(p *draft.Port, change func(*config.Bond), keys ...*value) bool {
	bond := *p.Bond
	change(&bond)
	err := p.Try(func(p *config.Port) { p.Bond = &bond })
	for _, key := range keys {
		key.omitOnError(err)
	}
	return err == nil
}

func monitorByARP(p *draft.Port, parameters *value) bool {
	interval, targets := parameters.get("arp-interval"), parameters.get("arp-ip-targets")
	if interval.milliseconds() == 0 {
		targets.omit("it has no effect without arp-interval")
		return false
	}
	arp := config.ARPMonitor{Interval: interval.milliseconds(), Targets: lists.Map(targets.items(), (*value).address)}
	if !changeBond(p, func(b *config.Bond) { b.MII, b.ARP = config.MIIMonitor{}, arp }, interval, targets) {
		return false
	}
	for _, key := range []string{"mii-monitor-interval", "up-delay", "down-delay"} {
		parameters.get(key).omit("a bond has either mii or arp")
	}
	return true
}

func monitorByMII(p *draft.Port, parameters *value) bool {
	interval, up, down := parameters.get("mii-monitor-interval"), parameters.get("up-delay"), parameters.get("down-delay")
	every := interval.milliseconds()
	if every <= 0 {
		for _, key := range []*value{interval, up, down} {
			key.omit("it asks for no link monitoring, or has no effect without it")
		}
		return false
	}
	// The kernel rounds the delays down to multiples of the interval.
	mii := config.MIIMonitor{Interval: every, UpDelay: up.milliseconds().Truncate(every), DownDelay: down.milliseconds().Truncate(every)}
	return changeBond(p, func(b *config.Bond) { b.MII = mii }, interval, up, down)
}

// addVLAN adds a VLAN, after the VLAN that is its parent.
func (c *converter) addVLAN(d *value, depth int) {
	if c.ports[d.key] != nil || d.omitted != "" {
		return
	}
	link, id := d.get("link"), d.get("id")
	if link == nil || id == nil {
		d.mustBe("given a link and an id")
		return
	}
	if parent := c.definitions[link.text()]; parent != nil && strings.HasPrefix(parent.path, "vlans.") && depth < bounded.MaxDepth {
		c.addVLAN(parent, depth+1)
	}
	vlan := &config.VLAN{Parent: c.lowerName(link.text()), ID: uint16(id.number(12))}
	switch {
	case d.get("renderer").text() == "sriov":
		d.omit("it is a VLAN filter of a VF, whose index the file does not give; set vlan in the device's vf list")
	case vlan.Parent == "":
		d.omit("its link is not a port; a VLAN's parent is an Ethernet interface, a bond or a VLAN")
	case c.ports[d.key] == nil:
		c.addPort(d, func(p *config.Port) { p.VLAN = vlan })
	}
}

// addBridge adds a switch network. Its first port gets the bridge's addresses, which holdfast then puts on its own bridge.
func (c *converter) addBridge(d *value) {
	if d.get("activation-mode") != nil {
		d.omit("it has an activation-mode, and holdfast always brings a port up")
		return
	}
	readRenderer(d)
	var ports []*draft.Port
	for _, id := range c.members(d) {
		if c.definitions[id] == nil {
			d.omit("it has a member that this file does not define; convert the output of 'netplan get', which joins all files")
			return
		}
		ports = append(ports, c.ports[id])
	}
	for _, p := range ports {
		c.masters[p.Name] = d.key
	}
	network := config.Network{Object: config.Object{ID: d.key, Name: d.key}, Type: config.Switch, Backend: config.Linux}
	if len(ports) == 0 {
		for _, entry := range d.entries() {
			if !entry.read {
				entry.omit("the bridge has no port, and a switch network has no settings of its own for the node")
			}
		}
	} else if c.addressing[ports[0].Name], network.Port = d, ports[0].Name; len(ports) > 1 {
		network.Port = d.key + "-ports"
		for _, p := range ports {
			p.Labels = []string{network.Port}
		}
	}
	// netplan turns spanning tree on for a bridge that has parameters, unless they say otherwise.
	if parameters := d.get("parameters"); parameters.get("stp") != nil && parameters.get("stp").isTrue() != (len(ports) > 1) {
		parameters.get("stp").omit("a switch network runs spanning tree if it has several ports")
	} else if parameters == nil && len(ports) > 1 {
		c.review([]string{d.key}, "a switch network with several ports runs spanning tree")
	}
	c.config.Networks = append(c.config.Networks, network)
	c.review([]string{d.key}, "the bridge becomes a switch network, which cannot take over a running bridge; delete that bridge, or reboot")
}
