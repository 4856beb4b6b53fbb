package kernel

import (
	"strings"

	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
)

// IPv4Forwarding is the key of the sysctl that lets the node forward the IPv4 packets which come in on a link.
const IPv4Forwarding = "forwarding"

const overrideSuffix = "-overridden"

// witnessPath returns a sysctl that holdfast leaves off, and that the kernel switches on when another program enables the forwarding of
// this setting for the whole node. It returns "" for other settings.
func (s Setting) witnessPath() string {
	switch {
	case s.Key == IPv4Forwarding:
		return SysctlPath("ipv4", AllLinks, IPv4Forwarding)
	case s.Key == IPv6Forwarding && s.Link == AllLinks:
		return forwardingPath(newLinks) // [IPv6Forwarder] restores it after our own write.
	}
	return ""
}

// EnabledNodeWide reports whether another program has enabled the forwarding of this setting for the whole node.
func (s Setting) EnabledNodeWide() bool {
	path := s.witnessPath()
	return path != "" && ReadSysctl(path) == "1"
}

// overrideKey is the ledger entry which says that the setting was off when holdfast changed it, although its witness was on. The entry has
// no earlier value, so no release restores anything from it.
func (s Setting) overrideKey() ledger.Key {
	return ledger.Key{Kind: ledger.Setting, Name: s.Key + overrideSuffix, Link: s.Link}
}

// HandOver forgets the earlier value of each forwarding sysctl that another program has enabled since holdfast did. Such a sysctl then
// belongs to the other program, and is never restored. Call HandOver before each pass.
func (d *SettingDriver) HandOver() {
	for key := range d.ledger.Entries(ledger.Setting) {
		s := Setting{Link: key.Link, Key: key.Name}
		if s.witnessPath() == "" {
			continue
		}
		switch _, overridden := d.ledger.Get(s.overrideKey()); {
		case s.EnabledNodeWide() == overridden:
		case overridden:
			d.ledger.Forget(s.overrideKey())
		default:
			d.ledger.Forget(key)
		}
	}
}

// Reclaim notes that holdfast has switched a forwarding sysctl on, if the sysctl is on. It replaces the entries of a lost ledger. nodeWide
// says whether [Setting.EnabledNodeWide] was true already while holdfast had the sysctl.
func (d *SettingDriver) Reclaim(s Setting, nodeWide bool) {
	if ReadSysctl(s.path()) != "1" {
		return
	}
	if d.ledger.Note(s.LedgerKey(), "0"); nodeWide {
		d.ledger.Note(s.overrideKey(), "")
	}
}

// SettingName returns the name of the setting that a ledger entry is about.
func SettingName(key ledger.Key) string {
	key.Name = strings.TrimSuffix(key.Name, overrideSuffix)
	return key.String()
}
