package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// The random configs draw on few names, subnets and ports, so that they keep trading them.

var (
	serverPorts    = []uint16{80, 81}
	publishedPorts = []uint16{8080, 8081}
	outsideHosts   = []netip.Addr{netip.MustParseAddr("203.0.113.5"), netip.MustParseAddr("198.51.100.20"), netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("2001:db8:ffff::1")}
)

const watchedDomain = "example.com"

type generator struct {
	*rand.Rand
	// vlans is true on a kernel that has VLANs and bonds.
	vlans bool
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) object(kind string) config.Object {
	return config.Object{ID: fmt.Sprint(kind, g.IntN(7)), Name: fmt.Sprint(kind, "-", g.IntN(7))}
}

func (g generator) app(o config.Object, networks []config.Network) config.App {
	app := config.App{Object: o, Attach: config.AttachNetns, Inactive: g.oneIn(12)}
	if g.oneIn(10) {
		app.Attach = config.AttachTap
	}
	for range min(pick(g, 1, 1, 1, 2), len(networks)) {
		// With two interfaces on switch networks, it is up to the app which one answers.
		if n := pick(g, networks...); n.Type == config.Local {
			app.Interfaces = append(app.Interfaces, g.appInterface(n))
		} else if len(app.Interfaces) == 0 {
			app.Interfaces = append(app.Interfaces, g.station(n))
		}
	}
	for i := 0; app.Attach == config.AttachTap && i < len(app.Interfaces); i++ {
		app.Interfaces[i].Queues = pick[uint16](g, 0, 1, 2, 4)
	}
	return app
}

func (g generator) appInterface(n config.Network) config.Interface {
	i := config.Interface{Network: n.ID, ACL: g.acl()}
	if n.Subnet6.IsValid() && g.oneIn(3) {
		i.IP6 = hostIn(n.Subnet6, 2+g.IntN(3))
	}
	if n.Subnet.IsValid() && g.oneIn(3) {
		i.IP = n.Gateway.Next()
		for range g.IntN(3) {
			i.IP = i.IP.Next()
		}
	}
	if g.oneIn(5) {
		i.MAC = config.MAC{2, 0, 0, 0, 0, byte(g.IntN(3))}
	}
	if n.Port != "" && g.oneIn(3) {
		i.Publish = []config.Publish{{Protocol: pick(g, config.TCP, config.TCP, config.UDP, config.UDP, config.SCTP), Port: pick(g, publishedPorts...), To: pick(g, serverPorts...)}}
		if g.oneIn(4) {
			i.Publish[0].Remote = netip.MustParsePrefix("203.0.113.0/24")
		}
		if n.Port == "all" {
			i.Publish[0].Via = pick(g, "", "wan", "plant")
		}
		if p := &i.Publish[0]; n.Subnet.IsValid() && g.oneIn(3) {
			if p.Localhost = true; g.oneIn(3) {
				p.Via, p.Remote = "", netip.MustParsePrefix("127.0.0.1/32")
			}
		}
	}
	return i
}

func (g generator) acl() (rules []config.Rule) {
	for range g.IntN(4) {
		rules = append(rules, g.rule())
	}
	if !g.oneIn(3) {
		rules = append(rules, config.Rule{Action: config.Allow, Direction: config.Both})
	}
	return rules
}

func (g generator) rule() config.Rule {
	r := config.Rule{
		Action: pick(g, config.Allow, config.Drop), Direction: pick(g, config.Both, config.In, config.Out),
		Protocol: pick(g, 0, config.TCP, config.UDP, config.ICMP),
	}
	switch g.IntN(5) {
	case 0:
		r.Neighbours = true
	case 1:
		r.Host = watchedDomain
	case 2:
		r.Remote = netip.MustParsePrefix(pick(g, "203.0.113.0/24", "10.1.0.0/16", "10.1.0.2/31", "198.0.0.0/8", "172.20.0.0/16", "0.0.0.0/0", "2001:db8::/32", "fd00::/8"))
	}
	if r.Protocol.HasPorts() {
		ranges := []config.PortRange{{}, {}, {First: 80, Last: 80}, {First: 81, Last: 8080}, {First: 1024, Last: 65535}}
		r.LocalPort, r.RemotePort = pick(g, ranges...), pick(g, ranges...)
	}
	if r.Action == config.Allow && g.oneIn(4) {
		r.Limit, r.Burst = config.Rate{Packets: 100_000, Per: time.Second}, 10_000
	}
	return r
}

// edit makes one change, which may leave the config invalid.
func (g generator) edit(c config.Config) config.Config {
	c.Networks, c.Apps = slices.Clone(c.Networks), slices.Clone(c.Apps)
	n, a := g.IntN(max(len(c.Networks), 1)), g.IntN(max(len(c.Apps), 1))
	switch choice := g.IntN(17); {
	case choice == 0 || choice == 14:
		c.Ports, c.Probe = g.ports(), pick(g, config.Probe{}, config.Probe{URL: "http://controller.example", Timeout: patience, Retry: time.Hour})
		c.Silence = pick(g, nil, []string{"no-default-route"}, []string{"backup-port", "mtu-too-large"})
	case choice == 16 && len(c.Networks) > 0:
		c.Networks[n].Backend = pick(g, config.Linux, config.OVS)
	case choice == 15 && len(c.Networks) > 0:
		c = g.addRouter(c, n)
	case choice <= 2 || len(c.Networks) == 0:
		c.Networks = append(c.Networks, g.network(g.object("net")))
	case choice == 3:
		c.Networks[n] = g.network(c.Networks[n].Object)
	case choice == 4:
		other := &c.Networks[g.IntN(len(c.Networks))]
		if other.Type != config.Local || c.Networks[n].Type != config.Local {
			break
		}
		c.Networks[n].Subnet6, other.Subnet6 = other.Subnet6, c.Networks[n].Subnet6
		c.Networks[n].Subnet, c.Networks[n].Gateway, other.Subnet, other.Gateway = other.Subnet, other.Gateway, c.Networks[n].Subnet, c.Networks[n].Gateway
	case choice == 5:
		c.Networks = slices.Delete(c.Networks, n, n+1)
	case choice == 6:
		c = renameNetwork(c, n, g.object("net").ID)
	case choice <= 9 || len(c.Apps) == 0:
		c.Apps = append(c.Apps, g.app(g.object("app"), c.Networks))
	case choice == 10:
		c.Apps[a] = g.app(c.Apps[a].Object, c.Networks)
	case choice == 11:
		c.Apps = slices.Delete(c.Apps, a, a+1)
	case choice == 12:
		c.Apps[a].ID = g.object("app").ID
	default:
		c.Apps[a].Interfaces = slices.Clone(c.Apps[a].Interfaces)
		slices.Reverse(c.Apps[a].Interfaces)
		if len(c.Apps[a].Interfaces) > 0 {
			c.Apps[a].Interfaces[0].ACL = g.acl()
		}
	}
	return c
}

func renameNetwork(c config.Config, index int, id string) config.Config {
	for a := range c.Apps {
		c.Apps[a].Interfaces = slices.Clone(c.Apps[a].Interfaces)
		for i := range c.Apps[a].Interfaces {
			if member := &c.Apps[a].Interfaces[i]; member.Network == c.Networks[index].ID {
				member.Network = id
			}
		}
	}
	c.Networks[index].ID = id
	return c
}

func uniqueIDs[T interface{ Identity() config.Object }](objects []T) bool {
	ids := map[string]bool{}
	for _, o := range objects {
		ids[o.Identity().ID] = true
	}
	return len(ids) == len(objects)
}

// fitsTheLab is false where the outside could not tell two switch networks apart, and where the
// kernel, which then has the datapath of OVS too, would have two listeners for tunnels.
func (g generator) fitsTheLab(c config.Config) bool {
	subnets, tunnels := map[netip.Prefix]bool{}, map[config.Backend]bool{}
	for _, n := range c.Networks {
		if n.Type == config.Overlay {
			tunnels[n.Backend] = true
		}
		if n.Type != config.Local && subnets[n.Subnet] || g.vlans && len(tunnels) > 1 {
			return false
		}
		subnets[n.Subnet] = true
	}
	return true
}

// next returns a valid config: a few edits away from the last one, or a wholly new one.
func (g generator) next(c config.Config) config.Config {
	edits := pick(g, 1, 2, 4, 8)
	if c.Empty() || g.oneIn(6) {
		c, edits = config.Config{Ports: g.ports()}, 16
	}
	for edits > 0 {
		if edited := g.edit(c); uniqueIDs(edited.Networks) && uniqueIDs(edited.Apps) && g.fitsTheLab(edited) && len(config.Accept(edited, config.Config{}).Problems) == 0 {
			c = edited
			edits--
		}
	}
	return c
}
