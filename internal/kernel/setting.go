package kernel

import (
	"maps"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// The settings that are not IPv4 sysctls.
const (
	UpSetting  = "up"
	MTUSetting = "mtu"
)

// Setting is a value on a link that holdfast did not make.
type Setting struct {
	Ties
	Link string
	// Key is [UpSetting], [MTUSetting], or the name of one of the link's IPv4 sysctls.
	Key   string
	Value string
}

// Name implements [reconcile.Item].
func (s Setting) Name() string { return s.Key + " on " + s.Link }

func (s Setting) read(links Links) string {
	link := links.ByName[s.Link]
	switch {
	case link == nil:
		return ""
	case s.Key == UpSetting:
		return strconv.FormatBool(link.Up)
	case s.Key == MTUSetting:
		return strconv.Itoa(link.MTU)
	}
	return ReadSysctl(SysctlPath("ipv4", s.Link, s.Key))
}

func (s Setting) write(c *Conn, value string) error {
	switch s.Key {
	case UpSetting:
		return c.SetLinkUp(s.Link, value == "true")
	case MTUSetting:
		mtu, _ := strconv.Atoi(value)
		return c.SetLink(s.Link, Uint32(unix.IFLA_MTU, mtu))
	}
	return WriteSysctl(SysctlPath("ipv4", s.Link, s.Key), value)
}

// Ledger stands in for an owner mark on what cannot carry one. It notes, by item name, what
// holdfast changes on other owners' links and how it was before.
type Ledger struct {
	mutex   sync.Mutex
	entries map[string]string
	store   func(map[string]string) error
	// unstored is true while the entries in memory are ahead of those on disk.
	unstored bool
}

// NewLedger returns a ledger with the entries that store was last given.
func NewLedger(entries map[string]string, store func(map[string]string) error) *Ledger {
	return &Ledger{entries: maps.Clone(entries), store: store}
}

// Get returns an entry.
func (l *Ledger) Get(name string) (before string, noted bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	before, noted = l.entries[name]
	return before, noted
}

// Note adds an entry, unless there is one.
func (l *Ledger) Note(name, before string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if _, noted := l.entries[name]; !noted {
		l.entries[name], l.unstored = before, true
	}
}

// Prune drops the entries that are no longer needed.
func (l *Ledger) Prune(needed func(name string) bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for name := range l.entries {
		if !needed(name) {
			delete(l.entries, name)
			l.unstored = true
		}
	}
}

// Store makes the entries durable. Call it between noting a change and making it.
func (l *Ledger) Store() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !l.unstored {
		return nil
	}
	err := l.store(l.entries)
	l.unstored = err != nil
	return err
}

// Entries returns a copy of the entries.
func (l *Ledger) Entries() map[string]string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return maps.Clone(l.entries)
}

// SettingDriver reconciles settings. Deleting one gives it back the value that it had before.
type SettingDriver struct {
	Serial[Setting]
	ledger *Ledger
	wanted []Setting
	needs  []reconcile.Need
}

// NewSettingDriver returns a driver that keeps its record in ledger. The needs are those of
// every setting that exists.
func NewSettingDriver(h *Host, ledger *Ledger, needs ...reconcile.Need) *SettingDriver {
	return &SettingDriver{ledger: ledger, needs: needs, Serial: Serial[Setting]{h, func(_ Links, change reconcile.Change[Setting]) error {
		if change.Want != nil {
			return change.Want.write(h.Conn, change.Want.Value)
		}
		if before, noted := ledger.Get(change.Have.Name()); noted {
			return change.Have.write(h.Conn, before)
		}
		return nil
	}}}
}

// Expect tells the driver what the next pass wants, and notes in the ledger what it will change.
func (d *SettingDriver) Expect(wanted []Setting) {
	d.wanted = wanted
	links, _ := d.Host.Links()
	for _, s := range wanted {
		if now := s.read(links); now != s.Value && now != "" {
			d.ledger.Note(s.Name(), now)
		}
	}
}

// Observe implements [reconcile.Driver].
func (d *SettingDriver) Observe() (map[string]Setting, error) {
	links, err := d.Host.Links()
	observed := map[string]Setting{}
	for name, before := range d.ledger.Entries() {
		key, link, _ := strings.Cut(name, " on ")
		s := Setting{Ties: Ties{For: link, Requires: d.needs}, Link: link, Key: key}
		// Only a setting's entry has an earlier value.
		if s.Value = s.read(links); before != "" && s.Value != "" && s.Value != before {
			observed[name] = s
		}
	}
	for _, s := range d.wanted {
		if s.Value = s.read(links); s.Value != "" {
			observed[s.Name()] = s
		}
	}
	return observed, err
}

// Compare implements [reconcile.Driver].
func (*SettingDriver) Compare(have, want Setting) reconcile.Difference {
	return UpdateUnless(have.Value == want.Value)
}
