// Package nft keeps one owner's nftables tables as intended. Each service that has a firewall has
// tables of its own name, and a [Driver] touches no others. All changes of a pass are one transaction,
// so a packet meets either the old rules or the new ones. Only objects that differ are written, and
// what another program changes in the tables is noticed and repaired.
//
// Building an [Object] needs no kernel. A rule knows the sets, chains and kernel options that it
// needs.
//
// Expressions and data types are those of google/nftables. Transactions and listings are our own:
// the library asks the kernel to echo every rule, cannot say which message failed, and cannot read
// back the rules that we write.
package nft

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// Kind is the name under which the driver is registered.
const Kind = "firewall"

// Family is the family of one of our tables.
type Family uint8

// The families.
const (
	Inet   Family = unix.NFPROTO_INET
	Bridge Family = unix.NFPROTO_BRIDGE
)

func (f Family) String() string {
	if f == Bridge {
		return "bridge"
	}
	return "inet"
}

type objectType int

const (
	tableObject objectType = iota
	chainObject
	setObject
	elementObject
)

// Object is a table, a chain with its rules, a set, or one element of a set.
type Object struct {
	kernel.Ownership
	name   string
	kind   objectType
	family Family
	// label is the name of the chain or set.
	label string
	// shape summarises the properties that can change only by recreating the object. content is a hash of those that can change in place.
	shape   string
	content uint64
	// ownerNeeds counts the needs that [Object.OwnedBy] has added at the end of Requires.
	ownerNeeds int

	hook  *Hook
	rules []Rule
	set   *Set
	// key, value and target are set only for an element: its key, and in a map its value or the chain that it jumps to.
	key, value []byte
	target     string
}

// Name implements [reconcile.Item].
func (o *Object) Name() string { return o.name }

// Digest returns a hash of the object's name and content.
func (o *Object) Digest() uint64 { return digest([]byte(o.name)) * (o.content | 1) }

// Need is the dependence of another item on this one.
func (o *Object) Need(why string) reconcile.Need { return kernel.Need(Kind, o.name, why) }

// OwnedBy gives the object an owner, and further needs.
func (o *Object) OwnedBy(owner string, needs ...reconcile.Need) *Object {
	o.For, o.Requires, o.ownerNeeds = owner, append(o.Requires, needs...), o.ownerNeeds+len(needs)
	return o
}

// asRead returns the object without the dependencies that [Object.OwnedBy] has added. Those only say when the object may be
// created. If they were kept, the object would be deleted along with an item that it no longer needs.
func (o *Object) asRead() *Object {
	if o.ownerNeeds == 0 {
		return o
	}
	read := *o
	read.Requires, read.ownerNeeds = o.Requires[:len(o.Requires)-o.ownerNeeds], 0
	return &read
}

// LeadsTo reports whether the object is an element that jumps to the chain.
func (o *Object) LeadsTo(chain string) bool { return o.target == chain }

// IsChain reports whether the object is a chain of this family whose name begins with prefix.
func (o *Object) IsChain(f Family, prefix string) bool {
	return o.kind == chainObject && o.family == f && strings.HasPrefix(o.label, prefix)
}

// In reports whether the object is an element of the set.
func (o *Object) In(s Set) bool {
	return o.kind == elementObject && o.family == s.Family && o.label == s.Name
}

// FirstLink returns the name of the link with which an element's key begins.
func (o *Object) FirstLink() string {
	return unix.ByteSliceToString(o.key[:min(len(o.key), unix.IFNAMSIZ)])
}

func digest(parts ...[]byte) uint64 {
	sum := fnv.New64a()
	for _, part := range parts {
		_, _ = sum.Write(part)
	}
	return sum.Sum64()
}

// Table is our table of the family.
func (f Family) Table() *Object {
	return &Object{name: f.String() + " table", kind: tableObject, family: f}
}

// ChainNeed is the dependence of another item on a chain.
func (f Family) ChainNeed(name, why string) reconcile.Need {
	return kernel.Need(Kind, f.String()+" chain "+name, why)
}

func (f Family) setNeed(name, why string) reconcile.Need {
	return kernel.Need(Kind, f.String()+" set "+name, why)
}

func (f Family) object(kind objectType, name, label string) *Object {
	return &Object{name: name, kind: kind, family: f, label: label, Ownership: kernel.Ownership{Requires: []reconcile.Need{
		kernel.Need(Kind, f.String()+" table", "it lies in that"),
	}}}
}

// Hook is where packets enter a chain.
type Hook struct {
	NAT      bool
	Number   uint32
	Priority int32
}

// Rule is one rule of a chain.
type Rule struct {
	term
	// comment ends in a hash of the code as it was written. See [fingerprints].
	comment string
}

// NewRule joins the parts of a rule. note becomes the start of the rule's comment, which "nft list ruleset" shows.
func NewRule(note string, parts ...Expr) (r Rule) {
	// The capacity suits most rules, and keeps this list off the heap.
	codes := make([][]byte, 0, 16)
	for _, part := range parts {
		for _, t := range part {
			codes, r.needs = append(codes, t.code), lists.AppendNew(r.needs, t.needs...)
		}
	}
	r.code = slices.Concat(codes...)
	r.comment = fmt.Sprintf("%s #%012x", note, digest(r.code)>>16)
	return r
}

// Chain is a chain with these rules. With a hook, its policy is to accept.
func (f Family) Chain(name string, hook *Hook, rules ...Rule) *Object {
	o := f.object(chainObject, f.ChainNeed(name, "").Key.Name, name)
	if o.hook, o.rules = hook, rules; hook != nil {
		o.shape = fmt.Sprint(*hook)
	}
	o.content = digest(o.Comments()...)
	for _, n := range o.ruleNeeds() {
		switch {
		case n.readSet != "":
			o.Requires = append(o.Requires, f.setNeed(n.readSet, "a rule looks in that"))
		case n.writtenSet != "":
			o.Requires = append(o.Requires, f.setNeed(n.writtenSet, "a rule writes to that"))
		case n.chain != "":
			o.Requires = append(o.Requires, f.ChainNeed(n.chain, "a rule leads to that"))
		}
	}
	return o
}

// Comments returns the comments of a chain's rules, in order.
func (o *Object) Comments() [][]byte {
	return lists.Map(o.rules, func(r Rule) []byte { return []byte(r.comment) })
}

func (o *Object) ruleNeeds() (needs []need) {
	for _, rule := range o.rules {
		needs = lists.AppendNew(needs, rule.needs...)
	}
	return needs
}

// KernelOptions lists the options without which the kernel refuses the object.
func (o *Object) KernelOptions() []string {
	options := []string{"CONFIG_NF_TABLES_" + strings.ToUpper(o.family.String())}
	if o.hook != nil && o.hook.NAT {
		options = append(options, "CONFIG_NFT_NAT")
	}
	for _, n := range o.ruleNeeds() {
		if n.kernelOption != "" {
			options = lists.AppendNew(options, n.kernelOption)
		}
	}
	return options
}

// Values says what a set has for each key.
type Values int

// The kinds of set.
const (
	NoValues Values = iota
	Chains
	Marks
)

// Set describes a set or map. One whose name begins with [LearntPrefix] is filled by [Driver.LearnFor],
// and one that begins with [SeenPrefix], [CountsPrefix] or [RecentPrefix] by rules.
type Set struct {
	Family Family
	Name   string
	// Key has one field for each part of the key. Only the fields' data types are used.
	Key    []Field
	Values Values
}

func (s Set) keyType() nftables.SetDatatype {
	if len(s.Key) == 1 {
		return s.Key[0].kind
	}
	return nftables.MustConcatSetType(lists.Map(s.Key, func(f Field) nftables.SetDatatype { return f.kind })...)
}

// attrs returns the properties with which the set is made.
func (s Set) attrs() []byte {
	key := s.keyType()
	attrs := number(number(nil, unix.NFTA_SET_KEY_TYPE, key.GetNFTMagic()), unix.NFTA_SET_KEY_LEN, key.Bytes)
	switch {
	case s.Values == Chains:
		return number(number(attrs, unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP), unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
	case s.Values == Marks:
		attrs = number(number(attrs, unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP), unix.NFTA_SET_DATA_TYPE, nftables.TypeMark.GetNFTMagic())
		return number(attrs, unix.NFTA_SET_DATA_LEN, nftables.TypeMark.Bytes)
	case strings.HasPrefix(s.Name, SeenPrefix):
		return seenSetAttrs(attrs)
	case strings.HasPrefix(s.Name, CountsPrefix):
		return countsSetAttrs(attrs)
	case strings.HasPrefix(s.Name, RecentPrefix):
		return recentSetAttrs(attrs)
	}
	return attrs
}

// Object is the set itself, without its elements.
func (s Set) Object() *Object {
	o := s.Family.setObject(s.Name, s.attrs())
	o.set = &s
	return o
}

// setObject makes the object of a set from its attributes, either as we write them or as the kernel lists them.
func (f Family) setObject(name string, attrs []byte) *Object {
	o := f.object(setObject, f.setNeed(name, "").Key.Name, name)
	o.shape = fmt.Sprint(
		numberAt(attrs, unix.NFTA_SET_KEY_TYPE), numberAt(attrs, unix.NFTA_SET_FLAGS), numberAt(attrs, unix.NFTA_SET_DATA_TYPE),
		numberAt(attrs, unix.NFTA_SET_DESC, unix.NFTA_SET_DESC_SIZE), hex.EncodeToString(kernel.Attribute(attrs, unix.NFTA_SET_TIMEOUT)),
		kernel.Attribute(attrs, setExpression) != nil || kernel.Attribute(attrs, setExpressions) != nil)
	return o
}

// Element is an element of a plain set. Its key has one value for each of the set's fields.
func (s Set) Element(key ...[]byte) *Object { return s.Family.element(s.Name, join(key), nil, "") }

// Jump is an element of a map of chains.
func (s Set) Jump(chain string, key ...[]byte) *Object {
	return s.Family.element(s.Name, join(key), nil, chain)
}

// Marking is an element of a map of marks.
func (s Set) Marking(mark uint32, key ...[]byte) *Object {
	return s.Family.element(s.Name, join(key), Word(mark), "")
}

func join(parts [][]byte) (key []byte) {
	if len(parts) == 1 {
		return parts[0]
	}
	for _, part := range parts {
		key = pad(append(key, part...))
	}
	return key
}

func (f Family) element(set string, key, value []byte, target string) *Object {
	o := &Object{
		name: f.String() + " element " + set + " " + formatKey(key), kind: elementObject, family: f, label: set,
		key: key, value: value, target: target, content: digest(value, []byte(target)),
	}
	o.Requires = []reconcile.Need{f.setNeed(set, "it lies in that")}
	if target != "" {
		o.Requires = append(o.Requires, f.ChainNeed(target, "it leads to that"))
	}
	return o
}

func dotted(word []byte) string {
	if address, ok := netip.AddrFromSlice(word); ok {
		return address.String()
	}
	return hex.EncodeToString(word)
}

// formatKey prints a key with its link names as text, and the rest as dotted bytes.
func formatKey(key []byte) string {
	var parts []string
	for len(key) > 0 {
		size := min(len(key), 4)
		part := dotted(key[:size])
		if len(key) >= unix.IFNAMSIZ {
			name := bytes.TrimRight(key[:unix.IFNAMSIZ], "\x00")
			if len(name) > 0 && !bytes.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
				part, size = string(name), unix.IFNAMSIZ
			}
		}
		parts, key = append(parts, part), key[size:]
	}
	return strings.Join(parts, " ")
}
