package site

import (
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

// Names returns the names that the network's resolver answers itself. Hosts go before apps.
func (n *Network) Names() map[string][]netip.Addr {
	names := map[string][]netip.Addr{}
	for _, member := range n.Members {
		if name := member.App.Hostname(); name != "" {
			names[name] = append(names[name], member.Given.Addresses()...)
		}
	}
	for name, addresses := range n.Hosts {
		names[name] = addresses
	}
	return names
}
