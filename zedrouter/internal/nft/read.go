package nft

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/kernel"
)

// spoilt is the content of an object that differs from anything that could be wanted.
const spoilt = 1

// ruleset is one reading of the kernel.
type ruleset struct {
	objects map[string]*Object
	// learnt has the addresses in each learnt set.
	learnt map[string][]netip.Addr
	// blockers names other owners' chains that drop forwarded packets by default.
	blockers []string
}

func (r *ruleset) add(o *Object) { r.objects[o.name] = o }

func (s *socket) read() (*ruleset, error) {
	r := &ruleset{objects: map[string]*Object{}, learnt: map[string][]netip.Addr{}}
	var families []Family
	err := s.list(unix.NFT_MSG_GETTABLE, unix.NLM_F_DUMP, 0, nil, func(f Family, attrs []byte) {
		if textAt(attrs, unix.NFTA_TABLE_NAME) == tableName && (f == Inet || f == Bridge) {
			table := f.Table()
			if numberAt(attrs, unix.NFTA_TABLE_FLAGS) != 0 {
				table.content = spoilt
			}
			r.add(table)
			families = append(families, f)
		}
	})
	rules := map[Family]map[string][]Rule{}
	for _, f := range families {
		var rulesErr error
		rules[f], rulesErr = s.readRules(f)
		err = errors.Join(err, rulesErr, s.readSets(f, r))
	}
	return r, errors.Join(err, s.list(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, 0, nil, func(f Family, attrs []byte) {
		r.addChain(f, attrs, rules[f])
	}))
}

func (r *ruleset) addChain(f Family, attrs []byte, rules map[string][]Rule) {
	table, name := textAt(attrs, unix.NFTA_CHAIN_TABLE), textAt(attrs, unix.NFTA_CHAIN_NAME)
	var hook *Hook
	if at := kernel.Attribute(attrs, unix.NFTA_CHAIN_HOOK); at != nil {
		hook = &Hook{
			NAT:    textAt(attrs, unix.NFTA_CHAIN_TYPE) == string(nftables.ChainTypeNAT),
			Number: numberAt(at, unix.NFTA_HOOK_HOOKNUM), Priority: int32(numberAt(at, unix.NFTA_HOOK_PRIORITY)),
		}
	}
	drops := hook != nil && numberAt(attrs, unix.NFTA_CHAIN_POLICY) != policyAccept
	if table == tableName && rules != nil {
		chain := f.Chain(name, hook, rules[name]...)
		if chain.rules = nil; drops {
			chain.content = spoilt
		}
		r.add(chain)
		return
	}
	family := map[Family]string{Inet: "inet", Bridge: "bridge", unix.NFPROTO_IPV4: "ip"}[f]
	if drops && hook.Number == unix.NF_INET_FORWARD && family != "" {
		r.blockers = append(r.blockers, fmt.Sprintf("chain %q of table %s %q", name, family, table))
	}
}

func (s *socket) readRules(f Family) (map[string][]Rule, error) {
	rules := map[string][]Rule{}
	return rules, s.list(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, f, text(nil, unix.NFTA_RULE_TABLE, tableName), func(_ Family, attrs []byte) {
		rule := Rule{exprs: bytes.Clone(kernel.Attribute(attrs, unix.NFTA_RULE_EXPRESSIONS)), comment: "not ours"}
		if notes := kernel.Attribute(attrs, unix.NFTA_RULE_USERDATA); len(notes) > 2 && notes[0] == byte(userdata.TypeComment) {
			rule.comment = unix.ByteSliceToString(notes[2:])
		}
		chain := textAt(attrs, unix.NFTA_RULE_CHAIN)
		rules[chain] = append(rules[chain], rule)
	})
}

func (s *socket) readSets(f Family, r *ruleset) error {
	var names []string
	ours := text(nil, unix.NFTA_SET_TABLE, tableName)
	err := s.list(unix.NFT_MSG_GETSET, unix.NLM_F_DUMP, f, ours, func(_ Family, attrs []byte) {
		// An anonymous set is part of a rule that someone has added, and goes with it.
		if flags := numberAt(attrs, unix.NFTA_SET_FLAGS); flags&unix.NFT_SET_ANONYMOUS == 0 {
			names = append(names, textAt(attrs, unix.NFTA_SET_NAME))
			r.add(f.setObject(names[len(names)-1], numberAt(attrs, unix.NFTA_SET_KEY_TYPE), flags&unix.NFT_SET_MAP != 0))
		}
	})
	for _, name := range names {
		if strings.HasPrefix(name, SeenPrefix) {
			continue
		}
		err = errors.Join(err, s.readElements(f, name, func(element []byte) {
			key := bytes.Clone(kernel.Attribute(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE))
			if address, ok := netip.AddrFromSlice(key); ok && strings.HasPrefix(name, LearntPrefix) {
				r.learnt[name] = append(r.learnt[name], address)
				return
			}
			data := kernel.Attribute(element, unix.NFTA_SET_ELEM_DATA)
			r.add(f.element(name, key, bytes.Clone(kernel.Attribute(data, unix.NFTA_DATA_VALUE)), textAt(data, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN)))
		}))
	}
	return err
}

func (s *socket) readElements(f Family, set string, visit func(element []byte)) error {
	filter := text(text(nil, unix.NFTA_SET_ELEM_LIST_TABLE, tableName), unix.NFTA_SET_ELEM_LIST_SET, set)
	return s.list(unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, f, filter, func(_ Family, attrs []byte) {
		for _, element := range kernel.Attributes(kernel.Attribute(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			visit(element)
		}
	})
}
