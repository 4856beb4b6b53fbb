package capture

import "encoding/binary"

// snapLength is the most bytes of a frame that are captured. It is tcpdump's default, and the most that libpcap reads.
const snapLength = 256 << 10

// appendFileHeader appends the header of a pcap file with timestamps in microseconds.
func appendFileHeader(out []byte, bareIP bool) []byte {
	const magic, majorVersion, minorVersion, ethernet, rawIP = 0xa1b2c3d4, 2, 4, 1, 101
	linkType := uint32(ethernet)
	if bareIP {
		linkType = rawIP
	}
	return appendWords(out, magic, minorVersion<<16|majorVersion, 0, 0, snapLength, linkType)
}

// appendRecord appends a frame, with its VLAN tag back in place.
func appendRecord(out []byte, f frame) []byte {
	var tag []byte
	if f.tag != [tagSize]byte{} {
		tag = f.tag[:]
	}
	size, macs := len(f.data)+len(tag), min(macsSize, len(f.data))
	out = appendWords(out, uint32(f.time.Unix()), uint32(f.time.Nanosecond()/1000), uint32(size), uint32(size+f.cut))
	return append(append(append(out, f.data[:macs]...), tag...), f.data[macs:]...)
}

func appendWords(out []byte, words ...uint32) []byte {
	for _, word := range words {
		out = binary.LittleEndian.AppendUint32(out, word)
	}
	return out
}
