package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// lookupsPerBatch keeps the answers to one batch within a socket's default receive buffer.
const lookupsPerBatch = 32

// ConnectionKey names a conntrack entry by its original tuple. In ICMP the source port is the echo ID, and the destination port has the type
// in its high byte and the code in its low byte.
type ConnectionKey struct {
	Protocol uint8
	Original Tuple
	Zone     uint16
}

// ConnectionState is what conntrack knows of a connection's progress.
type ConnectionState struct {
	// ID tells the entry from an earlier one with the same tuple.
	ID uint32
	// Server is the destination after DNAT.
	Server netip.AddrPort
	// The counters are zero unless the sysctl [ConntrackAccounting] was on when the connection began.
	OriginalPackets, OriginalBytes, ReplyPackets, ReplyBytes uint64
	// Closed is true of a TCP connection that has been closed or reset.
	Closed bool
}

// ConnectionFinder looks up single conntrack entries. Unlike a listing, a lookup costs the same whatever else the table has.
type ConnectionFinder struct {
	fd     int
	buffer []byte
}

// OpenConnectionFinder returns a finder with a socket of its own.
func OpenConnectionFinder() (*ConnectionFinder, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open conntrack: %w", err)
	}
	return &ConnectionFinder{fd, make([]byte, 8<<10)}, nil
}

// Close releases the socket.
func (f *ConnectionFinder) Close() { _ = unix.Close(f.fd) }

// Find returns the state of each key's entry, or nil if there is no such entry.
func (f *ConnectionFinder) Find(keys []ConnectionKey) ([]*ConnectionState, error) {
	states := make([]*ConnectionState, len(keys))
	for first := 0; first < len(keys); first += lookupsPerBatch {
		var batch []byte
		for i := first; i < min(first+lookupsPerBatch, len(keys)); i++ {
			request := keys[i].request()
			request.Seq = uint32(i)
			batch = append(batch, request.Serialize()...)
		}
		if err := unix.Sendto(f.fd, batch, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
			return nil, os.NewSyscallError("look up connections", err)
		}
		if err := f.receive(states); err != nil {
			return nil, fmt.Errorf("look up connections (kernel option CONFIG_NF_CT_NETLINK): %w", err)
		}
	}
	return states, nil
}

// receive reads the answers to a batch. The kernel has queued them all within the call that sent the batch.
func (f *ConnectionFinder) receive(states []*ConnectionState) (err error) {
	for {
		size, readErr := unix.Read(f.fd, f.buffer)
		if errors.Is(readErr, unix.ENOBUFS) {
			err = readErr
			continue
		}
		if readErr != nil {
			return err
		}
		answers, _ := syscall.ParseNetlinkMessage(f.buffer[:size])
		for _, answer := range answers {
			switch {
			case len(answer.Data) < nl.SizeofNfgenmsg || int(answer.Header.Seq) >= len(states):
			case answer.Header.Type != unix.NLMSG_ERROR:
				states[answer.Header.Seq] = parseConnectionState(answer.Data[nl.SizeofNfgenmsg:])
			default:
				if code := syscall.Errno(-int32(binary.NativeEndian.Uint32(answer.Data))); code != unix.ENOENT {
					err = code
				}
			}
		}
	}
}

func (k ConnectionKey) request() *nl.NetlinkRequest {
	const nested = unix.NLA_F_NESTED
	from, to := k.Original.From, k.Original.To
	addresses, ports := Nested(nested|nl.CTA_TUPLE_IP), Nested(nested|nl.CTA_TUPLE_PROTO)
	source, destination := nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if from.Addr().Is6() {
		source, destination = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	addresses.AddRtAttr(source, from.Addr().AsSlice())
	addresses.AddRtAttr(destination, to.Addr().AsSlice())
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{k.Protocol})
	// The attributes for the type and the code follow the attribute for the ID.
	icmp := func(id int) {
		ports.AddRtAttr(id, nl.BEUint16Attr(from.Port()))
		ports.AddRtAttr(id+1, []byte{byte(to.Port() >> 8)})
		ports.AddRtAttr(id+2, []byte{byte(to.Port())})
	}
	const icmpID, icmp6ID = 4, 7 // CTA_PROTO_ICMP_ID and CTA_PROTO_ICMPV6_ID
	switch k.Protocol {
	case unix.IPPROTO_ICMP:
		icmp(icmpID)
	case unix.IPPROTO_ICMPV6:
		icmp(icmp6ID)
	default:
		ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(from.Port()))
		ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(to.Port()))
	}
	request := conntrackRequest(nl.IPCTNL_MSG_CT_GET, 0, FamilyOf(from.Addr()))
	if request.AddData(Nested(nested|nl.CTA_TUPLE_ORIG, addresses, ports)); k.Zone != 0 {
		request.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(k.Zone)))
	}
	return request
}

func parseConnectionState(attrs []byte) *ConnectionState {
	const timeWait, closed = 7, 8 // TCP_CONNTRACK_TIME_WAIT and TCP_CONNTRACK_CLOSE
	bigEndian := func(path ...int) (value uint64) {
		for _, b := range Attribute(attrs, path...) {
			value = value<<8 | uint64(b)
		}
		return value
	}
	tcpState := bigEndian(nl.CTA_PROTOINFO, nl.CTA_PROTOINFO_TCP, nl.CTA_PROTOINFO_TCP_STATE)
	return &ConnectionState{
		ID: uint32(bigEndian(nl.CTA_ID)), Server: parseTuple(Attribute(attrs, nl.CTA_TUPLE_REPLY)).From, Closed: tcpState == timeWait || tcpState == closed,
		OriginalPackets: bigEndian(nl.CTA_COUNTERS_ORIG, nl.CTA_COUNTERS_PACKETS), OriginalBytes: bigEndian(nl.CTA_COUNTERS_ORIG, nl.CTA_COUNTERS_BYTES),
		ReplyPackets: bigEndian(nl.CTA_COUNTERS_REPLY, nl.CTA_COUNTERS_PACKETS), ReplyBytes: bigEndian(nl.CTA_COUNTERS_REPLY, nl.CTA_COUNTERS_BYTES),
	}
}
