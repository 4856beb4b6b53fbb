package dns

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"unique"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/proto/dnsclient"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

const localTTL = 10

// Zone is what the resolver knows of one network. It must not change once it is in use.
// Names are in lower case, without a final dot.
type Zone struct {
	// Network is the network's ID.
	Network         string
	Subnet, Subnet6 netip.Prefix
	Domain          string
	Names           map[string][]netip.Addr
	// Apps has the ID of the app that has each address.
	Apps map[netip.Addr]string
	// Isolated means that the network has no port, so every other name is answered with NXDOMAIN.
	Isolated bool
	// Upstreams is in order of preference.
	Upstreams []dnsclient.Server
	// Undecided means that nim has not reported on all ports, so there may be more upstreams.
	Undecided bool
	// Watched has a watcher for each domain that an ACL rule names. The watcher gets the addresses before an app does.
	Watched map[string]Watcher
	// Answered, if set, is told of each reply with addresses, just before the client gets the reply. It must not block.
	Answered func(client netip.Addr, name string, addresses []netip.Addr)

	scopeOnce sync.Once
	scope     unique.Handle[string]
}

// cacheScope returns a key that is equal for zones that may share cached answers: those of one network, with the same upstreams.
func (z *Zone) cacheScope() unique.Handle[string] {
	z.scopeOnce.Do(func() { z.scope = unique.Make(fmt.Sprintf("%q %v", z.Network, z.Upstreams)) })
	return z.scope
}

// appAt returns the app whose quota a query from an address counts against. All senders that are no app, such as the hosts
// behind a router app, share one quota.
func (z *Zone) appAt(address netip.Addr) string {
	if app, known := z.Apps[address]; known {
		return app
	}
	return "others on " + z.Network
}

// answer returns the reply for a name that the zone answers itself. It reports false for a name that must be forwarded.
func (z *Zone) answer(query dnswire.Message, name string) (reply dnswire.Message, own bool) {
	var records []dns.RR
	header := dns.RR_Header{Rrtype: query.Type(), Class: dns.ClassINET, Ttl: localTTL}
	addresses, known := z.Names[name]
	if !known && z.Domain != "" {
		addresses, known = z.Names[strings.TrimSuffix(name, "."+z.Domain)]
	}
	for _, address := range addresses {
		if address.Is4() && header.Rrtype == dns.TypeA {
			records = append(records, &dns.A{Hdr: header, A: address.AsSlice()})
		} else if address.Is6() && header.Rrtype == dns.TypeAAAA {
			records = append(records, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	if known {
		return z.localReply(query, name, dns.RcodeSuccess, records), true
	}
	address := parseReverseName(name)
	for _, owner := range z.namesOf(address) {
		if known = true; header.Rrtype == dns.TypePTR {
			records = append(records, &dns.PTR{Hdr: header, Ptr: owner})
		}
	}
	switch {
	case known, z.Isolated && z.Domain != "" && name == z.Domain:
		return z.localReply(query, name, dns.RcodeSuccess, records), true
	case z.Isolated || z.Subnet.Contains(address) || z.Subnet6.Contains(address):
		return z.localReply(query, name, dns.RcodeNameError, nil), true
	}
	return reply, false
}

// localReply returns an authoritative reply with these records, under the name that was asked for. A reply without records
// gets an SOA record, which tells the app's own resolver how long to cache it (RFC 2308).
func (z *Zone) localReply(query dnswire.Message, name string, code uint16, records []dns.RR) dnswire.Message {
	var message dns.Msg
	if message.Unpack(query.EmptyReply(code).Bytes) != nil {
		return query.EmptyReply(dns.RcodeFormatError)
	}
	message.Authoritative, message.Compress, message.Answer = true, true, records
	for _, record := range records {
		record.Header().Name = message.Question[0].Name
	}
	if len(records) == 0 {
		message.Ns = []dns.RR{z.soa(name)}
	}
	packed, err := message.Pack()
	if reply, ok := dnswire.Parse(packed); ok && err == nil {
		return reply
	}
	return query.EmptyReply(dns.RcodeServerFailure)
}

// soa returns an SOA record for the network's domain if the name is in it, or else for the root. Its values follow RFC 6303.
func (z *Zone) soa(name string) *dns.SOA {
	apex := "."
	if z.Domain != "" && dns.IsSubDomain(z.Domain+".", name+".") {
		apex = z.Domain + "."
	}
	return &dns.SOA{
		Hdr: dns.RR_Header{Name: apex, Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: localTTL},
		Ns:  apex, Mbox: "nobody.invalid.", Serial: 1, Refresh: 3600, Retry: 1200, Expire: 604800, Minttl: localTTL,
	}
}

// parseReverseName returns the address that a name under in-addr.arpa or ip6.arpa stands for.
func parseReverseName(name string) (address netip.Addr) {
	if !strings.HasSuffix(name, ".in-addr.arpa") && !strings.HasSuffix(name, ".ip6.arpa") {
		return address
	}
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	if digits := labels[2:]; labels[1] == "in-addr" {
		address, _ = netip.ParseAddr(strings.Join(digits, "."))
	} else if bytes, err := hex.DecodeString(strings.Join(digits, "")); err == nil && len(digits) == 32 && len(bytes) == 16 {
		address = netip.AddrFrom16([16]byte(bytes))
	}
	return address
}

func (z *Zone) namesOf(address netip.Addr) (names []string) {
	if !address.IsValid() {
		return nil
	}
	for name, addresses := range z.Names {
		if slices.Contains(addresses, address) {
			if z.Domain != "" && !strings.Contains(name, ".") {
				name += "." + z.Domain
			}
			names = append(names, name+".")
		}
	}
	slices.Sort(names)
	return names
}
