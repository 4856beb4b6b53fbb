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

func TestAFlushTakesOnlyTheConnectionsOfItsAddress(t *testing.T) {
	const own, other, far = "10.1.0.2", "10.1.0.3", "192.0.2.1"
	// The index of each is its mark.
	entries := []struct {
		client, dialled, server string
		zone                    uint16
		stays                   bool
	}{
		{own, far, far, 0, false},
		{far, "192.0.2.10", own, 0, false},
		{other, far, far, 0, true},
		{far, own, other, 0, true},
		{own, far, far, 7, true},
	}
	err := kernel.InScratchNamespace(func() error {
		var all, staying, left []uint32
		for i, e := range entries {
			tuple := func(from, to string) netlink.IPTuple {
				return netlink.IPTuple{SrcIP: net.ParseIP(from).To4(), DstIP: net.ParseIP(to).To4(), SrcPort: uint16(i + 1), DstPort: uint16(i + 1), Protocol: unix.IPPROTO_UDP}
			}
			if err := addConnection(tuple(e.client, e.dialled), tuple(e.server, e.client), e.zone, uint32(i)); err != nil {
				return err
			}
			if all = append(all, uint32(i)); e.stays {
				staying = append(staying, uint32(i))
			}
		}
		if err := kernel.FlushConnectionsOf(netip.MustParseAddr(own)); errors.Is(err, unix.EINVAL) {
			staying = all // An older kernel must refuse, and delete nothing.
		} else if err != nil {
			return err
		}
		err := kernel.WalkConnections(unix.AF_INET, func(c kernel.Connection) { left = append(left, c.Mark) })
		if slices.Sort(left); !slices.Equal(left, staying) {
			return errors.Join(err, fmt.Errorf("entries %v are left, not %v", left, staying))
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

// addConnection makes its own request, as the library's leaves out the zone.
func addConnection(original, reply netlink.IPTuple, zone uint16, mark uint32) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK|unix.NLM_F_CREATE)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET})
	for kind, t := range map[int]netlink.IPTuple{nl.CTA_TUPLE_ORIG: original, nl.CTA_TUPLE_REPLY: reply} {
		request.AddData(kernel.Nested(unix.NLA_F_NESTED|kind,
			kernel.Nested(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, kernel.Bytes(nl.CTA_IP_V4_SRC, t.SrcIP...), kernel.Bytes(nl.CTA_IP_V4_DST, t.DstIP...)),
			kernel.Nested(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, kernel.Bytes(nl.CTA_PROTO_NUM, t.Protocol),
				kernel.Uint16(nl.CTA_PROTO_SRC_PORT, t.SrcPort), kernel.Uint16(nl.CTA_PROTO_DST_PORT, t.DstPort))))
	}
	request.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(zone)))
	request.AddData(nl.NewRtAttr(nl.CTA_MARK, nl.BEUint32Attr(mark)))
	request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(3600)))
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err
}
