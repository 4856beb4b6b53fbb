package lease

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// defaultSolicitLimit is the SOL_MAX_RT of RFC 3315. With the hour of RFC 8415, a node would be
	// without an address for that long after its server has returned.
	defaultSolicitLimit = 2 * time.Minute
	// RFC 8415 has more transmissions, but here the lease stays in use while the client solicits.
	confirmTransmissions, declineTransmissions = 2, 2
	// firstRenewalWait and longestRenewalWait are for RENEW and REBIND.
	firstRenewalWait, longestRenewalWait = 10 * time.Second, 10 * time.Minute
)

// client6 speaks DHCPv6 (RFC 8415), for one non-temporary address.
type client6 struct {
	*Client[Lease6]
	duid         dhcpv6.DUID
	iaid         [4]byte
	solicitLimit time.Duration
	// replier is the link-local address of the server or relay that last sent a REPLY.
	replier atomic.Pointer[netip.Addr]
}

func newClient6(c *Client[Lease6]) protocol[Lease6] {
	client := &client6{Client: c, duid: &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: c.MAC[:]}, solicitLimit: defaultSolicitLimit}
	// VLANs have their parent's MAC, and so its DUID.
	binary.BigEndian.PutUint32(client.iaid[:], 1+uint32(c.VLAN))
	client.replier.Store(new(netip.Addr))
	return client
}

func (c *client6) testNodeOf(Lease6) (testNode, source netip.Addr, isGateway bool) {
	return *c.replier.Load(), c.LinkLocal, false
}

// message returns a message about a lease. It names the server and the address if the lease has them.
func (c *client6) message(kind dhcpv6.MessageType, about Lease6) *dhcpv6.Message {
	m := &dhcpv6.Message{MessageType: kind}
	_, _ = rand.Read(m.TransactionID[:])
	ia := &dhcpv6.OptIANA{IaId: c.iaid}
	if about.Address.IsValid() {
		ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: about.Address.AsSlice()})
	}
	m.AddOption(dhcpv6.OptClientID(c.duid))
	m.AddOption(ia)
	if about.Server != nil {
		m.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionServerID, OptionData: about.Server})
	}
	if kind == dhcpv6.MessageTypeConfirm || kind == dhcpv6.MessageTypeDecline {
		return m
	}
	m.AddOption(dhcpv6.OptRequestedOption(dhcpv6.OptionDNSRecursiveNameServer, dhcpv6.OptionDomainSearchList, dhcpv6.OptionSolMaxRT))
	if name := c.options.Hostname; name != "" {
		// A name of one label is partial, and so lacks the root label (RFC 4704, section 4.2).
		const serverUpdatesDNS = 1
		encoded := (&rfc1035label.Labels{Labels: []string{name}}).ToBytes()
		if !strings.Contains(name, ".") {
			encoded = encoded[:len(encoded)-1]
		}
		m.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionFQDN, OptionData: append([]byte{serverUpdatesDNS}, encoded...)})
	}
	if c.options.VendorClass != "" {
		m.AddOption(&dhcpv6.OptVendorClass{Data: [][]byte{[]byte(c.options.VendorClass)}})
	}
	return m
}

// exchange sends a message to all servers, with the retransmissions and deadline of e, and passes the replies to that message to onReply.
func (c *client6) exchange(ctx context.Context, e *exchange, m *dhcpv6.Message, onReply func(*reply6) bool) error {
	zone := strconv.Itoa(c.Index)
	conn, err := c.sockets().udp(netip.AddrPortFrom(c.LinkLocal.WithZone(zone), dhcpv6.DefaultClientPort))
	if err != nil {
		return err
	}
	e.socket = newSocket(ctx, conn)
	defer e.socket.close()
	began, expected := time.Now(), dhcpv6.MessageTypeReply
	if m.MessageType == dhcpv6.MessageTypeSolicit {
		expected = dhcpv6.MessageTypeAdvertise
	}
	e.send = func(int) error {
		m.UpdateOption(dhcpv6.OptElapsedTime(min(time.Since(began), math.MaxUint16*10*time.Millisecond)))
		_, err := conn.WriteTo(m.ToBytes(), &net.UDPAddr{IP: dhcpv6.AllDHCPRelayAgentsAndServers, Port: dhcpv6.DefaultServerPort, Zone: zone})
		return err
	}
	e.onPacket = func(data []byte, from net.Addr) bool {
		reply := parseReply6(data)
		if reply == nil || reply.kind != expected || reply.id != m.TransactionID || reply.server() == nil ||
			!bytes.Equal(reply.option(dhcpv6.OptionClientID), c.duid.ToBytes()) {
			return false
		}
		if meant := m.GetOneOption(dhcpv6.OptionServerID); meant != nil && !bytes.Equal(meant.ToBytes(), reply.server()) {
			return false
		}
		c.solicitLimit = cmp.Or(reply.solicitLimit(), c.solicitLimit)
		done := onReply(reply)
		if sender, isUDP := from.(*net.UDPAddr); done && isUDP && sender.IP.IsLinkLocalUnicast() {
			c.replier.Store(new(sender.AddrPort().Addr().WithZone("")))
		}
		return done
	}
	return e.run()
}

func (c *client6) acquire(ctx context.Context, first bool) (Lease6, error) {
	if current := c.State().Lease; first && current.Valid() {
		switch err := c.confirm(ctx, current); {
		case err == nil:
			return current, nil
		case errors.Is(err, errRefused):
			return Lease6{}, c.drop(ctx, err)
		}
	}
	offer, err := c.solicit(ctx)
	if err != nil {
		return Lease6{}, err
	}
	return c.request(ctx, offer)
}

// confirm asks whether a lease's address belongs on this link. One server that says so is enough.
func (c *client6) confirm(ctx context.Context, current Lease6) error {
	e, refused := &exchange{transmissions: confirmTransmissions, wait: quickBackoff}, false
	err := c.exchange(ctx, e, c.message(dhcpv6.MessageTypeConfirm, Lease6{Address: current.Address}), func(reply *reply6) bool {
		status := statusOf(reply.options)
		if status == iana.StatusNotOnLink {
			refused = true
			e.endWithin(refusalGrace)
		}
		return status == iana.StatusSuccess
	})
	if err != nil && refused {
		return errRefused
	}
	return err
}

// solicit returns the best offer. It collects offers for a second, unless one has the highest preference.
func (c *client6) solicit(ctx context.Context) (best Lease6, err error) {
	const collectFor = time.Second
	hint, began := c.State().Lease.Address, time.Now()
	var unusable error
	var bestRank, bestPreference int
	e := &exchange{wait: func(n int) time.Duration {
		if n == reportSilenceAt {
			c.fail(ctx, cmp.Or(unusable, errNoAnswer))
		}
		return max(searchBackoff(c.solicitLimit, n), collectFor+time.Millisecond)
	}}
	err = c.exchange(ctx, e, c.message(dhcpv6.MessageTypeSolicit, Lease6{Address: hint}), func(reply *reply6) bool {
		offer, err := reply.readLease(c.iaid, hint, e.sent)
		if err != nil {
			unusable = err
			return false
		}
		rank, preference := c.rankOffer(string(offer.Server), offer), reply.preference()
		if !best.Address.IsValid() || cmp.Or(rank-bestRank, bestPreference-preference) < 0 {
			best, bestRank, bestPreference = offer, rank, preference
		}
		if e.endWithin(offerWindow); rank == 0 {
			e.endWithin(collectFor - time.Since(began))
		}
		return rank == 0 && preference == math.MaxUint8
	})
	if best.Address.IsValid() && errors.Is(err, errNoAnswer) {
		return best, nil
	}
	return best, err
}

// obtain sends a REQUEST, RENEW or REBIND. After an error reply it keeps waiting, unless decisive returns true for the error.
func (c *client6) obtain(ctx context.Context, e *exchange, kind dhcpv6.MessageType, about Lease6, decisive func(error) bool) (granted Lease6, err error) {
	var refusal error
	err = c.exchange(ctx, e, c.message(kind, about), func(reply *reply6) bool {
		granted, refusal = reply.readLease(c.iaid, about.Address, e.sent)
		return refusal == nil || decisive(refusal)
	})
	granted.Interface = c.Name
	return granted, cmp.Or(err, refusal)
}

func (c *client6) request(ctx context.Context, offer Lease6) (Lease6, error) {
	e := &exchange{transmissions: requestTransmissions, wait: quickBackoff}
	granted, err := c.obtain(ctx, e, dhcpv6.MessageTypeRequest, offer, func(error) bool { return true })
	if err != nil {
		c.failed.add(string(offer.Server))
	}
	return granted, err
}

func (c *client6) extend(ctx context.Context, current Lease6) (Lease6, error) {
	wait := func(n int) time.Duration { return Backoff(firstRenewalWait, longestRenewalWait, n) }
	decisive := func(err error) bool { return errors.Is(err, errRefused) || errors.Is(err, errNoBinding) }
	granted, err := c.obtain(ctx, &exchange{deadline: current.rebindAt(), wait: wait}, dhcpv6.MessageTypeRenew, current, decisive)
	if errors.Is(err, errNoBinding) {
		granted, err = c.request(ctx, current)
	} else if errors.Is(err, errNoAnswer) {
		granted, err = c.obtain(ctx, &exchange{deadline: current.Expires, wait: wait}, dhcpv6.MessageTypeRebind, Lease6{Address: current.Address}, decisive)
	}
	if errors.Is(err, errRefused) {
		return Lease6{}, c.drop(ctx, err)
	}
	return granted, err
}

func (c *client6) decline(ctx context.Context, granted Lease6) {
	c.failed.declined(string(granted.Server))
	// If the DECLINE is lost, the address is offered and declined again.
	e := &exchange{transmissions: declineTransmissions, wait: quickBackoff}
	_ = c.exchange(ctx, e, c.message(dhcpv6.MessageTypeDecline, granted), func(*reply6) bool { return true })
}

// mayProxy is false in DHCPv6, where the kernel would refuse the address as a duplicate anyway.
func (*client6) mayProxy(context.Context, Lease6, config.MAC) bool { return false }
