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
	// Each app can bring about this many changes of the firewall a second, after a burst. Further answers wait.
	changesPerSecond, changeBurst = 100, 1000
)

// Watcher holds the addresses of a domain for the rules that name it. Each is good for at least ttl.
type Watcher interface {
	// Renew succeeds if the watcher has all the addresses already, and can say so without waiting.
	Renew(app string, addresses []netip.Addr, ttl time.Duration) bool
	// Learn returns once the rules have the addresses.
	Learn(app string, addresses []netip.Addr, ttl time.Duration) error
}

// hostRules finds the watchers that must hear of a reply. It remembers the targets of aliases, as
// an app that caches a CNAME record later asks for the target alone.
type hostRules struct {
	mutex   sync.Mutex
	aliases quota.Table[aliasKey, credits]
	changes quota.Rate[string]
}

type aliasKey struct{ network, target string }

// credits has the watched domains that a name stands for, and until when.
type credits map[string]time.Time

func newHostRules() *hostRules {
	return &hostRules{
		aliases: quota.Table[aliasKey, credits]{Total: maxAliases, PerOwner: aliasesPerApp},
		changes: quota.Rate[string]{PerSecond: changesPerSecond, Burst: changeBurst},
	}
}

// addDomains adds the watched domains that a reply's addresses belong to: those of the name that
// was asked for, and of each alias on the way.
func (h *hostRules) addDomains(domains credits, q *request, now time.Time) {
	chain := q.reply.Aliases(q.name)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.credit(domains, q.zone, q.name, now)
	for _, alias := range chain {
		if len(domains) > 0 {
			h.remember(q, alias.Target, domains, now.Add(time.Duration(alias.TTL)*time.Second))
		}
		h.credit(domains, q.zone, alias.Target, now)
	}
}

// credit adds the watched domains that a name is in, or that have it as the target of an alias.
func (h *hostRules) credit(domains credits, zone *Zone, name string, now time.Time) {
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

// remember shortens each credit to the life of an alias, and notes it for the alias's target.
func (h *hostRules) remember(q *request, target string, domains credits, expires time.Time) {
	key := aliasKey{q.zone.Network, target}
	remembered, known := h.aliases.Get(key)
	if !known {
		remembered = credits{}
		// It stays on this account, or a greedy app could take over another's aliases and lose them.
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

// lesson is a reply's addresses, with the watchers that do not have them yet.
type lesson struct {
	addresses []netip.Addr
	ttl       time.Duration
	lacking   []Watcher
}

// lessonOf does not wait.
func (h *hostRules) lessonOf(q *request) (l lesson) {
	if len(q.zone.Watched) == 0 {
		return l
	}
	domains := credits{}
	if h.addDomains(domains, q, time.Now()); len(domains) == 0 {
		return l
	}
	addresses, seconds := q.reply.Addresses()
	l = lesson{addresses: addresses, ttl: time.Duration(seconds) * time.Second}
	for domain := range domains {
		if watcher := q.zone.Watched[domain]; len(addresses) > 0 && !watcher.Renew(q.app, addresses, l.ttl) {
			l.lacking = append(l.lacking, watcher)
		}
	}
	return l
}

// teach returns once the rules have all of a reply's addresses.
func (h *hostRules) teach(ctx context.Context, q *request) error {
	l := h.lessonOf(q)
	for _, watcher := range l.lacking {
		for !h.mayChange(q.app) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(100 * time.Millisecond):
			}
		}
		if err := watcher.Learn(q.app, l.addresses, l.ttl); err != nil {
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
