package ledger

import "strings"

// Kind says what an entry records.
type Kind int

// The kinds of entry.
const (
	// unknown is an entry that a later release has stored.
	unknown Kind = iota
	// Setting is a sysctl, MTU or state of a link.
	Setting
	// Address is an address that holdfast has added to a link.
	Address
	// SLAAC says that a link's advertised addresses and routes are there because holdfast asked for them.
	SLAAC
	// Namespace is the path of another program's network namespace, so that holdfast can clean up
	// in it after the config has stopped naming it.
	Namespace
	// InOVS is the name of a link whose number OVS may still have in a flow or port. The number must not be reused yet.
	InOVS
	// AdoptedLink is a bond or VLAN that another program has made. Its value is the link's earlier settings.
	AdoptedLink
	// DisplacedRoute is another program's route that holdfast has deleted. Its value is the kernel's description of the route.
	DisplacedRoute
	// FoundAddress is another program's permanent address that an adopted port uses. Its value is the ID of the boot.
	FoundAddress
	// identity says which link had a name when changes to it were recorded.
	identity
)

// Key identifies an entry.
type Key struct {
	Kind Kind
	// Name is that of the setting, the address with its prefix length, the namespace's path, the link's name, or a route.
	Name string
	// Link is the link that the entry is about, except in a [Namespace] or [InOVS] entry.
	Link string
}

var prefixes = map[Kind]string{
	SLAAC: "slaac", Namespace: "namespace ", InOVS: "in OVS: ", AdoptedLink: "earlier settings", DisplacedRoute: "route to ", FoundAddress: "found ",
	identity: "identity of ",
}

// String returns the key as it is stored. Released versions read this text, so it never changes.
func (k Key) String() string {
	if k.Link != "" {
		return prefixes[k.Kind] + k.Name + " on " + k.Link
	}
	return prefixes[k.Kind] + k.Name
}

func parseKey(text string) Key {
	for _, kind := range []Kind{Namespace, InOVS, identity} {
		if name, found := strings.CutPrefix(text, prefixes[kind]); found {
			return Key{Kind: kind, Name: name}
		}
	}
	name, link, _ := strings.Cut(text, " on ")
	switch {
	case link != "" && name == prefixes[AdoptedLink]:
		return Key{Kind: AdoptedLink, Link: link}
	case link != "" && strings.HasPrefix(name, prefixes[DisplacedRoute]):
		return Key{DisplacedRoute, strings.TrimPrefix(name, prefixes[DisplacedRoute]), link}
	case link != "" && strings.HasPrefix(name, prefixes[FoundAddress]):
		return Key{FoundAddress, strings.TrimPrefix(name, prefixes[FoundAddress]), link}
	case link == "" || strings.Contains(name, " "):
		return Key{Kind: unknown, Name: text}
	case name == prefixes[SLAAC]:
		return Key{Kind: SLAAC, Link: link}
	case strings.ContainsAny(name, ".:"):
		return Key{Address, name, link}
	}
	return Key{Setting, name, link}
}
