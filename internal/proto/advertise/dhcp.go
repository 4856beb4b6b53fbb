package advertise

import (
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"golang.org/x/net/ipv6"

	"github.com/holdfast-edge/holdfast/internal/lists"
)

// lease returns the answer to a DHCPv6 request, or nil.
func (t *Terms) lease(client Client, data []byte) *dhcpv6.Message {
	request, err := dhcpv6.MessageFromBytes(data)
	if err != nil {
		return nil
	}
	self := &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: t.MAC[:]}
	if chosen := request.Options.ServerID(); chosen != nil && !chosen.Equal(self) {
		return nil
	}
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	reply.AddOption(dhcpv6.OptServerID(self))
	if id := request.Options.ClientID(); id != nil {
		reply.AddOption(dhcpv6.OptClientID(id))
	}
	asked := request.Options.OneIANA()
	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit:
		reply.MessageType = dhcpv6.MessageTypeAdvertise
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRebind, dhcpv6.MessageTypeInformationRequest:
	case dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		code := iana.StatusSuccess
		if request.MessageType == dhcpv6.MessageTypeConfirm && asked != nil && len(client.wrongAddresses(asked)) > 0 {
			code = iana.StatusNotOnLink
		}
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: code})
		return reply
	default:
		return nil
	}
	if asked != nil {
		reply.AddOption(client.grant(asked))
	}
	t.addOptions(reply)
	return reply
}

// wrongAddresses returns the addresses that a client has, and should not.
func (c Client) wrongAddresses(asked *dhcpv6.OptIANA) []*dhcpv6.OptIAAddress {
	return slices.DeleteFunc(asked.Options.Addresses(), func(a *dhcpv6.OptIAAddress) bool { return a.IPv6Addr.Equal(c.Address.AsSlice()) })
}

func (c Client) grant(asked *dhcpv6.OptIANA) *dhcpv6.OptIANA {
	granted := &dhcpv6.OptIANA{IaId: asked.IaId, T1: preferredTime / 2, T2: preferredTime / 5 * 4}
	granted.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: c.Address.AsSlice(), PreferredLifetime: preferredTime, ValidLifetime: validTime})
	for _, old := range c.wrongAddresses(asked) {
		granted.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: old.IPv6Addr}) // A lifetime of zero withdraws the address.
	}
	return granted
}

// addOptions adds the search domain and the resolvers. It leaves out the last resolvers if the reply would exceed the MTU.
func (t *Terms) addOptions(reply *dhcpv6.Message) {
	if t.Domain != "" {
		dhcpv6.WithDomainSearchList(t.Domain)(reply)
	}
	const optionHeader = 4
	room := max(t.MTU, minimumMTU) - ipv6.HeaderLen - udpHeader - len(reply.ToBytes()) - optionHeader
	servers := lists.Map(t.DNS[:min(len(t.DNS), max(room, 0)/net.IPv6len)], func(a netip.Addr) net.IP { return a.AsSlice() })
	if len(servers) > 0 {
		reply.AddOption(dhcpv6.OptDNS(servers...))
	}
}
