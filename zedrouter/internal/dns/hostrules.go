package dns

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
)

const (
	maxAliases, aliasesPerApp = 8192, 1024
	// Each app can cause this many changes of the firewall a second, after a burst. Further answers wait.
	changesPerSecond, changeBurst = 100, 1000
)

// Watcher keeps the addresses of a domain for the ACL rules that name it. Each address stays for at least ttl.
type Watcher interface {
	// Renew extends the life of the addresses. It reports false if an address is missing, or if checking for them would block.
	Renew(app string, addresses []netip.Addr, ttl time.Duration) bool
	// Learn returns once the rules have the addresses.
	Learn(app string, addresses []netip.Addr, ttl time.Duration) error
}

// hostRules finds the watchers that need a reply's addresses. It remembers the targets of CNAME records, as an app that
// caches such a record later asks for the target alone.
type hostRules struct {
	mutex   sync.Mutex
	aliases quota.Table[aliasKey, domainExpiries]
	changes quota.Rate[string]
}

type aliasKey struct{ network, target string }

// domainExpiries maps each watched domain that a name belongs to, directly or through a CNAME record, to the time when that ends.
type domainExpiries map[string]time.Time

func newHostRules() *hostRules {
	return &hostRules{
		aliases: quota.Table[aliasKey, domainExpiries]{Total: maxAliases, PerOwner: aliasesPerApp},
		changes: quota.Rate[string]{PerSecond: changesPerSecond, Burst: changeBurst},
	}
}

// addDomains adds the watched domains that a reply's addresses belong to: those of the name that
// was asked for, and of each alias on the way.
func (h *hostRules) addDomains(domains domainExpiries, q *request, now time.Time) {
	chain := q.reply.Aliases(q.name)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.addDomainsOf(domains, q.zone, q.name, now)
	for _, alias := range chain {
		if len(domains) > 0 {
			h.rememberAlias(q, alias.Target, domains, now.Add(time.Duration(alias.TTL)*time.Second))
		}
		h.addDomainsOf(domains, q.zone, alias.Target, now)
	}
}

// addDomainsOf adds the watched domains that contain a name, and those with a remembered CNAME record that points to the name.
func (h *hostRules) addDomainsOf(domains domainExpiries, zone *Zone, name string, now time.Time) {
	const longestAlias = 24 * time.Hour
	remembered, _ := h.aliases.Get(aliasKey{zone.Network, name})
	for domain, until := range remembered {
		if until.After(now) && until.After(domains[domain]) && zone.Watched[domain] != nil {
			domains[domain] = until
		}
	}
	for start, last := 0, name == ""; !last; start, last = dns.NextLabel(name, start) {
		if zone.Watched[name[start:]] != nil {
			domains[name[start:]] = now.Add(longestAlias)
		}
	}
}

// rememberAlias limits each domain's expiry to that of a CNAME record, and records the domains for the record's target.
func (h *hostRules) rememberAlias(q *request, target string, domains domainExpiries, expires time.Time) {
	key := aliasKey{q.zone.Network, target}
	remembered, known := h.aliases.Get(key)
	if !known {
		remembered = domainExpiries{}
		// The entry stays in the first app's quota. Otherwise another app could take it over and get it evicted.
		h.aliases.Put(q.app, key, remembered, 1)
	}
	maps.DeleteFunc(remembered, func(domain string, _ time.Time) bool { return q.zone.Watched[domain] == nil })
	for domain, until := range domains {
		if until.After(expires) {
			until, domains[domain] = expires, expires
		}
		if until.After(remembered[domain]) {
			remembered[domain] = until
		}
	}
}

// outdatedWatchers returns the watchers that lack some of a reply's addresses, and renews the addresses in the other
// watchers. It never blocks.
func (h *hostRules) outdatedWatchers(q *request) (outdated []Watcher, addresses []netip.Addr, ttl time.Duration) {
	if len(q.zone.Watched) == 0 {
		return nil, nil, 0
	}
	domains := domainExpiries{}
	if h.addDomains(domains, q, time.Now()); len(domains) == 0 {
		return nil, nil, 0
	}
	addresses, seconds := q.reply.Addresses()
	ttl = time.Duration(seconds) * time.Second
	for domain := range domains {
		if watcher := q.zone.Watched[domain]; len(addresses) > 0 && !watcher.Renew(q.app, addresses, ttl) {
			outdated = append(outdated, watcher)
		}
	}
	return outdated, addresses, ttl
}

// updateFirewall returns once the rules have all of a reply's addresses.
func (h *hostRules) updateFirewall(ctx context.Context, q *request) error {
	outdated, addresses, ttl := h.outdatedWatchers(q)
	for _, watcher := range outdated {
		for !h.mayChange(q.app) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(100 * time.Millisecond):
			}
		}
		if err := watcher.Learn(q.app, addresses, ttl); err != nil {
			return err
		}
	}
	return nil
}

func (h *hostRules) mayChange(app string) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.changes.Allow(app, time.Now())
}
