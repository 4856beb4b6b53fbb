package hostfirewall

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

// ruleset reads the chains and set elements of nftables as the packets of one check reach them.
type ruleset struct {
	reader    *nft.Reader
	watch     func(object)
	chains    map[object][]rule
	keySizes  map[object]int
	elements  map[elementKey]lookupResult
	rulesRead int
}

type elementKey struct {
	set object
	key string
}

type lookupResult struct {
	element []byte
	err     error
}

func newRuleset(reader *nft.Reader, watch func(object)) *ruleset {
	return &ruleset{reader: reader, watch: watch, chains: map[object][]rule{}, keySizes: map[object]int{}, elements: map[elementKey]lookupResult{}}
}

// active reports whether a chain's table exists and is not dormant.
func (r *ruleset) active(base baseChain) bool {
	r.watch(object{base.family, base.table, ""})
	r.watch(object{base.family, base.table, base.name})
	attrs, err := r.reader.Table(nft.Family(base.family), base.table)
	return err == nil && numberAt(attrs, unix.NFTA_TABLE_FLAGS)&unix.NFT_TABLE_F_DORMANT == 0
}

func (r *ruleset) rules(chain object) []rule {
	rules, read := r.chains[chain]
	if read {
		return rules
	}
	r.watch(chain)
	m := machine{
		keySize: func(set string) int { return r.keySize(object{chain.family, chain.table, set}) },
		lookup: func(set string, key []byte) ([]byte, error) {
			return r.lookUp(object{chain.family, chain.table, set}, key)
		},
	}
	add := func(listed []byte) bool {
		expressions := bytes.Clone(listed)
		rules = append(rules, func(p *Packet) (match, verdict) { return m.run(expressions, p) })
		r.rulesRead++
		return r.rulesRead < maxRules && len(rules) < maxChainRules
	}
	if r.rulesRead >= maxRules || r.reader.Rules(nft.Family(chain.family), chain.table, chain.name, add) != nil {
		rules = append(rules, unread)
	}
	r.chains[chain] = rules
	return rules
}

// keySize returns zero if the set cannot be read.
func (r *ruleset) keySize(set object) int {
	size, read := r.keySizes[set]
	if !read {
		r.watch(set)
		attrs, _ := r.reader.Set(nft.Family(set.family), set.table, set.name)
		size = numberAt(attrs, unix.NFTA_SET_KEY_LEN)
		r.keySizes[set] = size
	}
	return size
}

func (r *ruleset) lookUp(set object, key []byte) ([]byte, error) {
	result, read := r.elements[elementKey{set, string(key)}]
	if !read {
		if len(key) == 0 || len(r.elements) >= maxLookups {
			return nil, unix.E2BIG
		}
		result.element, result.err = r.reader.Element(nft.Family(set.family), set.table, set.name, key)
		r.elements[elementKey{set, string(key)}] = result
	}
	return result.element, result.err
}
