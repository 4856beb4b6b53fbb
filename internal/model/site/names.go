package site

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Hostname returns the app's name converted to a DNS name, or "" if the name has no character that a DNS name can use.
func (a *App) Hostname() string { return dnsName(a.Name) }

func dnsName(name string) string {
	var labels []string
	for label := range strings.SplitSeq(strings.ToLower(name), ".") {
		words := strings.FieldsFunc(label, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
		})
		if label = strings.Join(words, "-"); label != "" {
			labels = append(labels, label[:min(len(label), 63)])
		}
	}
	return strings.Join(labels, ".")
}

// Names returns the names that the network's resolver answers itself. If names collide, the order of precedence is: the network's hosts,
// the apps of the config, containers, containers' aliases, and pods' names without their namespace. Containers that share a name or an alias
// are all in its answer. A pod's name without its namespace is answered only if no pod of another namespace has that name.
func (n *Network) Names() map[string][]netip.Addr {
	type table map[string][]netip.Addr
	pods, aliases, containers, apps := table{}, table{}, table{}, table{}
	podNamespaces, ambiguous := map[string]string{}, map[string]bool{}
	for _, member := range n.Members {
		add := func(into table, name string) {
			if addresses := member.Allocation.Addresses(); name != "" && (len(addresses) == 0 || !slices.Contains(into[name], addresses[0])) {
				into[name] = append(into[name], addresses...)
			}
		}
		c := member.App.Container
		if c == nil {
			add(apps, member.App.Hostname())
			continue
		}
		add(containers, member.App.Hostname())
		for _, alias := range c.Aliases {
			add(aliases, dnsName(alias))
		}
		if pod := dnsName(c.Pod); pod != "" {
			add(pods, pod)
			podNamespaces[pod] = cmp.Or(podNamespaces[pod], c.PodNamespace)
			ambiguous[pod] = ambiguous[pod] || podNamespaces[pod] != c.PodNamespace
		}
	}
	names := pods
	maps.DeleteFunc(names, func(pod string, _ []netip.Addr) bool { return ambiguous[pod] })
	for _, stronger := range []table{aliases, containers, apps, n.Hosts} {
		maps.Copy(names, stronger)
	}
	return names
}
