package site

import (
	"maps"
	"net/netip"
	"strings"
)

// Hostname is the app's name as a DNS name, or "" if nothing of it can be one.
func (a *App) Hostname() string {
	var labels []string
	for label := range strings.SplitSeq(strings.ToLower(a.Name), ".") {
		words := strings.FieldsFunc(label, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
		})
		if label = strings.Join(words, "-"); label != "" {
			labels = append(labels, label[:min(len(label), 63)])
		}
	}
	return strings.Join(labels, ".")
}

// Names returns the names that the network's resolver answers itself. Hosts go before apps, and
// those of the config before containers.
func (n *Network) Names() map[string][]netip.Addr {
	names, apps := map[string][]netip.Addr{}, map[string][]netip.Addr{}
	for _, member := range n.Members {
		into := apps
		if member.App.Container != nil {
			into = names
		}
		if name := member.App.Hostname(); name != "" {
			into[name] = append(into[name], member.Allocation.Addresses()...)
		}
	}
	maps.Copy(names, apps)
	maps.Copy(names, n.Hosts)
	return names
}
