package lease

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
)

var (
	errNoBinding = errors.New("the server does not know the lease")
	errNoAddress = errors.New("the server has no address to give")
)

// reply6 is a DHCPv6 message from a server.
type reply6 struct {
	kind    dhcpv6.MessageType
	id      dhcpv6.TransactionID
	options dhcpv6.Options
}

// parseReply6 returns nil for a malformed message. It decodes only the options that need it, so that a malformed
// option which the client does not use cannot prevent a lease.
func parseReply6(data []byte) *reply6 {
	const header = 4
	if len(data) < header {
		return nil
	}
	r := &reply6{kind: dhcpv6.MessageType(data[0]), id: dhcpv6.TransactionID(data[1:header])}
	if r.options.FromBytesWithParser(data[header:], func(code dhcpv6.OptionCode, value []byte) (dhcpv6.Option, error) {
		if code == dhcpv6.OptionIANA || code == dhcpv6.OptionStatusCode {
			return dhcpv6.ParseOption(code, value)
		}
		return &dhcpv6.OptionGeneric{OptionCode: code, OptionData: slices.Clone(value)}, nil
	}) != nil {
		return nil
	}
	return r
}

// option returns the value of the first option with a code, or nil.
func (r *reply6) option(code dhcpv6.OptionCode) []byte {
	if option := r.options.GetOne(code); option != nil {
		return option.ToBytes()
	}
	return nil
}

// server returns the server's DUID, or nil if it has none of a length that RFC 8415 allows.
func (r *reply6) server() []byte {
	const shortestDUID, longestDUID = 3, 130
	if duid := r.option(dhcpv6.OptionServerID); len(duid) >= shortestDUID && len(duid) <= longestDUID {
		return duid
	}
	return nil
}

func (r *reply6) preference() int {
	if value := r.option(dhcpv6.OptionPreference); len(value) == 1 {
		return int(value[0])
	}
	return 0
}

// solicitLimit returns the longest wait between solicitations that the server asks for, or 0.
func (r *reply6) solicitLimit() time.Duration {
	if value := r.option(dhcpv6.OptionSolMaxRT); len(value) == 4 {
		if limit := time.Duration(binary.BigEndian.Uint32(value)) * time.Second; limit >= time.Minute && limit <= 24*time.Hour {
			return min(limit, time.Hour)
		}
	}
	return 0
}

func statusOf(options dhcpv6.Options) iana.StatusCode {
	if status, given := options.GetOne(dhcpv6.OptionStatusCode).(*dhcpv6.OptStatusCode); given {
		return status.StatusCode
	}
	return iana.StatusSuccess
}

// statusError returns the error for a status code, or nil for success. It omits the server's own text, which could be anything.
func statusError(status iana.StatusCode) error {
	switch status {
	case iana.StatusSuccess:
		return nil
	case iana.StatusNotOnLink:
		return errRefused
	case iana.StatusNoBinding:
		return errNoBinding
	case iana.StatusNoAddrsAvail:
		return errNoAddress
	}
	return fmt.Errorf("the server answered with status %d", status)
}

// readLease reads an ADVERTISE or a REPLY, to a message that was sent at the given time. It returns [errRefused]
// if the server withdraws the current address and gives no other.
func (r *reply6) readLease(iaid [4]byte, current netip.Addr, sent time.Time) (Lease6, error) {
	associations := dhcpv6.MessageOptions{Options: r.options}.IANA()
	i := slices.IndexFunc(associations, func(ia *dhcpv6.OptIANA) bool { return ia.IaId == iaid && (ia.T2 == 0 || ia.T1 <= ia.T2) })
	if err := statusError(statusOf(r.options)); err != nil || i < 0 {
		return Lease6{}, cmp.Or(err, errNoAddress)
	}
	ia := associations[i]
	chosen, withdrawn := chooseAddress(ia.Options.Addresses(), current)
	if err := statusError(statusOf(ia.Options.Options)); chosen == nil && withdrawn {
		return Lease6{}, errRefused
	} else if chosen == nil || err != nil {
		return Lease6{}, cmp.Or(err, errNoAddress)
	}
	preferred := min(cmp.Or(chosen.PreferredLifetime, chosen.ValidLifetime), maxLeaseTime)
	l := Lease6{
		Server: r.server(), DNS: Addresses(r.option(dhcpv6.OptionDNSRecursiveNameServer), net.IPv6len),
		Search: Domains(r.option(dhcpv6.OptionDomainSearchList)),
		Timers: newTimers(sent, chosen.ValidLifetime, cmp.Or(ia.T1, preferred/2), cmp.Or(ia.T2, preferred/5*4)),
	}
	l.Address, _ = netip.AddrFromSlice(chosen.IPv6Addr)
	return l, nil
}

// chooseAddress picks one of the given addresses. It prefers one that is not deprecated, and then the current
// address. It also reports whether the server has withdrawn the current address.
func chooseAddress(given []*dhcpv6.OptIAAddress, current netip.Addr) (chosen *dhcpv6.OptIAAddress, withdrawn bool) {
	best := 0
	for _, option := range given {
		address, _ := netip.AddrFromSlice(option.IPv6Addr)
		withdrawn = withdrawn || address == current && option.ValidLifetime == 0
		if !usable(address) || !address.IsGlobalUnicast() || option.ValidLifetime == 0 || option.PreferredLifetime > option.ValidLifetime {
			continue
		}
		score := 1
		if option.PreferredLifetime > 0 {
			score += 2
		}
		if address == current {
			score++
		}
		if score > best {
			chosen, best = option, score
		}
	}
	return chosen, withdrawn
}
