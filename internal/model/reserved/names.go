// Package reserved lists the names and numbers that holdfast takes from spaces which it shares with
// other programs: link names and groups, routing protocols, tables, rule priorities, route metrics,
// conntrack zones and marks. No two ranges in one space overlap.
//
// These values stay in the kernel while holdfast is upgraded or rolled back, and each release recognises its own objects by
// them. So a value never changes; new ones may be added.
package reserved

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	// OVSBridge is holdfast's bridge in Open vSwitch.
	OVSBridge = "hfovs"
	// OVSTunnel is the port of that bridge that carries all VXLAN tunnels.
	OVSTunnel = "hfovs-vxlan"
	// NewTap is the pattern by which the kernel names a tap, until the tap has its group and its final name.
	NewTap = "hfnew%d"
)

// Bridge names the bridge of the network with this number.
func Bridge(network int) string { return "hf" + strconv.Itoa(network) }

// AppLinkPrefix and a number make the name of an app's link.
const AppLinkPrefix = "hfv"

// AppLink names the node's end of the app interface with this number.
func AppLink(number int) string { return AppLinkPrefix + strconv.Itoa(number) }

// HandoverLink names the container's end of the app interface with this number, while that end waits in the node's namespace for a
// container runtime to take it.
func HandoverLink(number int) string { return "hfp" + strconv.Itoa(number) }

// LinkNumber returns the number in a name from [Bridge] or [AppLink], or else zero.
func LinkNumber(name string) int {
	number, _ := strconv.Atoi(strings.TrimLeft(name, "hfv"))
	return number
}

// Uplink names the veth pair that leads out of a network's switch: the end in that switch, and the
// end in the bridge of the network's ports or gateway.
func Uplink(network int) (switchEnd, bridgeEnd string) {
	return "hfu" + strconv.Itoa(network), "hfw" + strconv.Itoa(network)
}

// VXLAN names the VXLAN link of an overlay network.
func VXLAN(network int) string { return "hfx" + strconv.Itoa(network) }

// PortBridge names the bridge that holds a switch network's ports, by a 40-bit hash of the network's ID.
func PortBridge(hash uint64) string { return fmt.Sprintf("hfs%010x", hash) }

// PortVLAN names a switch network's VLAN interface on a port, by a 40-bit hash of the port and the VLAN ID.
func PortVLAN(hash uint64) string { return fmt.Sprintf("hft%010x", hash) }

// ContainerLink names the node's end of a veth pair that the CNI plugin adds to another program's bridge.
func ContainerLink(nonce string) string { return fmt.Sprintf("hfc%.12s", strings.ToLower(nonce)) }

var linkNames = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^hf(([puvwx]|new)?\d+|[st][0-9a-f]{10}|c[0-9a-z]{12}|ovs|ovs-vxlan)$`)
})

// IsLinkName reports whether holdfast may give this name to a link of its own, so that no port can have it.
func IsLinkName(name string) bool {
	return strings.HasPrefix(name, "hf") && linkNames().MatchString(name)
}

// AppFirewall names zedrouter's nftables tables. Another service with a firewall needs a name of its own.
const AppFirewall = "holdfast"

// A link's group says which part of holdfast made it. 0x6866 is "hf" in ASCII.
const (
	// AppGroup has the links that zedrouter makes for networks and apps.
	AppGroup = 0x68660001
	// LeavingGroup briefly has the links of AppGroup that are being deleted, so that one request can delete them all. It differs
	// from AppGroup in one bit, so that one masked comparison matches both.
	LeavingGroup = AppGroup | 2
	// PortGroup has the bonds, VLAN interfaces and bridges that nim makes.
	PortGroup = 0x68660010
	// ContainerGroup has the veths that the CNI plugin makes for other programs' bridges.
	ContainerGroup = 0x68660020
	// HandoverGroup has the links that [HandoverLink] names. Each is deleted with its other end, which is in AppGroup.
	HandoverGroup = 0x68660040
)

// The cookies of holdfast's OpenFlow flows have FlowCookie in the bits of FlowCookieMask.
const (
	FlowCookie     = 0x6866 << 48
	FlowCookieMask = 0xffff << 48
)

// NamespacePath returns where the namespace of an app is pinned. No ID can lead outside dir.
func NamespacePath(dir, id string) string {
	name := url.PathEscape(id)
	if name == "." || name == ".." || len(name) > 200 {
		name = fmt.Sprintf("%%%%%x", sha256.Sum256([]byte(id)))
	}
	return filepath.Join(dir, name)
}

// Hash derives names and marks that stay in the kernel across upgrades, so it must never change.
func Hash[T string | []byte](text T) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
