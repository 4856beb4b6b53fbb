package nft

import (
	"bytes"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// Special values of Object.content. They differ from the content of any intended object, so the object is written again.
const (
	// invalid marks an object whose own properties are wrong.
	invalid = 1
	// unverified marks a chain whose rules are not known to be as we wrote them.
	unverified = 2
)

// Kernel constants that package unix lacks.
const (
	chainFlags, chainBinding      = 10, 1 << 2 // NFTA_CHAIN_FLAGS and NFT_CHAIN_BINDING
	setExpression, setExpressions = 17, 18     // NFTA_SET_EXPR and NFTA_SET_EXPRESSIONS
	elementExpressions, catchAll  = 11, 1 << 1 // NFTA_SET_ELEM_EXPRESSIONS and NFT_SET_ELEM_CATCHALL
)

// ruleset is one reading of the kernel.
type ruleset struct {
	objects map[string]*Object
	// learnt has the addresses in each learnt set.
	learnt map[string][]netip.Addr
	// listed has a digest of each chain's rules as the kernel lists them, by the chain's item name.
	listed map[string]uint64
}

func (r *ruleset) add(o *Object) { r.objects[o.name] = o }

// read lists our tables. earlier has the objects that the tables were last known to have.
func (s *socket) read(earlier map[string]*Object) (*ruleset, error) {
	r := &ruleset{objects: map[string]*Object{}, learnt: map[string][]netip.Addr{}, listed: map[string]uint64{}}
	for _, f := range []Family{Inet, Bridge} {
		err := s.list(unix.NFT_MSG_GETTABLE, 0, f, text(nil, unix.NFTA_TABLE_NAME, s.table), func(_ Family, attrs []byte) {
			table := f.Table()
			if numberAt(attrs, unix.NFTA_TABLE_FLAGS) != 0 {
				table.content = invalid
			}
			r.add(table)
		})
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err := errors.Join(err, s.readChains(f, r, earlier), s.readSets(f, r)); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (s *socket) readChains(f Family, r *ruleset, earlier map[string]*Object) error {
	rules, err := s.readRules(f, "")
	if err != nil {
		return err
	}
	add := func(_ Family, attrs []byte) {
		// A bound chain belongs to a rule that another program has added, and is deleted with that rule.
		if textAt(attrs, unix.NFTA_CHAIN_TABLE) == s.table && numberAt(attrs, chainFlags)&chainBinding == 0 {
			r.addChain(f, attrs, rules[textAt(attrs, unix.NFTA_CHAIN_NAME)])
		}
	}
	if err := s.list(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, f, nil, add); err != nil {
		return err
	}
	// Chains cannot be listed by table, so the dump skips one of our chains for each chain that another
	// table loses meanwhile. The kernel does not flag the dump as interrupted if the lost chains were part
	// of a failed transaction. So ask for each missing chain by name.
	expected := slices.Collect(maps.Keys(rules))
	for _, o := range earlier {
		if o.IsChain(f, "") && rules[o.label] == nil {
			expected = append(expected, o.label)
		}
	}
	for _, name := range expected {
		if r.objects[f.ChainNeed(name, "").Key.Name] == nil {
			filter := text(text(nil, unix.NFTA_CHAIN_TABLE, s.table), unix.NFTA_CHAIN_NAME, name)
			err = errors.Join(err, kernel.IgnoreAbsent(s.list(unix.NFT_MSG_GETCHAIN, 0, f, filter, add)))
		}
	}
	return err
}

func (r *ruleset) addChain(f Family, attrs []byte, rules []Rule) {
	var hook *Hook
	kind := nftables.ChainType(textAt(attrs, unix.NFTA_CHAIN_TYPE))
	if at := kernel.Attribute(attrs, unix.NFTA_CHAIN_HOOK); at != nil {
		hook = &Hook{NAT: kind == nftables.ChainTypeNAT, Number: numberAt(at, unix.NFTA_HOOK_HOOKNUM), Priority: int32(numberAt(at, unix.NFTA_HOOK_PRIORITY))}
	}
	chain := f.Chain(textAt(attrs, unix.NFTA_CHAIN_NAME), hook, rules...)
	if kind == nftables.ChainTypeRoute {
		chain.shape += string(kind)
	}
	if hook != nil && numberAt(attrs, unix.NFTA_CHAIN_POLICY) != policyAccept {
		chain.content = invalid
	}
	chain.rules, r.listed[chain.name] = nil, digestListed(rules)
	r.add(chain)
}

// readRules returns rules by chain name: those of one chain, or of all chains if chain is "".
func (s *socket) readRules(f Family, chain string) (map[string][]Rule, error) {
	rules, filter := map[string][]Rule{}, text(nil, unix.NFTA_RULE_TABLE, s.table)
	if chain != "" {
		filter = text(filter, unix.NFTA_RULE_CHAIN, chain)
	}
	return rules, s.list(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, f, filter, func(_ Family, attrs []byte) {
		code := bytes.Clone(kernel.Attribute(attrs, unix.NFTA_RULE_EXPRESSIONS))
		rule := Rule{term{code: code, needs: listedNeeds(code)}, "not ours"}
		if notes := kernel.Attribute(attrs, unix.NFTA_RULE_USERDATA); len(notes) > 2 && notes[0] == byte(userdata.TypeComment) {
			rule.comment = unix.ByteSliceToString(notes[2:])
		}
		chain := textAt(attrs, unix.NFTA_RULE_CHAIN)
		rules[chain] = append(rules[chain], rule)
	})
}

// listedNeeds finds the sets and chains that a rule in the kernel uses. Another program may have written it.
func listedNeeds(code []byte) (needs []need) {
	for _, step := range kernel.Attributes(code) {
		data := kernel.Attribute(step, unix.NFTA_EXPR_DATA)
		switch string(kernel.Attribute(step, unix.NFTA_EXPR_NAME)) {
		case "lookup\x00":
			needs = append(needs, need{readSet: textAt(data, unix.NFTA_LOOKUP_SET)})
		case "dynset\x00":
			needs = append(needs, need{writtenSet: textAt(data, unix.NFTA_DYNSET_SET_NAME)})
		case "immediate\x00":
			needs = append(needs, need{chain: textAt(data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN)})
		}
	}
	return needs
}

// readBack returns, for each of these chains, the digest of its rules as the kernel lists them.
func (s *socket) readBack(chains []*Object) ([]uint64, error) {
	listed := make([]uint64, len(chains))
	for i, chain := range chains {
		rules, err := s.readRules(chain.family, chain.label)
		if err != nil {
			return nil, err
		}
		listed[i] = digestListed(rules[chain.label])
	}
	return listed, nil
}

func (s *socket) readSets(f Family, r *ruleset) error {
	var names []string
	ours := text(nil, unix.NFTA_SET_TABLE, s.table)
	err := s.list(unix.NFT_MSG_GETSET, unix.NLM_F_DUMP, f, ours, func(_ Family, attrs []byte) {
		// An anonymous set belongs to a rule that another program has added, and is deleted with that rule.
		name, flags := textAt(attrs, unix.NFTA_SET_NAME), numberAt(attrs, unix.NFTA_SET_FLAGS)
		if flags&unix.NFT_SET_ANONYMOUS != 0 {
			return
		}
		r.add(f.setObject(name, attrs))
		// Skip the elements of a set that rules fill. Also skip those of an interval set: we make none, so it is deleted as a whole.
		if flags&(unix.NFT_SET_EVAL|unix.NFT_SET_INTERVAL) == 0 {
			names = append(names, name)
		}
	})
	for _, name := range names {
		err = errors.Join(err, s.readElements(f, name, func(element []byte) { r.addElement(f, name, element) }))
	}
	return err
}

func (r *ruleset) addElement(f Family, set string, attrs []byte) {
	key := bytes.Clone(kernel.Attribute(attrs, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE))
	if address, ok := netip.AddrFromSlice(key); ok && strings.HasPrefix(set, LearntPrefix) {
		r.learnt[set] = append(r.learnt[set], address)
		return
	}
	data := kernel.Attribute(attrs, unix.NFTA_SET_ELEM_DATA)
	verdict := kernel.Attribute(data, unix.NFTA_DATA_VERDICT)
	element := f.element(set, key, bytes.Clone(kernel.Attribute(data, unix.NFTA_DATA_VALUE)), textAt(verdict, unix.NFTA_VERDICT_CHAIN))
	if verdict != nil && int32(numberAt(verdict, unix.NFTA_VERDICT_CODE)) != int32(expr.VerdictJump) ||
		kernel.Attribute(attrs, unix.NFTA_SET_ELEM_EXPR) != nil || kernel.Attribute(attrs, elementExpressions) != nil {
		element.content = invalid
	}
	r.add(element)
}

func (s *socket) readElements(f Family, set string, visit func(element []byte)) error {
	filter := text(text(nil, unix.NFTA_SET_ELEM_LIST_TABLE, s.table), unix.NFTA_SET_ELEM_LIST_SET, set)
	return s.list(unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, f, filter, func(_ Family, attrs []byte) {
		for _, element := range kernel.Attributes(kernel.Attribute(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			visit(element)
		}
	})
}
