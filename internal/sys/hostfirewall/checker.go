package hostfirewall

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

const (
	// maxWarnings and maxBaseChains bound the chains that are named, and the nftables chains at hooks that are checked.
	maxWarnings, maxBaseChains = 8, 64
	// One check reads at most maxChainRules rules of an nftables chain, maxRules in all, and maxLookups set elements.
	maxChainRules, maxRules, maxLookups = 2_000, 10_000, 2_000
	// legacyInterval is the least time between two polls of legacy iptables.
	legacyInterval = time.Second
)

// Checker keeps the warnings about other programs' firewalls up to date. It checks again only after a change of the sample packets, or of
// a chain or set that a packet has passed.
type Checker struct {
	// OwnTable names the inet and bridge tables that are not checked.
	OwnTable string

	// mutex guards the fields that [Checker.Note] uses.
	mutex sync.Mutex
	// watched has the chains and sets that the last check has read.
	watched map[object]bool
	// basesKnown is false if all chains must be listed again, and verdictsKnown if the base chains' rules must be read again.
	basesKnown, verdictsKnown bool
	// changedChains has the chains that may have become base chains, or ceased to be, since the last check.
	changedChains []object

	bases    []baseChain
	legacy   [len(legacyVersions)]legacyTable
	polled   time.Time
	packets  []Packet
	limiter  kernel.EventLimiter
	warnings []string
}

// object is a chain or a set of nftables.
type object struct {
	family      byte
	table, name string
}

// Note takes an nftables event of another program, and reports whether [Checker.Warnings] should now be called. Any goroutine may call Note.
func (c *Checker) Note(event kernel.Event) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	wasKnown := c.verdictsKnown
	if event.Type == 0 { // Events were lost.
		c.basesKnown, c.verdictsKnown = false, false
		return wasKnown
	}
	family, attrs := event.Data[0], event.Data[4:]
	table := textAt(attrs, unix.NFTA_TABLE_NAME)
	switch event.Type & 0xff {
	case unix.NFT_MSG_NEWCHAIN, unix.NFT_MSG_DELCHAIN:
		// The event of a deleted chain may lack its hook.
		if chain, isBase := parseBaseChain(family, attrs); isBase || c.watched[object{family, table, chain.name}] {
			c.basesKnown, c.verdictsKnown = c.basesKnown && len(c.changedChains) < maxBaseChains, false
			if c.basesKnown {
				c.changedChains = append(c.changedChains, object{family, table, chain.name})
			}
		}
	case unix.NFT_MSG_NEWTABLE:
		c.verdictsKnown = wasKnown && !c.watched[object{family, table, ""}]
	case unix.NFT_MSG_NEWRULE, unix.NFT_MSG_DELRULE, unix.NFT_MSG_NEWSETELEM, unix.NFT_MSG_DELSETELEM:
		// A rule's chain and an element's set have the same attribute number.
		c.verdictsKnown = wasKnown && !c.watched[object{family, table, textAt(attrs, unix.NFTA_RULE_CHAIN)}]
	}
	return wasKnown && !c.verdictsKnown
}

// watch makes later events about an object count. Call it before reading the object.
func (c *Checker) watch(o object) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.watched[o] = true
}

// Warnings names each chain that drops one of the packets, with the cure. It calls packets only if another program has a firewall. While
// another program keeps changing its rules, the result may be some seconds old.
func (c *Checker) Warnings(packets func() []Packet) []string {
	began := time.Now()
	if !c.limiter.Ready(began) {
		return c.warnings
	}
	changed := c.pollLegacy(began)
	c.mutex.Lock()
	// Beyond the bound there may be base chains that only a listing finds.
	listBases, changedChains := !c.basesKnown || len(c.changedChains) > 0 && len(c.bases) == maxBaseChains, c.changedChains
	c.changedChains = nil
	changed, c.basesKnown, c.verdictsKnown = changed || !c.verdictsKnown, true, true
	c.mutex.Unlock()
	if !changed && len(c.bases) == 0 && c.legacy[0].info == nil && c.legacy[1].info == nil {
		return nil
	}
	if now := packets(); changed || !slices.Equal(now, c.packets) {
		c.packets = now
		if err := c.check(listBases, changedChains); err != nil {
			c.Note(kernel.Event{})
		}
		c.limiter.ChargeRead(time.Now(), time.Since(began))
	}
	return c.warnings
}

// Behind reports whether a change in nftables has yet to be checked.
func (c *Checker) Behind() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return !c.verdictsKnown
}

func (c *Checker) pollLegacy(now time.Time) (changed bool) {
	if now.Sub(c.polled) < legacyInterval {
		return false
	}
	for i, version := range legacyVersions {
		table := version.read(c.legacy[i])
		changed, c.legacy[i] = changed || !table.equal(c.legacy[i]), table
	}
	c.polled = now
	return changed
}

func (c *Checker) check(listBases bool, changedChains []object) error {
	reader, err := nft.OpenReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	c.mutex.Lock()
	c.watched = map[object]bool{}
	c.mutex.Unlock()
	if listBases || len(changedChains) > 0 {
		err = c.readBases(reader, listBases, changedChains)
	}
	c.warnings = nil
	steps, ruleset := 0, newRuleset(reader, c.watch)
	for _, base := range c.bases {
		if ruleset.active(base) {
			c.checkChain(base, func(chain string) []rule { return ruleset.rules(object{base.family, base.table, chain}) }, &steps)
		}
	}
	for i, version := range legacyVersions {
		bases, chains := version.parse(c.legacy[i])
		for _, base := range bases {
			c.checkChain(base, func(chain string) []rule { return chains[chain] }, &steps)
		}
	}
	return err
}

// readBases reads the base chains. A listing of all chains takes time in proportion to our own ruleset, so unless list is true, only the
// earlier and the changed chains are read, by name. So are they after a listing that a transaction has interrupted, which may skip chains.
func (c *Checker) readBases(reader *nft.Reader, list bool, changed []object) (err error) {
	var found []baseChain
	add := func(family nft.Family, attrs []byte) {
		chain, isBase := parseBaseChain(byte(family), attrs)
		isOwn := chain.table == c.OwnTable && (family == nft.Inet || family == nft.Bridge)
		if isBase && !isOwn && len(found) < maxBaseChains && !slices.Contains(found, chain) {
			found = append(found, chain)
		}
	}
	if list {
		if err = reader.Chains(add); err == nil {
			c.bases = found
			return nil
		}
	}
	var names []object
	for _, base := range c.bases {
		names = append(names, object{base.family, base.table, base.name})
	}
	for _, o := range append(names, changed...) {
		if readErr := reader.Chain(nft.Family(o.family), o.table, o.name, add); !errors.Is(readErr, unix.ENOENT) {
			err = cmp.Or(err, readErr)
		}
	}
	c.bases = found
	return err
}

func (c *Checker) checkChain(base baseChain, rules func(chain string) []rule, steps *int) {
	found := blocker{baseChain: base, entered: map[string]bool{}}
	for _, p := range c.packets {
		seen := base.family == unix.NFPROTO_INET || base.family == p.family()
		if base.family == unix.NFPROTO_BRIDGE {
			seen, p.In, p.Out = p.bridged(), p.BridgePort, p.BridgePort
		}
		if seen && p.Hook == base.hook && (walk{&p, rules, steps, found.entered}).drops(base) {
			found.add(p)
		}
	}
	if len(found.traffic) > 0 && len(c.warnings) < maxWarnings {
		c.warnings = append(c.warnings, found.warning())
	}
}
