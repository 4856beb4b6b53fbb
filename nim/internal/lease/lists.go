package lease

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// usable reports whether an address can be that of a host on a LAN or beyond it.
func usable(a netip.Addr) bool { return !a.Is4In6() && (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) }

// Addresses reads an option that lists addresses of the given size in bytes. It leaves out those
// that no host can have, repeated ones, and all after the first [MaxListed].
func Addresses(option []byte, size int) (list []netip.Addr) {
	for ; len(option) >= size; option = option[size:] {
		if address, _ := netip.AddrFromSlice(option[:size]); usable(address) {
			list = appendNew(list, address)
		}
	}
	return list
}

// Domains reads an option that lists names in the wire format of DNS, which may be compressed (RFC
// 3397). It leaves out those that are not plain domain names, and stops at the first malformed one.
func Domains(option []byte) (list []string) {
	for offset := 0; offset < len(option); {
		name, next, err := dns.UnpackDomainName(option, offset)
		if err != nil {
			break
		}
		list, offset = appendDomain(list, name), next
	}
	return list
}

// plainDomain is strict because search domains are written to resolv.conf and to the log.
var plainDomain = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,63}(\.[\w-]{1,63})*$`) })

func appendDomain(list []string, name string) []string {
	const longestName = 253
	if name = strings.TrimSuffix(name, "."); len(name) > longestName || !plainDomain().MatchString(name) {
		return list
	}
	return appendNew(list, strings.ToLower(name))
}

func appendNew[T comparable](list []T, item T) []T {
	if len(list) == MaxListed || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
