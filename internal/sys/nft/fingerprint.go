package nft

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/persist"
)

const fingerprintSize = 8

// fingerprints detect whether a chain's rules are still as we wrote them. The kernel lists a rule differently from how it
// was written, and the difference depends on the kernel's version. So each chain is read back right after its transaction,
// and later listings by the same kernel are compared with that first listing.
type fingerprints struct {
	// byChain has each chain's fingerprint, by item name.
	byChain map[string]uint64
	// inherited has the fingerprints that an earlier process stored, until the first reading of the tables.
	inherited map[uint64]bool
	path      string
	// appended counts the fingerprints appended to the file since it was last written whole. It is negative until the first whole write.
	appended int
}

// fingerprint hashes a chain's name, the content that was written to it, and the digest of how the kernel lists it.
func fingerprint(chain *Object, listed uint64) uint64 {
	return digest([]byte(chain.name), binary.BigEndian.AppendUint64(nil, chain.content), binary.BigEndian.AppendUint64(nil, listed))
}

// digestListed hashes rules as the kernel lists them, without their counters.
func digestListed(rules []Rule) uint64 {
	sum, word := fnv.New64a(), make([]byte, 4)
	write := func(kind int, payload []byte) {
		binary.BigEndian.PutUint32(word, uint32(kind<<16|len(payload)))
		_, _ = sum.Write(word)
		_, _ = sum.Write(payload)
	}
	for _, rule := range rules {
		write(0, nil)
		for _, step := range kernel.Attributes(rule.code) {
			name := kernel.Attribute(step, unix.NFTA_EXPR_NAME)
			if write(0, name); string(name) == "counter\x00" {
				continue
			}
			for kind, payload := range kernel.Attributes(kernel.Attribute(step, unix.NFTA_EXPR_DATA)) {
				// An empty attribute is padding, which on some machines depends on the place in the reply.
				if len(payload) > 0 {
					write(kind, payload)
				}
			}
		}
	}
	return sum.Sum64()
}

// load reads the stored fingerprints. A missing, damaged or unreadable file counts as empty. The chains
// are then written again, which does not change what happens to any packet.
func (p *fingerprints) load(path string) {
	data, _ := os.ReadFile(path)
	p.path, p.inherited, p.appended = path, map[uint64]bool{}, -1
	for word := range slices.Chunk(data[:len(data)-len(data)%fingerprintSize], fingerprintSize) {
		p.inherited[binary.BigEndian.Uint64(word)] = true
	}
}

// verify marks the chains of a reading that are not as they were right after we wrote them.
func (p *fingerprints) verify(r *ruleset) {
	verified := make(map[string]uint64, len(r.listed))
	for name, listed := range r.listed {
		chain := r.objects[name]
		if found := fingerprint(chain, listed); p.byChain[name] == found || p.inherited[found] {
			verified[name] = found
		} else if chain.content != invalid {
			chain.content = unverified
		}
	}
	p.byChain, p.inherited = verified, nil
}

// record stores the fingerprints of chains that have just been written. listed has the digest of each chain's listing.
func (p *fingerprints) record(chains []*Object, listed []uint64) {
	if p.byChain == nil {
		p.byChain = map[string]uint64{}
	}
	var data []byte
	for i, chain := range chains {
		p.byChain[chain.name] = fingerprint(chain, listed[i])
		data = binary.BigEndian.AppendUint64(data, p.byChain[chain.name])
	}
	// An outdated fingerprint does no harm, as it also covers what was written to the chain.
	if p.path == "" || p.appended >= 0 && p.appended < len(p.byChain) && appendTo(p.path, data) == nil {
		p.appended += len(chains)
		return
	}
	data = data[:0]
	for _, found := range p.byChain {
		data = binary.BigEndian.AppendUint64(data, found)
	}
	if p.appended = 0; persist.WriteFileUnsynced(p.path, data) != nil {
		p.appended = -1 // At worst, the next process writes these chains again.
	}
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
