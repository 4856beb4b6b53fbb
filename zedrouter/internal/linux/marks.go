package linux

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// A link's alias says what it is for and what it was given, so that a lost record can be made good.

const (
	networkAlias = "holdfast network "
	appAlias     = "holdfast app "
	uplinkAlias  = "holdfast uplink "
	// switchedPrefix goes before the address of an app on a switch network.
	switchedPrefix = "switch:"
)

// appMark is the content of the alias of an app's link.
type appMark struct {
	index int
	given ipam.Interface
	// address is the IPv4 one, if any.
	address  netip.Prefix
	switched bool
	app      string
	// container is true if index is a slot, and not a position in the app.
	container bool
}

func peerOf(i *site.Interface) peer {
	p := peer{namespace: i.App.Namespace, index: i.Index, switched: i.Net.Bridged()}
	if i.Allocation.IP.IsValid() {
		p.address = i.Prefixes()[0]
	}
	return p
}

func aliasOf(i *site.Interface) string {
	p := peerOf(i)
	address, _ := p.address.MarshalText()
	if p.switched {
		address = append([]byte(switchedPrefix), address...)
	}
	position := strconv.Itoa(i.Index)
	if c := i.App.Container; c != nil {
		position += fmt.Sprintf(",%.40s,%.8s", c.Network, c.Namespace.Boot)
	}
	return appAlias + "eth" + position + " " + i.Allocation.MAC.String() + " " + string(address) + " " + i.App.ID
}

func parseAppAlias(alias string) (mark appMark, ok bool) {
	_, alias = splitAlias(alias)
	rest, ok := strings.CutPrefix(alias, appAlias+"eth")
	fields := strings.SplitN(rest, " ", 4)
	if !ok || len(fields) != 4 {
		return appMark{}, false
	}
	fields[2], mark.switched = strings.CutPrefix(fields[2], switchedPrefix)
	if mark.given.MAC.UnmarshalText([]byte(fields[1])) != nil || mark.address.UnmarshalText([]byte(fields[2])) != nil {
		return appMark{}, false
	}
	fields[0], _, mark.container = strings.Cut(fields[0], ",")
	index, err := strconv.ParseUint(fields[0], 10, 16)
	mark.index, mark.given.IP, mark.app = int(index), mark.address.Addr(), fields[3]
	return mark, err == nil
}

// LinkedApps returns the IDs of the apps that have a link.
func (b *Backend) LinkedApps() (map[string]bool, error) {
	links, err := b.links()
	apps := map[string]bool{}
	for _, link := range links.ByName {
		if mark, isApp := parseAppAlias(link.Alias); isApp && link.MadeByZedrouter() {
			apps[mark.app] = true
		}
	}
	return apps, err
}

// Sources returns what the kernel's links have to say about an allocation.
func (b *Backend) Sources() (ipam.Sources, error) {
	links, err := b.links()
	from := ipam.Sources{Marked: ipam.Allocations{}.Clone(), Foreign: map[string]bool{}, Own: map[string]bool{}}
	for entry := range b.ledger.Entries() {
		if name, found := strings.CutPrefix(entry, reservedEntry); found {
			from.Own[name] = true
		}
	}
	for name, link := range links.ByName {
		if !link.MadeByZedrouter() {
			from.Foreign[name] = true
			continue
		}
		from.Own[name] = true
		number := reserved.LinkNumber(name)
		if id, isBridge := strings.CutPrefix(link.Alias, networkAlias); isBridge {
			from.Marked.Networks[id] = ipam.Network{Number: number}
		} else if mark, isApp := parseAppAlias(link.Alias); isApp {
			if mark.container {
				mark.index = 0
			}
			interfaces := from.Marked.Apps[mark.app].Interfaces
			interfaces = append(interfaces, make([]ipam.Interface, max(mark.index+1-len(interfaces), 0))...)
			interfaces[mark.index] = ipam.Interface{Number: number, MAC: mark.given.MAC, IP: mark.given.IP}
			from.Marked.Apps[mark.app] = ipam.App{Interfaces: interfaces}
		}
	}
	return from, err
}
