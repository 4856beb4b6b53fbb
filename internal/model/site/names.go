package site

import (
	"maps"
	"net/netip"
	"strings"
)

// Hostname returns the app's name converted to a DNS name, or "" if the name has no character that a DNS name can use.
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

// Names returns the names that the network's resolver answers itself. If names collide, the network's hosts win over apps,
// and apps of the config win over containers.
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
