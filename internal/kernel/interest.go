package kernel

import "golang.org/x/sys/unix"

// Interest says whether an event is worth a look now, given the links as last listed.
type Interest func(Event, Links) bool

// Everything takes an interest in each event.
func Everything(Event, Links) bool { return true }

// AllButApps passes over what zedrouter makes, which comes by the thousand. A link that is not
// listed yet is judged by its own event.
func AllButApps(event Event, listed Links) bool {
	const (
		indexAt, protocolAt = 4, 5
		netconfHeader       = 4
		netconfIndex        = 1 // NETCONFA_IFINDEX
	)
	attribute := func(headerSize, kind int) int {
		return numberOf(Attribute(event.Data[min(headerSize, len(event.Data)):], kind))
	}
	index := 0
	switch kind := event.Type; {
	case len(event.Data) < unix.SizeofRtMsg, kind == unix.RTM_NEWNEXTHOP, kind == unix.RTM_DELNEXTHOP:
	case (kind == unix.RTM_NEWLINK || kind == unix.RTM_DELLINK) && event.Data[0] != unix.AF_BRIDGE:
		return !(&Link{Group: uint32(attribute(unix.SizeofIfInfomsg, unix.IFLA_GROUP))}).Own()
	case kind == unix.RTM_NEWRULE || kind == unix.RTM_DELRULE:
		return attribute(unix.SizeofRtMsg, unix.FRA_PROTOCOL) != RouterProtocol
	case kind == unix.RTM_NEWROUTE || kind == unix.RTM_DELROUTE:
		if event.Data[protocolAt] == RouterProtocol {
			return false
		}
		index = attribute(unix.SizeofRtMsg, unix.RTA_OIF)
	case kind == unix.RTM_NEWNETCONF || kind == unix.RTM_DELNETCONF:
		index = attribute(netconfHeader, netconfIndex)
	default:
		index = nativeInt32(event.Data[indexAt:])
	}
	return index <= 0 || listed.ByIndex[index] != nil && !listed.ByIndex[index].Own()
}
