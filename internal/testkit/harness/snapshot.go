package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

// Snapshot returns the state of the node and its apps' namespaces as ip, nft and the tools of OVS show it, in sorted
// lines, one for each object. It leaves out what may differ between two boots: indexes, timers, counters, learnt
// addresses, link-local addresses, and the MACs of the node's ends of veth pairs.
func Snapshot(l *lab.Lab) (string, error) {
	lines, err := network(l.Node, "node")
	rules, rulesErr := ruleset(l.Node)
	switched, switchErr := openVSwitch(l)
	lines, err = slices.Concat(lines, rules, switched), errors.Join(err, rulesErr, switchErr)
	pins, _ := os.ReadDir(l.Dirs.Namespaces())
	for _, pin := range pins {
		inside, insideErr := network(lab.Place(filepath.Join(l.Dirs.Namespaces(), pin.Name())), "app "+pin.Name())
		lines, err = append(lines, inside...), errors.Join(err, insideErr)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n") + "\n", err
}

// Difference lists the lines that only one of two snapshots has.
func Difference(a, b string) string {
	var only strings.Builder
	for sign, pair := range map[string][2]string{"- ": {a, b}, "+ ": {b, a}} {
		other := slices.Collect(strings.Lines(pair[1]))
		for line := range strings.Lines(pair[0]) {
			if !slices.Contains(other, line) {
				only.WriteString(sign + line)
			}
		}
	}
	return only.String()
}

func output(place lab.Place, stdin, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := exec.Command(program, args...)
	command.Stdin = strings.NewReader(stdin)
	if err := Execute(place, command, &stdout, &stderr); err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, stderr.String())
	}
	return stdout.String(), nil
}

var (
	volatileKey = regexp.MustCompile(`^(ifindex|link|link_index|link_netnsid|operstate|qdisc|id|no|root_id|bridge_id|designated_\w+|\w+_timer|\w+_life_time|fdb_n_learned|[tg]so_\w+|gro_\w+|expires|ageing_time|tentative|topology_change\w*|root_port|root_path_cost|config_pending|ad_info|ad_\w+_port_state\w*|ad_aggregator_id|link_failure_count|mii_status)$`)
	linkLocal   = regexp.MustCompile(`^"(fe80:|ff00:)`)
	randomMAC   = regexp.MustCompile(`^"hf[uvwx]`)
	// ofOVS matches the links that OVS creates and deletes asynchronously.
	ofOVS = regexp.MustCompile(`"(ifname|dev)":"(hfovs|ovs-|vxlan_sys)`)
	// carrierFlag matches the carrier flags, which are left out: the carrier of a bridge without ports depends on the bridge's history.
	carrierFlag = regexp.MustCompile(`"(NO-CARRIER|LOWER_UP|linkdown)",?`)
)

// filledByTraffic matches the sets whose elements do not follow from the config.
var filledByTraffic = regexp.MustCompile(`^set (host|seen|counts|recent)_`)

var (
	tunnelName = regexp.MustCompile(`"ifname":"(hfx\d+)"`)
	fedEntry   = regexp.MustCompile(`.*(self permanent|static)`)
	learntFlow = regexp.MustCompile(`^ *cookie=0x6866[89a-f]`)
	linkIndex  = regexp.MustCompile(`holdfast-ifindex=\S*`)
)

func openVSwitch(l *lab.Lab) (lines []string, err error) {
	if !l.OVS.Used() {
		return nil, nil
	}
	text, err := output(l.Node, "", "ovs-vsctl", "--db=unix:"+l.OVS.Dir+"/db.sock", "--format=csv", "--data=bare", "--no-headings",
		"--", "--columns=name,fail_mode,datapath_type,protocols,external_ids,other_config", "list", "Bridge",
		"--", "--columns=name,type,ofport,error,options,external_ids", "list", "Interface")
	if strings.Contains(text, "hfovs,") && err == nil {
		var flows string
		flows, err = output(l.Node, "", "ovs-ofctl", "--no-stats", "--no-names", "dump-flows", "unix:"+l.OVS.Dir+"/hfovs.mgmt")
		text += flows
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !learntFlow.MatchString(line) {
			lines = append(lines, "OVS: "+linkIndex.ReplaceAllString(line, ""))
		}
	}
	return lines, err
}

// object is a JSON object whose values are left as they are, unless they are objects too.
type object map[string]json.RawMessage

func (o object) steady() object {
	for key, value := range o {
		var inner object
		var list []object
		switch {
		case volatileKey.MatchString(key):
			delete(o, key)
		case json.Unmarshal(value, &inner) == nil:
			o[key], _ = json.Marshal(inner.steady())
		case json.Unmarshal(value, &list) == nil:
			var items []string
			for _, item := range list {
				if data, _ := json.Marshal(item.steady()); !linkLocal.Match(item["local"]) {
					items = append(items, string(data))
				}
			}
			slices.Sort(items)
			o[key] = json.RawMessage("[" + strings.Join(items, ",") + "]")
		}
	}
	return o
}

func network(place lab.Place, name string) (lines []string, err error) {
	text, err := output(place, "address\nroute show table all\nrule\nneighbour show nud permanent\n", "ip", "-json", "-details", "-batch", "-")
	rules6, rulesErr := output(place, "", "ip", "-6", "-json", "-details", "rule")
	err = errors.Join(err, rulesErr)
	if strings.Contains(text, `"vlan_filtering":1`) && err == nil {
		var vlans string
		vlans, err = output(place, "", "bridge", "-json", "-compressvlans", "vlan")
		text += vlans
	}
	for _, name := range tunnelName.FindAllStringSubmatch(text, -1) {
		entries, entriesErr := output(place, "", "bridge", "fdb", "show", "dev", name[1])
		lines, err = append(lines, fedEntry.FindAllString(entries, -1)...), errors.Join(err, entriesErr)
	}
	for lists := json.NewDecoder(strings.NewReader(text + rules6)); err == nil && lists.More(); {
		var list []object
		err = lists.Decode(&list)
		for _, o := range list {
			if randomMAC.Match(o["ifname"]) {
				delete(o, "address")
			}
			line, _ := json.Marshal(o.steady())
			if bytes.Contains(line, []byte(`"info_kind":"tun"`)) {
				// The kernel is slow to notice that a tap has no VM, so always show the tap's bridge port as disabled.
				line = bytes.Replace(line, []byte(`"state":"forwarding"`), []byte(`"state":"disabled"`), 1)
			}
			if !linkLocal.Match(o["dst"]) && !ofOVS.Match(line) && (o["vlans"] == nil || bytes.Contains(line, []byte("vlanEnd")) || !bytes.Contains(line, []byte(`"vlan":1}`))) {
				lines = append(lines, name+": "+strings.ReplaceAll(carrierFlag.ReplaceAllString(string(line), ""), ",]", "]"))
			}
		}
	}
	return lines, err
}

var elementList = regexp.MustCompile(`(?s)elements = \{ (.*?) \}`)

func ruleset(place lab.Place) (lines []string, err error) {
	text, err := output(place, "", "nft", "--stateless", "list", "ruleset")
	text = elementList.ReplaceAllStringFunc(text, func(list string) string {
		return "element " + strings.ReplaceAll(strings.Join(strings.Fields(elementList.FindStringSubmatch(list)[1]), " "), ", ", "\nelement ")
	})
	var table, block string
	position := 0
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "table "):
			table = line
			lines = append(lines, table)
		case strings.HasSuffix(line, "{"):
			block, position = line, 0
			lines = append(lines, table+" "+block)
		case line == "" || line == "}" || strings.HasPrefix(line, "element ") && filledByTraffic.MatchString(block):
		case strings.HasPrefix(line, "element "):
			lines = append(lines, table+" "+block+" "+line)
		default:
			position++
			lines = append(lines, fmt.Sprintf("%s %s %03d %s", table, block, position, line))
		}
	}
	return lines, err
}
