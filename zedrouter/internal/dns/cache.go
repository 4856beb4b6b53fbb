package dns

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/miekg/dns"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/dnswire"
)

const (
	cacheBytes, cacheBytesPerApp = 2 << 20, 512 << 10
	// entryBytes and recordBytes are the memory overhead of an entry and of each record. entryBytes also bounds the number of entries.
	entryBytes, recordBytes = 320, 16
	// maxCacheTTL bounds how long a wrong answer lives on, in seconds.
	maxCacheTTL = 3600
	// maxFallbackTTL replaces maxCacheTTL for a reply that is not from the first upstream. The first upstream may be the only one that
	// knows the site's private names.
	maxFallbackTTL = 5
)

// cacheKey holds a whole query. A cached reply answers only the question that it was given to, so none of its records can
// poison another name.
type cacheKey struct {
	scope unique.Handle[string]
	query string
}

func keyOf(zone *Zone, query dnswire.Message) cacheKey {
	canonical, shareable := query.AppendCanonical(make([]byte, 0, 128))
	if !shareable {
		return cacheKey{}
	}
	return cacheKey{zone.cacheScope(), string(canonical)}
}

// message returns the query to send upstream.
func (k cacheKey) message() dnswire.Message {
	query, _ := dnswire.Parse([]byte(k.query))
	return query
}

type cacheEntry struct {
	reply  dnswire.Message
	stored time.Time
	ttl    uint32
}

// cache keeps upstreams' replies as bytes.
type cache struct {
	mutex   sync.Mutex
	entries quota.Table[cacheKey, cacheEntry]
}

func newCache() *cache {
	return &cache{entries: quota.Table[cacheKey, cacheEntry]{Total: cacheBytes, PerOwner: cacheBytesPerApp}}
}

// get returns a copy of a reply, with its TTLs counted down.
func (c *cache) get(key cacheKey, now time.Time) (dnswire.Message, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry, found := c.entries.Get(key)
	if !found {
		return dnswire.Message{}, false
	}
	age := uint32(now.Sub(entry.stored) / time.Second)
	if age >= entry.ttl {
		c.entries.Delete(key)
		return dnswire.Message{}, false
	}
	reply := entry.reply.Clone()
	for _, r := range reply.Records {
		if r.Type != dns.TypeOPT {
			reply.SetTTL(r, reply.TTL(r)-age)
		}
	}
	return reply, true
}

// put stores a copy of a cacheable reply for at most maxTTL seconds.
func (c *cache) put(app string, key cacheKey, reply dnswire.Message, maxTTL uint32, now time.Time) {
	reply = reply.Clone()
	ttl := min(cacheTTL(reply), maxTTL)
	if ttl == 0 {
		return
	}
	reply.SetFlags(dnswire.Authoritative, 0)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries.Put(app, key, cacheEntry{reply, now, ttl}, entryBytes+len(key.query)+cap(reply.Bytes)+recordBytes*cap(reply.Records))
}

// cacheTTL returns for how many seconds a reply may be cached. A negative reply needs an SOA record, and cacheTTL lowers that record's TTL
// in the reply to the zone's minimum (RFC 2308, section 5).
func cacheTTL(reply dnswire.Message) uint32 {
	code := reply.Flags(dnswire.Rcode)
	if reply.Incomplete || reply.Flags(dnswire.Truncated) != 0 || code != dns.RcodeSuccess && code != dns.RcodeNameError {
		return 0
	}
	if code == dns.RcodeNameError || !slices.ContainsFunc(reply.Records, func(r dnswire.Record) bool {
		return r.Section == dnswire.Answer && (r.Type == reply.Type() || reply.Type() == dns.TypeANY)
	}) {
		const shortestSOA = 22
		soa, found := lists.Find(reply.Records, func(r dnswire.Record) bool {
			return r.Section == dnswire.Authority && r.Type == dns.TypeSOA && len(reply.Data(r)) >= shortestSOA
		})
		if !found {
			return 0
		}
		data := reply.Data(soa)
		reply.SetTTL(soa, min(reply.TTL(soa), binary.BigEndian.Uint32(data[len(data)-4:])))
	}
	ttl := uint32(maxCacheTTL)
	for _, r := range reply.Records {
		if r.Type != dns.TypeOPT {
			ttl = min(ttl, reply.TTL(r))
		}
	}
	return ttl
}
