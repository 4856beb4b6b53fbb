package kernel

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// VXLANKind is the kernel's name for the kind of a VXLAN link.
const VXLANKind = "vxlan"

// VXLAN has the settings of a VXLAN link that holdfast reads and sets.
type VXLAN struct {
	VNI      uint32
	Local    netip.Addr
	Port     uint16
	Learning bool
}

func parseVXLAN(data []byte) VXLAN {
	v := VXLAN{VNI: uint32(numberOf(Attribute(data, unix.IFLA_VXLAN_ID))), Learning: numberOf(Attribute(data, unix.IFLA_VXLAN_LEARNING)) != 0}
	v.Local, _ = netip.AddrFromSlice(Attribute(data, unix.IFLA_VXLAN_LOCAL))
	if port := Attribute(data, unix.IFLA_VXLAN_PORT); len(port) == 2 {
		v.Port = binary.BigEndian.Uint16(port)
	}
	return v
}

// Attr returns the attribute that requests a VXLAN link with these settings.
func (v VXLAN) Attr() Attr {
	return KindAttr(VXLANKind, Uint32(unix.IFLA_VXLAN_ID, v.VNI), Bytes(unix.IFLA_VXLAN_LOCAL, v.Local.AsSlice()...),
		Bytes(unix.IFLA_VXLAN_PORT, binary.BigEndian.AppendUint16(nil, v.Port)...), Flag(unix.IFLA_VXLAN_LEARNING, v.Learning))
}
