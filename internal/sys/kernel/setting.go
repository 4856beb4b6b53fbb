package kernel

import (
	"context"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/ledger"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// The keys of the settings that are not a link's IPv4 sysctls. The keys of a link's IPv6 sysctls begin with [IPv6Setting].
const (
	UpSetting   = "up"
	MTUSetting  = "mtu"
	IPv6Setting = "ipv6/"
	// IPv6Forwarding makes the node forward IPv6 only if it is set on [AllLinks].
	IPv6Forwarding = IPv6Setting + "forwarding"
	// FilterTagged, set on [AllLinks], makes bridges hand tagged frames to the IP firewall too.
	FilterTagged = "bridge-nf-filter-vlan-tagged"
	// ConntrackAccounting, set on [AllLinks], makes conntrack count the packets and bytes of each new connection.
	ConntrackAccounting = "nf_conntrack_acct"
)

// AllLinks takes the place of a link's name in a setting that applies to the whole node.
const AllLinks = "all"

// Setting is a sysctl, MTU or up state that holdfast sets. The earlier value is restored when holdfast no longer needs the setting.
type Setting struct {
	Ownership
	Link  string
	Key   string
	Value string
}

// Name implements [reconcile.Item].
func (s Setting) Name() string { return s.LedgerKey().String() }

// LedgerKey is the key of the setting's earlier value.
func (s Setting) LedgerKey() ledger.Key {
	return ledger.Key{Kind: ledger.Setting, Name: s.Key, Link: s.Link}
}

func (s Setting) path() string {
	if s.Key == FilterTagged {
		return "/proc/sys/net/bridge/" + s.Key
	}
	if s.Key == ConntrackAccounting {
		return "/proc/sys/net/netfilter/" + s.Key
	}
	if key, isIPv6 := strings.CutPrefix(s.Key, IPv6Setting); isIPv6 {
		return SysctlPath("ipv6", s.Link, key)
	}
	return SysctlPath("ipv4", s.Link, s.Key)
}

// Read returns the present value, or "" if there is no such link or setting.
func (s Setting) Read(links Links) string {
	link := links.ByName[s.Link]
	switch {
	case s.Link == AllLinks:
	case link == nil:
		return ""
	case s.Key == UpSetting:
		return strconv.FormatBool(link.Up)
	case s.Key == MTUSetting:
		return strconv.Itoa(link.MTU)
	}
	return ReadSysctl(s.path())
}

func (d *SettingDriver) write(s Setting, links Links, value string) error {
	switch s.Key {
	case UpSetting:
		return d.Host.SetLinkUp(s.Link, value == "true")
	case MTUSetting:
		mtu, _ := strconv.Atoi(value)
		return d.Host.SetLink(s.Link, Uint32(unix.IFLA_MTU, mtu))
	case IPv6Forwarding:
		return d.Forwarder.Set(links, s.Link, value)
	}
	return WriteSysctl(s.path(), value)
}

// SettingDriver reconciles settings. Deleting a setting restores its earlier value.
type SettingDriver struct {
	SerialDriver[Setting]
	// Forwarder is needed for [IPv6Forwarding] alone.
	Forwarder *IPv6Forwarder
	ledger    *ledger.Ledger
	wanted    []Setting
	needs     []reconcile.Need
}

// NewSettingDriver returns a driver that keeps the earlier values in ledger. needs are the
// dependencies of every setting whose earlier value is to be restored.
func NewSettingDriver(h *Host, ledger *ledger.Ledger, needs ...reconcile.Need) *SettingDriver {
	d := &SettingDriver{ledger: ledger, needs: needs}
	d.SerialDriver = SerialDriver[Setting]{h, d.change}
	return d
}

func (d *SettingDriver) change(links Links, change reconcile.Change[Setting]) error {
	if change.Want != nil {
		return d.write(*change.Want, links, change.Want.Value)
	}
	if before, noted := d.ledger.Get(change.Have.LedgerKey()); noted {
		return d.write(*change.Have, links, before)
	}
	return nil
}

// Expect tells the driver which settings the next pass wants, so that Observe reads them.
func (d *SettingDriver) Expect(wanted []Setting) { d.wanted = wanted }

// ApplyBatch stores the earlier values in the ledger, and then changes the settings. It goes on if the ledger cannot be stored,
// because a failing disk must not cut the node off the network. The ledger's owner reports that error.
func (d *SettingDriver) ApplyBatch(ctx context.Context, changes []reconcile.Change[Setting]) []error {
	for _, change := range changes {
		if change.Want != nil && change.Have != nil {
			d.ledger.Note(change.Have.LedgerKey(), change.Have.Value)
			if change.Have.EnabledNodeWide() {
				d.ledger.Note(change.Have.overrideKey(), "")
			}
		}
	}
	_ = d.ledger.Store()
	return d.SerialDriver.ApplyBatch(ctx, changes)
}

// Observe implements [reconcile.Driver].
func (d *SettingDriver) Observe() (map[string]Setting, error) {
	links, err := d.Host.Links()
	observed := map[string]Setting{}
	for key, before := range d.ledger.Entries(ledger.Setting) {
		s := Setting{Ownership: Ownership{For: key.Link, Requires: d.needs}, Link: key.Link, Key: key.Name}
		if s.Value = s.Read(links); before != "" && s.Value != "" && s.Value != before {
			observed[s.Name()] = s
		}
	}
	for _, s := range d.wanted {
		// A wanted setting exists whatever its value, so it gets no dependencies: no item must wait for its removal.
		if s.Value, s.Requires = s.Read(links), nil; s.Value != "" {
			observed[s.Name()] = s
		}
	}
	return observed, err
}

// Compare implements [reconcile.Driver].
func (*SettingDriver) Compare(have, want Setting) reconcile.Difference {
	return UpdateUnless(have.Value == want.Value)
}

// SideEffect implements [reconcile.Witness]. No program can delete a setting, so one that is missing has gone with its link.
func (*SettingDriver) SideEffect(change reconcile.Change[Setting]) bool { return change.Have == nil }
