package nim

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/nim/internal/lease"
)

const (
	// maxAdvertised bounds the resolvers, and the search domains, that routers can give one port.
	maxAdvertised = 8
	// unconfirmedLifetime is for what was advertised before a restart or a change of carrier. A router may pause that long
	// between advertisements.
	unconfirmedLifetime = 30 * time.Minute
	// otherRoutersGrace is how long unconfirmed entries stay once one router has advertised, so that the others can too.
	otherRoutersGrace = 5 * time.Second
)

// dnsOption is an RDNSS or DNSSL option of a router advertisement (RFC 8106).
type dnsOption struct {
	// link is the index of the link on which it came.
	link      int
	lifetime  time.Duration
	resolvers []netip.Addr
	search    []string
}

// parseDNSOption reads the payload of an RTM_NEWNDUSEROPT message. For any other option, or a
// malformed one, the result has neither resolvers nor search domains.
func parseDNSOption(event []byte) (o dnsOption) {
	const (
		eventHeader, indexOffset     = 16, 4 // struct nduseroptmsg
		optionHeader, lifetimeOffset = 8, 4
		lengthUnit                   = 8
		rdnss, dnssl                 = 25, 31
	)
	if len(event) < eventHeader+optionHeader {
		return o
	}
	option := event[eventHeader:]
	size := lengthUnit * int(option[1])
	if size < optionHeader || size > len(option) {
		return o
	}
	o.link = int(binary.NativeEndian.Uint32(event[indexOffset:]))
	o.lifetime = time.Duration(binary.BigEndian.Uint32(option[lifetimeOffset:])) * time.Second
	switch value := option[optionHeader:size]; option[0] {
	case rdnss:
		o.resolvers = lease.Addresses(value, net.IPv6len)
	case dnssl:
		o.search = lease.Domains(value)
	}
	return o
}

// advertisedList is the resolvers or the search domains that routers have given a port, oldest first.
type advertisedList[T comparable] []advertisedEntry[T]

type advertisedEntry[T comparable] struct {
	value   T
	expires time.Time
	// unconfirmed is true if no router has named it since the last restart or change of carrier.
	unconfirmed bool
}

func storedList[T comparable](values []T, now time.Time) (l advertisedList[T]) {
	l.update(values, unconfirmedLifetime, now)
	l.markUnconfirmed(now)
	return l
}

// update takes the values of one option, and reports whether any was added or removed. While the list is full, a new value is
// left out.
func (l *advertisedList[T]) update(values []T, lifetime time.Duration, now time.Time) (changed bool) {
	if len(values) == 0 {
		return false
	}
	before := l.values(now)
	l.expireUnconfirmed(now.Add(otherRoutersGrace))
	for _, value := range values {
		entry := advertisedEntry[T]{value: value, expires: now.Add(lifetime)}
		if i := slices.IndexFunc(*l, func(e advertisedEntry[T]) bool { return e.value == value }); i >= 0 {
			(*l)[i] = entry
		} else if len(*l) < maxAdvertised {
			*l = append(*l, entry)
		}
	}
	return !slices.Equal(before, l.values(now))
}

// markUnconfirmed is called when the link may lead to another LAN than before.
func (l advertisedList[T]) markUnconfirmed(now time.Time) {
	for i := range l {
		l[i].unconfirmed = true
	}
	l.expireUnconfirmed(now.Add(unconfirmedLifetime))
}

// expireUnconfirmed makes the unconfirmed entries expire by the given time.
func (l advertisedList[T]) expireUnconfirmed(end time.Time) {
	for i, e := range l {
		if e.unconfirmed && end.Before(e.expires) {
			l[i].expires = end
		}
	}
}

// values removes the entries that have expired, and returns the rest.
func (l *advertisedList[T]) values(now time.Time) (values []T) {
	*l = slices.DeleteFunc(*l, func(e advertisedEntry[T]) bool { return !now.Before(e.expires) })
	for _, e := range *l {
		values = append(values, e.value)
	}
	return values
}
