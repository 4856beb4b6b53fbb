package intent

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// A link's alias says what the link is for and what was allocated to it, so that a lost record can be rebuilt.

const (
	// NetworkAlias begins the alias of a network's bridge. The network's ID follows it.
	NetworkAlias = "holdfast network "
	appAlias     = "holdfast app "
	uplinkAlias  = "holdfast uplink "
	// switchedPrefix goes before the address of an app on a switch network.
	switchedPrefix = "switch:"
	// handoverSuffix goes after the position of a link whose other end a container runtime takes.
	handoverSuffix = ",handover"
)

// AppAlias is the content of the alias of an app's link.
type AppAlias struct {
	Index int
	Given ipam.Interface
	// Address is the interface's IPv4 address, if any.
	Address  netip.Prefix
	Switched bool
	App      string
	// Container is true if Index is a container's slot, and not a position in the app.
	Container bool
	Handover  bool
}

func peerOf(i *site.Interface) Peer {
	p := Peer{Namespace: i.App.Namespace, Index: i.Index, Switched: i.Net.Bridged()}
	if i.App.HandedOver() {
		p.Namespace, p.Handover = "", true
	}
	if i.Allocation.IP.IsValid() {
		p.Address = i.Prefixes()[0]
	}
	return p
}

func aliasOf(i *site.Interface) string {
	p := peerOf(i)
	address, _ := p.Address.MarshalText()
	if p.Switched {
		address = append([]byte(switchedPrefix), address...)
	}
	position := strconv.Itoa(i.Index)
	if c := i.App.Container; c != nil {
		position += fmt.Sprintf(",%.40s,%.8s", c.Network, c.Namespace.Boot)
	}
	if p.Handover {
		position += handoverSuffix
	}
	return appAlias + "eth" + position + " " + i.Allocation.MAC.String() + " " + string(address) + " " + i.App.ID
}

// ParseAppAlias reads the alias of an app's link. It reports false for any other alias.
func ParseAppAlias(alias string) (mark AppAlias, ok bool) {
	_, alias = SplitAlias(alias)
	rest, ok := strings.CutPrefix(alias, appAlias+"eth")
	fields := strings.SplitN(rest, " ", 4)
	if !ok || len(fields) != 4 {
		return AppAlias{}, false
	}
	fields[2], mark.Switched = strings.CutPrefix(fields[2], switchedPrefix)
	if mark.Given.MAC.UnmarshalText([]byte(fields[1])) != nil || mark.Address.UnmarshalText([]byte(fields[2])) != nil {
		return AppAlias{}, false
	}
	mark.Handover = strings.HasSuffix(fields[0], handoverSuffix)
	fields[0], _, mark.Container = strings.Cut(fields[0], ",")
	index, err := strconv.ParseUint(fields[0], 10, 16)
	mark.Index, mark.Given.IP, mark.App = int(index), mark.Address.Addr(), fields[3]
	return mark, err == nil
}
