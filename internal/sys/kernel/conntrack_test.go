package kernel_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func TestAFlushTakesOnlyTheConnectionsOfItsFilter(t *testing.T) {
	const own, other, node, far = "10.1.0.2", "10.1.0.3", "192.0.2.10", "192.0.2.1"
	// The index of each is its mark.
	entries := []struct {
		client, dialled, server string
		protocol                uint8
		port, zone              uint16
	}{
		0: {own, far, far, unix.IPPROTO_UDP, 53, 0},
		1: {far, node, own, unix.IPPROTO_UDP, 53, 0},
		2: {other, far, far, unix.IPPROTO_UDP, 53, 0},
		3: {far, own, other, unix.IPPROTO_UDP, 53, 0},
		4: {own, node, own, unix.IPPROTO_UDP, 53, 7},
		5: {far, node, node, unix.IPPROTO_UDP, 53, 0},
		6: {far, node, own, unix.IPPROTO_UDP, 54, 0},
		7: {far, node, own, unix.IPPROTO_TCP, 53, 0},
	}
	app, published := netip.MustParseAddr(own), netip.MustParseAddrPort(node+":53")
	for filter, taken := range map[kernel.ConnectionFilter][]uint32{
		{Client: app}: {0},
		{Server: app}: {1, 6, 7},
		{Protocol: unix.IPPROTO_UDP, Destination: published}:                              {1, 5},
		{Protocol: unix.IPPROTO_UDP, Destination: published, Server: app}:                 {1},
		{Protocol: unix.IPPROTO_UDP, Destination: published, Server: app, ServerPort: 53}: {1},
		{Protocol: unix.IPPROTO_UDP, Destination: published, Server: app, ServerPort: 54}: nil,
	} {
		err := kernel.InScratchNamespace(func() error {
			var gone []uint32
			for i, e := range entries {
				tuple := func(from, to string, fromPort, toPort uint16) netlink.IPTuple {
					return netlink.IPTuple{SrcIP: net.ParseIP(from).To4(), DstIP: net.ParseIP(to).To4(), SrcPort: fromPort, DstPort: toPort, Protocol: e.protocol}
				}
				source := uint16(i + 1)
				if err := addConnection(tuple(e.client, e.dialled, source, e.port), tuple(e.server, e.client, e.port, source), e.zone, uint32(i)); err != nil {
					return err
				}
				gone = append(gone, uint32(i))
			}
			if err := kernel.FlushConnections(filter); errors.Is(err, unix.EINVAL) && !hasFilteredFlush() {
				taken = nil // An older kernel must refuse, and delete nothing.
			} else if err != nil {
				return err
			}
			err := kernel.WalkConnections(unix.AF_INET, func(c kernel.Connection) {
				gone = slices.DeleteFunc(gone, func(mark uint32) bool { return mark == c.Mark })
			})
			if !slices.Equal(gone, taken) {
				return errors.Join(err, fmt.Errorf("entries %v have gone, not %v", gone, taken))
			}
			return err
		})
		if err != nil {
			t.Errorf("flush%s: %v", filter, err)
		}
	}
}

// hasFilteredFlush reports whether the kernel is at least Linux 6.12.
func hasFilteredFlush() bool {
	var major, minor int
	_, _ = fmt.Sscanf(kernel.ReadSysctl("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 12
}

// addConnection makes its own request, as the library's leaves out the zone.
func addConnection(original, reply netlink.IPTuple, zone uint16, mark uint32) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK|unix.NLM_F_CREATE)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET})
	for kind, t := range map[int]netlink.IPTuple{nl.CTA_TUPLE_ORIG: original, nl.CTA_TUPLE_REPLY: reply} {
		request.AddData(kernel.Nested(unix.NLA_F_NESTED|kind,
			kernel.Nested(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, kernel.Bytes(nl.CTA_IP_V4_SRC, t.SrcIP...), kernel.Bytes(nl.CTA_IP_V4_DST, t.DstIP...)),
			kernel.Nested(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, kernel.Bytes(nl.CTA_PROTO_NUM, t.Protocol),
				nl.NewRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(t.SrcPort)), nl.NewRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(t.DstPort)))))
	}
	request.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(zone)))
	request.AddData(nl.NewRtAttr(nl.CTA_MARK, nl.BEUint32Attr(mark)))
	request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(3600)))
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err
}
