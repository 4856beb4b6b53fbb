package hostfirewall

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
)

var (
	familyNames = map[byte]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_BRIDGE: "bridge"}
	hookPackets = map[Hook]string{Input: "incoming", Forward: "forwarded", Output: "outgoing"}
)

// eachBridge stands for the name of a bridge in a command that is repeated for each bridge.
const eachBridge = "<bridge>"

// blocker is a base chain with what it drops.
type blocker struct {
	baseChain
	traffic []string
	// atApps is true if the chain drops packets on a network's own bridge.
	atApps bool
	// portBridges lists the bridges of switch networks' ports on which the chain drops packets.
	portBridges []string
	// entered has the chains that the packets may pass, which show who manages the table.
	entered map[string]bool
}

func (b *blocker) add(p Packet) {
	if !slices.Contains(b.traffic, p.Traffic) {
		b.traffic = append(b.traffic, p.Traffic)
	}
	if p.In.Group == reserved.AppGroup || p.Out.Group == reserved.AppGroup {
		b.atApps = true
	} else if !slices.Contains(b.portBridges, p.In.Name) {
		b.portBridges = append(b.portBridges, p.In.Name)
	}
}

func (b *blocker) warning() string {
	traffic, last := b.traffic[0], len(b.traffic)-1
	if last > 0 {
		traffic = strings.Join(b.traffic[:last], ", ") + " and " + b.traffic[last]
	}
	text := fmt.Sprintf("another firewall drops %s packets in chain %q of table %s %q%s, which cuts apps off from %s",
		hookPackets[b.hook], b.name, familyNames[b.family], b.table, choose(b.legacy, " (legacy iptables)", ""), traffic)
	// Another program has chosen the names, and root will paste the command.
	if strings.Trim(strings.ToLower(b.table+b.name+strings.Join(b.portBridges, "")), "abcdefghijklmnopqrstuvwxyz0123456789_.-") != "" {
		return text
	}
	return text + "; to let them pass, run: " + strings.Join(b.cure(), " && ")
}

// cure returns the commands that make the chain accept apps' traffic, which our own firewall still checks. No command uses the pattern hf+,
// as that also matches the bridge that has a shared port's addresses, and would open the node to the LAN. No command uses hfs+, as
// that also matches the packets which are routed from one LAN to another.
func (b *blocker) cure() []string {
	isIP := b.family == unix.NFPROTO_IPV4 || b.family == unix.NFPROTO_IPV6
	switch {
	case b.table == "firewalld":
		const add = "firewall-cmd --permanent "
		return append(b.commands(add+"--zone=trusted $(seq -f --add-interface=hf%g+ 9)", "", add+"--add-interface="+eachBridge), "firewall-cmd --reload")
	case !isIP || b.name != legacyChainNames[b.hook] || !slices.Contains([]string{"filter", "mangle", "raw", "security"}, b.table):
		insert := fmt.Sprintf("nft insert rule %s %s %s ", familyNames[b.family], b.table, b.name)
		return b.commands(fmt.Sprintf("%siifgroup %#x accept", insert, reserved.AppGroup), fmt.Sprintf("%soifgroup %#x accept", insert, reserved.AppGroup),
			insert+"iifname "+eachBridge+" oifname "+eachBridge+" accept")
	}
	ipv6, chain := b.family == unix.NFPROTO_IPV6, b.name
	if b.entered["DOCKER-USER"] {
		chain = "DOCKER-USER"
	} else if b.entered[choose(ipv6, "ufw6", "ufw")+"-user-"+strings.ToLower(b.name)] {
		allow := "for n in $(seq 9); do ufw " + choose(b.hook == Forward, "route ", "") + "allow %s on hf$n+; done"
		return b.commands(fmt.Sprintf(allow, "in"), fmt.Sprintf(allow, "out"), "ufw route allow in on "+eachBridge+" out on "+eachBridge)
	}
	insert := choose(ipv6, "ip6tables", "iptables") + choose(b.legacy, "-legacy", "") + choose(b.table == "filter", "", " -t "+b.table) + " -I " + chain
	byGroup := fmt.Sprintf("%s -m devgroup --%%s-group %#x -j ACCEPT", insert, reserved.AppGroup)
	return b.commands(fmt.Sprintf(byGroup, "src"), fmt.Sprintf(byGroup, "dst"), insert+" -i "+eachBridge+" -o "+eachBridge+" -j ACCEPT")
}

// commands selects the commands that the chain needs. If toApps is empty, fromApps covers both directions.
func (b *blocker) commands(fromApps, toApps, withinPortBridge string) (needed []string) {
	if b.atApps && (b.hook != Output || toApps == "") {
		needed = append(needed, fromApps)
	}
	if b.atApps && b.hook != Input && toApps != "" {
		needed = append(needed, toApps)
	}
	for _, bridge := range b.portBridges {
		needed = append(needed, strings.ReplaceAll(withinPortBridge, eachBridge, bridge))
	}
	return needed
}
