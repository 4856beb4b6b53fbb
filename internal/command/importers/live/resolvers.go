package live

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/importers/draft"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// importResolvers gives each resolver to the port that leads to it, and the search domains to the preferred port.
func (in *importer) importResolvers() {
	addressed := lists.Filter(in.ports, func(p *draft.Port) bool { return p.Addressed() })
	// Ports with a default route come first, the cheapest of them first.
	slices.SortStableFunc(addressed, func(a, b *draft.Port) int {
		return cmp.Or(cmp.Compare(min(len(b.Metrics), 1), min(len(a.Metrics), 1)), cmp.Compare(a.Cost, b.Cost))
	})
	for line := range strings.Lines(in.Resolvers) {
		switch words := strings.Fields(line[:strings.IndexAny(line+"#", "#;")]); {
		case len(words) < 2 || words[1] == ".": // systemd-resolved writes "search ." for no domains.
		case len(addressed) == 0:
			in.omit(strings.Join(words, " "), "no port has addresses")
		case words[0] == "nameserver":
			in.importResolver(words[1], addressed)
		case words[0] == "search" || words[0] == "domain":
			addressed[0].Search = nil // The last of these lines wins.
			for _, domain := range words[1:] {
				in.omitOnError("search domain "+domain, addressed[0].Try(func(p *config.Port) { p.Search = append(p.Search, domain) }))
			}
		default:
			in.omit(strings.Join(words, " "), "holdfast's resolver file has only servers and search domains")
		}
	}
	if slices.ContainsFunc(addressed, func(p *draft.Port) bool { return p.DHCP || p.DHCP6 || p.SLAAC || len(p.DNS) > 0 }) {
		in.note(draft.Review, resolverFile, "holdfast does not write it; make it a symbolic link to resolv.conf in holdfast's runtime directory")
	}
}

func (in *importer) importResolver(text string, addressed []*draft.Port) {
	subject := "resolver " + text
	server, err := netip.ParseAddr(text)
	if err != nil || server.IsLoopback() {
		in.omit(subject, "it is not an address that a port leads to")
		return
	}
	p := cmp.Or(lists.First(addressed, func(p *draft.Port) bool {
		return p.Interface == server.Zone() || slices.ContainsFunc(p.Routes, func(r config.PortRoute) bool { return r.To.Contains(server) }) ||
			slices.ContainsFunc(in.addressesOn(p.Interface), func(a kernel.Address) bool { return a.Prefix.Contains(server) })
	}), addressed[0])
	if in.omitOnError(subject, p.AddResolver(server.WithZone(""))); server.Is4() && p.DHCP || server.Is6() && (p.DHCP6 || p.SLAAC) {
		in.note(draft.Review, subject, "it may have been learnt on "+p.Name+"; if so, remove it from dns")
	}
}
