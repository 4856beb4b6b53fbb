package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

// stateDump is the text of a golden snapshot. Unlike [harness.Snapshot] it is meant to be read, and it
// names the attributes of links that it shows, so that a newer kernel adds none.
type stateDump struct {
	text strings.Builder
	err  error
}

// dumpNode describes the node and its apps. Sysctls appear where they differ from those of a new namespace.
func dumpNode(l *lab.Lab, defaults map[string]string) (string, error) {
	var d stateDump
	d.namespace("node", l.Node, defaults)
	d.section("node: bridge fdb", sortedLines(strings.Join(tunnelEntry.FindAllString(d.run(l.Node, "bridge", "fdb"), -1), "\n")))
	d.section("node: nft list ruleset", sortedRuleset(d.run(l.Node, "nft", "--stateless", "list", "ruleset")))
	if l.OVS.Used() {
		d.openVSwitch(l)
	}
	for _, app := range l.Status().Apps {
		if app.Netns != "" {
			d.namespace("app "+app.Name, lab.Place(app.Netns), defaults)
		}
	}
	return d.text.String(), d.err
}

func (d *stateDump) run(place lab.Place, program string, args ...string) string {
	var stdout, stderr bytes.Buffer
	if err := harness.Execute(place, exec.Command(program, args...), &stdout, &stderr); err != nil {
		d.err = errors.Join(d.err, fmt.Errorf("%s %v: %w: %s", program, args, err, stderr.String()))
	}
	return stdout.String()
}

func (d *stateDump) section(title string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(&d.text, "-- %s --\n%s\n", title, strings.Join(lines, "\n"))
	}
}

// tidyLines returns the lines that are not empty, with single spaces between words.
func tidyLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

func sortedLines(text string) []string { return slices.Sorted(slices.Values(tidyLines(text))) }

var (
	tunnelEntry = regexp.MustCompile(`.* dev hfx\d+ .*(self permanent|static)`)
	// The kernel adds these routes in its own time, once a link has a carrier, and some come from random MACs.
	automaticRoute = regexp.MustCompile(`(?m)^(\w+ )?(fe80:|ff00:).* proto kernel .*|^anycast .*| linkdown| expires \d+sec`)
	// Open vSwitch makes these links for itself.
	linkOfOVS = regexp.MustCompile(`^(hfovs|ovs-|vxlan_sys)`)
	// The kernel chooses the MACs of the node's ends of veth pairs, of taps and of tunnels.
	linkWithRandomMAC = regexp.MustCompile(`^hf[uvwx]`)
)

func (d *stateDump) namespace(name string, place lab.Place, defaults map[string]string) {
	links := d.links(place)
	var described []string
	for _, link := range links {
		described = append(described, link.describe()...)
	}
	d.section(name+": links", described)
	d.section(name+": sysctls", d.changedSysctls(place, links, defaults))
	for _, version := range []string{"-4", "-6"} {
		d.section(name+": ip "+version+" rule", tidyLines(d.run(place, "ip", version, "-N", "-details", "rule")))
		routes := automaticRoute.ReplaceAllString(d.run(place, "ip", version, "-oneline", "route", "show", "table", "all"), "")
		d.section(name+": ip "+version+" route show table all", sortedLines(routes))
	}
	d.section(name+": ip neighbour", sortedLines(d.run(place, "ip", "neighbour", "show", "nud", "permanent")))
}

// dumpedLink is a link in the JSON of "ip -details address".
type dumpedLink struct {
	Name                   string `json:"ifname"`
	Alias                  string `json:"ifalias"`
	Address, Master, Group string
	MTU                    int
	Flags                  []string
	Info                   struct {
		Kind     string                     `json:"info_kind"`
		Data     map[string]json.RawMessage `json:"info_data"`
		PortData map[string]json.RawMessage `json:"info_slave_data"`
	} `json:"linkinfo"`
	Addresses []struct {
		Local, Broadcast, Scope       string
		PrefixLen, Metric             int
		NoDAD, NoPrefixRoute, Dynamic bool
	} `json:"addr_info"`
}

func (d *stateDump) links(place lab.Place) (links []dumpedLink) {
	d.err = errors.Join(d.err, json.Unmarshal([]byte(d.run(place, "ip", "-json", "-details", "address")), &links))
	slices.SortFunc(links, func(a, b dumpedLink) int { return cmp.Compare(a.Name, b.Name) })
	// Modules such as sit put a link without an Ethernet address in every namespace.
	return slices.DeleteFunc(links, func(link dumpedLink) bool {
		return linkOfOVS.MatchString(link.Name) || !slices.Contains([]string{"", "veth", "bridge", "tun", "vxlan", "dummy"}, link.Info.Kind)
	})
}

var (
	attributesOfKind = map[string]string{
		"bridge": "stp_state forward_delay hello_time max_age priority vlan_filtering group_fwd_mask mcast_snooping nf_call_iptables nf_call_ip6tables",
		"vxlan":  "id local link port learning proxy ttl df udp_csum",
		"tun":    "type pi vnet_hdr multi_queue persist",
	}
	attributesOfBridgePort = "hairpin guard root_block learning flood mcast_flood bcast_flood neigh_suppress isolated group_fwd_mask"
)

func (link dumpedLink) describe() []string {
	flags := slices.DeleteFunc(link.Flags, func(flag string) bool { return flag == "NO-CARRIER" || flag == "LOWER_UP" || flag == "M-DOWN" })
	if linkWithRandomMAC.MatchString(link.Name) {
		link.Address = "random"
	}
	lines := []string{fmt.Sprintf("%s: %s <%s> mtu %d mac %s master %s group %s alias %q",
		link.Name, cmp.Or(link.Info.Kind, "device"), strings.Join(flags, ","), link.MTU, link.Address, cmp.Or(link.Master, "none"), link.Group, link.Alias)}
	attributes := func(title, keys string, values map[string]json.RawMessage) {
		line := title
		for key := range strings.FieldsSeq(keys) {
			if value, has := values[key]; has {
				line += " " + key + "=" + strings.Trim(string(value), `"`)
			}
		}
		if line != title {
			lines = append(lines, "\t"+line)
		}
	}
	attributes(link.Info.Kind, attributesOfKind[link.Info.Kind], link.Info.Data)
	attributes("port", attributesOfBridgePort, link.Info.PortData)
	var addresses []string
	for _, a := range link.Addresses {
		// A link-local address that the kernel makes of the MAC follows from the sysctls.
		if a.Scope != "link" || a.NoDAD {
			addresses = append(addresses, fmt.Sprintf("\taddress %s/%d broadcast=%s metric=%d nodad=%t noprefixroute=%t dynamic=%t",
				a.Local, a.PrefixLen, cmp.Or(a.Broadcast, "none"), a.Metric, a.NoDAD, a.NoPrefixRoute, a.Dynamic))
		}
	}
	slices.Sort(addresses)
	return append(lines, addresses...)
}

// readSysctls returns the settings of links and of bridges, by their paths below /proc/sys/net.
func readSysctls(place lab.Place) (map[string]string, error) {
	const root = "/proc/sys/net/"
	values := map[string]string{}
	return values, place.Do(func() error {
		ofLinks, linksErr := filepath.Glob(root + "ipv[46]/conf/*/*")
		ofBridges, bridgesErr := filepath.Glob(root + "bridge/*")
		for _, path := range slices.Concat(ofLinks, ofBridges) {
			// Some, such as stable_secret, cannot be read until they are set.
			if value, err := os.ReadFile(path); err == nil {
				values[strings.TrimPrefix(path, root)] = strings.TrimSpace(string(value))
			}
		}
		return errors.Join(linksErr, bridgesErr)
	})
}

// changedSysctls returns a line for each directory of sysctls, with those that do not have their default.
func (d *stateDump) changedSysctls(place lab.Place, links []dumpedLink, defaults map[string]string) (lines []string) {
	values, err := readSysctls(place)
	d.err = errors.Join(d.err, err)
	changed := map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(values)) {
		dir, key := filepath.Dir(path), filepath.Base(path)
		initial, existed := defaults[path]
		if !existed {
			initial = defaults[filepath.Dir(dir)+"/default/"+key]
		}
		shown := existed || slices.ContainsFunc(links, func(link dumpedLink) bool { return link.Name == filepath.Base(dir) })
		// On a link without IPv6 these have no effect, and depend on whether the link is older than the node's forwarding.
		unused := (key == "forwarding" || key == "accept_ra") && values[dir+"/disable_ipv6"] == "1"
		if shown && !unused && key != "mtu" && values[path] != initial {
			changed[dir] += " " + key + "=" + values[path]
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(changed)) {
		lines = append(lines, dir+":"+changed[dir])
	}
	return lines
}

var (
	nftTable    = regexp.MustCompile(`(?ms)^(table [^\n]*)\n(.*?)^\}`)
	nftObject   = regexp.MustCompile(`(?ms)^\t(\w[^\n]*\{)\n(.*?)^\t\}`)
	nftElements = regexp.MustCompile(`(?s)elements = \{ (.*?) \}`)
	// Traffic fills these sets, and the config does not.
	nftDynamicSet = regexp.MustCompile(`^set (host|seen|counts|recent)_`)
)

// sortedRuleset sorts tables, their chains and sets, and the elements of those. Rules keep their order.
func sortedRuleset(ruleset string) (tables []string) {
	for _, table := range nftTable.FindAllStringSubmatch(ruleset, -1) {
		var objects []string
		for _, object := range nftObject.FindAllStringSubmatch(table[2], -1) {
			lines := tidyLines(nftElements.ReplaceAllString(object[2], ""))
			if elements := nftElements.FindStringSubmatch(object[2]); elements != nil && !nftDynamicSet.MatchString(object[1]) {
				for _, element := range sortedLines(strings.ReplaceAll(elements[1], ",", "\n")) {
					lines = append(lines, "element "+element)
				}
			}
			objects = append(objects, "\t"+strings.Join(append([]string{object[1]}, lines...), "\n\t\t")+"\n\t}")
		}
		slices.Sort(objects)
		ownLines := tidyLines(nftObject.ReplaceAllString(table[2], ""))
		tables = append(tables, strings.Join(slices.Concat([]string{table[1]}, ownLines, objects, []string{"}"}), "\n"))
	}
	slices.Sort(tables)
	return tables
}

var (
	learntFlow  = regexp.MustCompile(`^cookie=0x6866[89a-f]`)
	flowTable   = regexp.MustCompile(`^cookie=\w+, table=(\d+)`)
	recordIndex = regexp.MustCompile(`holdfast-ifindex=\d+`)
)

func (d *stateDump) openVSwitch(l *lab.Lab) {
	records := d.run(l.Node, "ovs-vsctl", "--db=unix:"+l.OVS.Dir+"/db.sock", "--format=csv", "--data=bare", "--no-headings",
		"--", "--columns=name,fail_mode,datapath_type,protocols,external_ids,other_config", "list", "Bridge",
		"--", "--columns=name,tag,external_ids,other_config", "list", "Port",
		"--", "--columns=name,type,ofport,error,options,external_ids", "list", "Interface")
	d.section("node: ovs-vsctl list", sortedLines(recordIndex.ReplaceAllString(records, "holdfast-ifindex=N")))
	flows := tidyLines(d.run(l.Node, "ovs-ofctl", "--no-stats", "--no-names", "dump-flows", "unix:"+l.OVS.Dir+"/hfovs.mgmt"))
	flows = slices.DeleteFunc(flows, learntFlow.MatchString)
	table := func(flow string) (number int) {
		if match := flowTable.FindStringSubmatch(flow); match != nil {
			number, _ = strconv.Atoi(match[1])
		}
		return number
	}
	withoutCookie := func(flow string) string { return flow[strings.Index(flow, " ")+1:] }
	slices.SortFunc(flows, func(a, b string) int {
		return cmp.Or(cmp.Compare(table(a), table(b)), cmp.Compare(withoutCookie(a), withoutCookie(b)))
	})
	d.section("node: ovs-ofctl dump-flows", flows)
}
