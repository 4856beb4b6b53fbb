// Package netplan turns a netplan file (version 2) into a config. Each key of the file is carried over, asks for what holdfast does
// anyway, or is listed with its line. The meanings are those of netplan's networkd renderer.
package netplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// MaxFileSize is the limit of a netplan file.
const MaxFileSize = 1 << 20

var (
	// firstKey matches the key "network" as a file's first, in any indentation or in JSON.
	firstKey = lazyregexp.New(`^(?:\s|#.*\n|---|%.*\n|\{)*["']?network["']?\s*:`)
	// topKey also matches the files of cloud-init, which leave out the key "network".
	topKey     = lazyregexp.New(`(?m)^(?:network|ethernets|bonds|vlans|bridges|wifis)\s*:`)
	versionOne = lazyregexp.New(`(?m)^version\s*:\s*["']?1`)
)

// Is reports whether a text is meant as a netplan file, even if it is malformed.
func Is(text []byte) bool {
	return (firstKey().Match(text) || topKey().Match(text)) && !versionOne().Match(text)
}

// converter has the state of one [Convert].
type converter struct {
	// definitions has the file's definitions of all types, and ports those that became ports, by netplan's ID.
	definitions map[string]*value
	ports       map[string]*draft.Port
	order       []*draft.Port
	// masters has the ID of the bond or bridge that an ID is a member of.
	masters map[string]string
	// addressing has the definition whose addresses a port has, if that is a bridge's.
	addressing map[string]*value
	config     config.Config
	// defaultRA and defaultDUID name the definitions that rely on a default of netplan which holdfast does not share.
	defaultRA, defaultDUID []string
	notes                  []draft.Note
}

// Convert returns the config of a file, or a [*config.Error] if the file is malformed. The name is only for messages.
func Convert(name string, text []byte) (draft.Result, error) {
	f, c := &file{}, &converter{definitions: map[string]*value{}, ports: map[string]*draft.Port{}, masters: map[string]string{}, addressing: map[string]*value{}}
	var root *value
	if len(text) > MaxFileSize {
		f.fail(0, "the netplan file is past the limit of %d bytes", MaxFileSize)
	} else if root = f.parse(text); root == nil && len(f.problems) == 0 {
		f.fail(1, "the file is empty")
	}
	if len(f.problems) == 0 {
		c.convert(cmp.Or(root.get("network"), root))
	}
	if len(f.problems) == 0 {
		if err := c.settle(); err != nil {
			f.fail(0, "%v", err)
		}
	}
	if len(f.problems) > 0 {
		slices.SortStableFunc(f.problems, func(a, b config.Problem) int { return cmp.Compare(a.Line, b.Line) })
		return draft.Result{}, &config.Error{File: name, Problems: slices.Compact(f.problems)}
	}
	return draft.NewResult(c.config, append(root.omissions(), c.notes...)), nil
}

func (c *converter) convert(network *value) {
	if version := network.get("version"); version != nil && version.text() != "2" {
		version.mustBe("2")
	}
	readRenderer(network)
	ethernets, bonds := c.section(network, "ethernets"), c.section(network, "bonds")
	vlans, bridges := c.section(network, "vlans"), c.section(network, "bridges")
	for _, section := range []string{"wifis", "modems", "tunnels", "vrfs", "dummy-devices", "virtual-ethernets", "nm-devices"} {
		for _, d := range c.section(network, section) {
			d.omit("holdfast sets up only Ethernet, bonds, VLANs and bridges; a port with managed: false can follow a link that another program sets up")
		}
	}
	for _, d := range ethernets {
		c.addEthernet(d)
	}
	for _, d := range bonds {
		c.addBond(d)
	}
	for _, d := range vlans {
		c.addVLAN(d, 0)
	}
	for _, d := range bridges {
		c.addBridge(d)
	}
	for _, p := range c.order {
		c.configure(p)
	}
	for _, d := range ethernets {
		c.addDevice(d, ethernets)
	}
	c.notes = append(c.notes, draft.SetCosts(c.order)...)
	c.review(c.defaultRA, "netplan accepts router advertisements by default, and holdfast does not; add slaac: true where the LAN has them")
	c.review(c.defaultDUID, "netplan's DHCP client identifier is a DUID, and holdfast's is the MAC, so the server may give another address")
}

// section returns the definitions of one type.
func (c *converter) section(network *value, key string) (definitions []*value) {
	section := network.get(key)
	readRenderer(section)
	for _, d := range section.entries() {
		if d.key == "renderer" {
			continue
		} else if c.definitions[d.key] != nil {
			d.file.fail(d.line, "%s has the ID of %s", d.path, c.definitions[d.key].path)
		}
		d.entries()
		definitions, c.definitions[d.key] = append(definitions, d), d
	}
	return definitions
}

func readRenderer(v *value) {
	switch renderer := v.get("renderer"); {
	case renderer == nil || renderer.text() == "networkd":
	case renderer.text() == "NetworkManager":
		renderer.omit("holdfast sets ports up itself, and does not read NetworkManager's own profiles; 'holdfast import' reads what is running")
	default:
		renderer.mustBe("networkd or NetworkManager")
	}
}

func (c *converter) review(ids []string, why string) {
	if len(ids) > 0 {
		c.notes = append(c.notes, draft.Note{Heading: draft.Review, Subject: strings.Join(ids, ", "), Why: why})
	}
}

// settle drops the objects that conflict with others, and marks their definitions.
func (c *converter) settle() (err error) {
	c.config.Ports = lists.Map(c.order, func(p *draft.Port) config.Port { return p.Port })
	c.config, err = draft.Settle(c.config, func(kind config.Kind, name, why string) {
		if kind != config.KindDevice {
			c.definitions[name].omit(why)
			c.addressing[name].omit(fmt.Sprintf("its port %s is not carried over", name))
			return
		}
		for _, key := range deviceKeys {
			c.definitions[name].get(key).omit(why)
		}
	})
	return err
}

// whyUnread says why a key that the converter does not read is not carried over.
func whyUnread(key string) string {
	switch key {
	case "auth":
		return "holdfast has no 802.1X supplicant"
	case "routing-policy":
		return "holdfast has no key for policy routing; it routes each port's addresses through that port"
	case "macaddress":
		return "holdfast does not change an interface's MAC"
	case "openvswitch":
		return "holdfast sets up its own bridges in Open vSwitch, for networks with backend: ovs"
	}
	return "holdfast has no such setting"
}
