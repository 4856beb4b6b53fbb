package nim

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

const systemResolverFile = "/etc/resolv.conf"

// resolverFile lists the resolvers of the ports that work, in the order of their default routes.
// Other ports' resolvers count only if no management port has any.
func resolverFile(w *wiring, statuses map[string]status.Port) string {
	var lines []string
	for _, management := range []bool{true, false} {
		for _, p := range slices.SortedFunc(slices.Values(w.ports), func(a, b *port) int { return cmp.Compare(w.metric(a), w.metric(b)) }) {
			s := statuses[p.ID]
			if p.Management != management || !s.Carrier || len(s.Addresses) == 0 {
				continue
			}
			for _, server := range s.DNS {
				if server.Is6() && server.IsLinkLocalUnicast() {
					server = server.WithZone(s.Link())
				}
				if line := "nameserver " + server.String() + "\n"; !slices.Contains(lines, line) {
					lines = append(lines, line)
				}
			}
		}
		if len(lines) > 0 {
			break
		}
	}
	return "# Written by holdfast from the ports' config. Changes are undone.\n" + strings.Join(lines, "")
}

func writeResolverFile(path, text string) error {
	if present, err := os.ReadFile(path); err == nil && string(present) == text {
		return nil
	}
	// Every user reads it, whatever our umask.
	temporary := path + ".new"
	if err := errors.Join(os.WriteFile(temporary, []byte(text), 0o644), os.Chmod(temporary, 0o644)); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// systemResolvers returns the resolvers that the program which manages a port has chosen.
func systemResolvers(ownFile string) (resolvers []netip.Addr) {
	own, _ := os.Stat(ownFile)
	system, _ := os.Stat(systemResolverFile)
	file, err := dns.ClientConfigFromFile(systemResolverFile)
	if err != nil || os.SameFile(own, system) {
		return nil
	}
	for _, server := range file.Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			resolvers = append(resolvers, address.WithZone(""))
		}
	}
	return resolvers
}
