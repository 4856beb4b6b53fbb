package kernel

import (
	"cmp"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Neighbour is an entry of the ARP table, of IPv6's, or of the forwarding database of a bridge or tunnel.
type Neighbour struct {
	// Link is an index. State has NUD bits, and Flags NTF bits.
	Link, State, Flags int
	// IP is the neighbour's address or, in a tunnel's forwarding database, the address of the remote endpoint.
	IP  netip.Addr
	MAC config.MAC
}

// Static reports whether the entry was configured, and not learnt.
func (n Neighbour) Static() bool { return n.State&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0 }

func parseNeighbour(message []byte) Neighbour {
	const linkAt, stateAt, flagsAt = 4, 8, 10 // In struct ndmsg.
	n := Neighbour{Link: nativeInt32(message[linkAt:]), State: int(nativeUint16(message[stateAt:])), Flags: int(message[flagsAt])}
	for kind, payload := range Attributes(message[unix.SizeofNdMsg:]) {
		switch kind {
		case unix.NDA_DST:
			n.IP = addressIn(payload)
		case unix.NDA_LLADDR:
			n.MAC = macOf(payload)
		}
	}
	return n
}

// FindNeighbours lists the IP neighbours for which keep returns true, on the link with this index, or on all links if index is zero.
func (c *Conn) FindNeighbours(index int, keep func(Neighbour) bool) ([]Neighbour, error) {
	parts := []nl.NetlinkRequestData{&netlink.Ndmsg{}}
	if index != 0 {
		parts = append(parts, Uint32(unix.NDA_IFINDEX, index))
	}
	return c.findEntries(index, keep, parts...)
}

// NeighbourKey names the entry for an address on the link with an index.
type NeighbourKey struct {
	Link int
	IP   netip.Addr
}

// Neighbour reads one entry. If the kernel has no such entry, the result's State is zero.
func (c *Conn) Neighbour(key NeighbourKey) (Neighbour, error) {
	return readNeighbour(c.request(unix.RTM_GETNEIGH, 0), key)
}

func readNeighbour(request *nl.NetlinkRequest, key NeighbourKey) (Neighbour, error) {
	request.AddData(&netlink.Ndmsg{Family: uint8(FamilyOf(key.IP)), Index: uint32(key.Link)})
	request.AddData(Bytes(unix.NDA_DST, key.IP.AsSlice()...))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	if len(messages) == 0 {
		return Neighbour{}, IgnoreAbsent(err)
	}
	return parseNeighbour(messages[0]), err
}

// BridgePortOf returns the index of the port on which a bridge without VLAN filtering has learnt a MAC.
func (c *Conn) BridgePortOf(bridge int, mac config.MAC) (int, error) {
	messages, err := c.request(unix.RTM_GETNEIGH, 0, &netlink.Ndmsg{Family: unix.AF_BRIDGE}, Uint32(unix.NDA_MASTER, bridge), Bytes(unix.NDA_LLADDR, mac[:]...)).
		Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	if len(messages) == 0 {
		return 0, cmp.Or(err, error(unix.ENOENT))
	}
	return parseNeighbour(messages[0]).Link, nil
}

// FindForwardingEntries lists a tunnel's FDB entries for which keep returns true, from its own table and from its bridge's.
func (c *Conn) FindForwardingEntries(index int, keep func(Neighbour) bool) ([]Neighbour, error) {
	return c.findEntries(index, keep, &netlink.Ndmsg{Family: unix.AF_BRIDGE, Index: uint32(index)})
}

func (c *Conn) findEntries(index int, keep func(Neighbour) bool, parts ...nl.NetlinkRequestData) ([]Neighbour, error) {
	return Dump(func() (found []Neighbour, err error) {
		err = c.dump(unix.RTM_GETNEIGH, func(message []byte) {
			if n := parseNeighbour(message); (index == 0 || n.Link == index) && keep(n) {
				found = append(found, n)
			}
		}, parts...)
		return found, IgnoreAbsent(err)
	})
}

// lookUpNeighbour reads the neighbour entry of an address on a link. If the kernel has no such entry, the result's State is zero.
func lookUpNeighbour(link string, address netip.Addr) (entry Neighbour, usesMACs bool) {
	found, err := netlink.LinkByName(link)
	if err != nil {
		return entry, true
	}
	entry, _ = readNeighbour(nl.NewNetlinkRequest(unix.RTM_GETNEIGH, 0), NeighbourKey{found.Attrs().Index, address})
	return entry, len(found.Attrs().HardwareAddr) > 0
}

// NeighbourAnswers reports whether the kernel has the MAC of an address that it has sent to.
func NeighbourAnswers(link string, address netip.Addr) bool {
	entry, usesMACs := lookUpNeighbour(link, address)
	return !usesMACs || entry.State != unix.NUD_NONE && entry.State&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) == 0
}

// NeighbourIsStatic reports whether the kernel sends to an address without asking for its MAC.
func NeighbourIsStatic(link string, address netip.Addr) bool {
	entry, _ := lookUpNeighbour(link, address)
	return entry.Static()
}
