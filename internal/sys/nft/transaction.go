package nft

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// stage orders a transaction so that nothing is used before it exists, or deleted while in use.
type stage int

const (
	addTables stage = iota
	emptyOut
	addContainers
	fill
	deleteSets
	deleteChains
	deleteTables
	stages
)

const (
	policyAccept = 1
	hostOrder    = 1 // How nft is to print a key or value.
)

// transaction is changes that the kernel makes all together or not at all.
type transaction struct {
	socket *socket
	stages [stages][]byte
	// current numbers the change that is being added. It is the messages' sequence number, which the kernel returns with an error.
	current uint32
	// dryRun leaves out the end of the batch, so that the kernel checks the changes and then undoes them.
	dryRun bool
}

func (d *Driver) begin(current uint32) *transaction {
	return &transaction{socket: d.socket, current: current}
}

func (t *transaction) add(at stage, kind, flags uint16, family Family, attrs []byte) {
	// Every kind of message has the table's name as its first attribute.
	t.stages[at] = message(t.stages[at], kind, flags, t.current, family, append(text(nil, unix.NFTA_TABLE_NAME, t.socket.table), attrs...))
}

func (t *transaction) put(have, want *Object) {
	switch want.kind {
	case tableObject:
		t.add(addTables, unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, want.family, number(nil, unix.NFTA_TABLE_FLAGS, 0))
	case chainObject:
		t.putChain(have, want)
	case setObject:
		if have == nil {
			t.addSet(*want.set)
		} else if want.isLearnt() {
			// With no elements named, this empties the set. The same transaction fills it again.
			t.add(emptyOut, unix.NFT_MSG_DELSETELEM, 0, want.family, text(nil, unix.NFTA_SET_ELEM_LIST_SET, want.label))
		}
	case elementObject:
		if have != nil {
			t.delete(have)
		}
		t.element(fill, unix.NFT_MSG_NEWSETELEM, want)
	}
}

func (t *transaction) putChain(have, want *Object) {
	if have != nil {
		t.flush(have)
	}
	attrs := text(nil, unix.NFTA_CHAIN_NAME, want.label)
	if hook := want.hook; hook != nil {
		kind := nftables.ChainTypeFilter
		if hook.NAT {
			kind = nftables.ChainTypeNAT
		}
		attrs = number(text(attrs, unix.NFTA_CHAIN_TYPE, string(kind)), unix.NFTA_CHAIN_POLICY, policyAccept)
		attrs = nest(attrs, unix.NFTA_CHAIN_HOOK, number(number(nil, unix.NFTA_HOOK_HOOKNUM, hook.Number), unix.NFTA_HOOK_PRIORITY, uint32(hook.Priority)))
	}
	if have == nil || have.content == invalid {
		t.add(addContainers, unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, want.family, attrs)
	}
	for _, rule := range want.rules {
		attrs := nest(text(nil, unix.NFTA_RULE_CHAIN, want.label), unix.NFTA_RULE_EXPRESSIONS, rule.code)
		attrs = attr(attrs, unix.NFTA_RULE_USERDATA, userdata.AppendString(nil, userdata.TypeComment, rule.comment))
		t.add(fill, unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND, want.family, attrs)
	}
}

func (t *transaction) flush(chain *Object) {
	t.add(emptyOut, unix.NFT_MSG_DELRULE, 0, chain.family, text(nil, unix.NFTA_RULE_CHAIN, chain.label))
}

func (t *transaction) addSet(s Set) {
	key := s.keyType()
	attrs := append(number(text(nil, unix.NFTA_SET_NAME, s.Name), unix.NFTA_SET_ID, t.current), s.attrs()...)
	var notes []byte
	if key == nftables.TypeIFName || key == nftables.TypeMark || key == nftables.TypeClassID {
		notes = userdata.AppendUint32(notes, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, hostOrder)
	}
	if s.Values == Marks {
		notes = userdata.AppendUint32(notes, userdata.NFTNL_UDATA_SET_DATABYTEORDER, hostOrder)
	}
	if notes != nil {
		attrs = attr(attrs, unix.NFTA_SET_USERDATA, notes)
	}
	t.add(addContainers, unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, s.Family, attrs)
}

func (t *transaction) element(at stage, kind uint16, e *Object) {
	attrs, flags := nest(nil, unix.NFTA_SET_ELEM_KEY, attr(nil, unix.NFTA_DATA_VALUE, e.key)), uint16(unix.NLM_F_CREATE)
	if e.key == nil {
		attrs = number(nil, unix.NFTA_SET_ELEM_FLAGS, catchAll) // Only another program adds such an element.
	}
	switch {
	case kind == unix.NFT_MSG_DELSETELEM:
		flags = 0
	case e.target != "":
		jump := int32(expr.VerdictJump)
		verdict := text(number(nil, unix.NFTA_VERDICT_CODE, uint32(jump)), unix.NFTA_VERDICT_CHAIN, e.target)
		attrs = nest(attrs, unix.NFTA_SET_ELEM_DATA, nest(nil, unix.NFTA_DATA_VERDICT, verdict))
	case e.value != nil:
		attrs = nest(attrs, unix.NFTA_SET_ELEM_DATA, attr(nil, unix.NFTA_DATA_VALUE, e.value))
	}
	list := nest(text(nil, unix.NFTA_SET_ELEM_LIST_SET, e.label), unix.NFTA_SET_ELEM_LIST_ELEMENTS, nest(nil, unix.NFTA_LIST_ELEM, attrs))
	t.add(at, kind, flags, e.family, list)
}

func (t *transaction) delete(o *Object) {
	switch o.kind {
	case tableObject:
		t.add(deleteTables, unix.NFT_MSG_DELTABLE, 0, o.family, nil)
	case chainObject:
		t.flush(o)
		t.add(deleteChains, unix.NFT_MSG_DELCHAIN, 0, o.family, text(nil, unix.NFTA_CHAIN_NAME, o.label))
	case setObject:
		t.add(deleteSets, unix.NFT_MSG_DELSET, 0, o.family, text(nil, unix.NFTA_SET_NAME, o.label))
	case elementObject:
		t.element(emptyOut, unix.NFT_MSG_DELSETELEM, o)
	}
}

// commit sends the transaction. It returns nil on success, or else an error for each of the count changes, which are numbered from one.
func (t *transaction) commit(count int) []error {
	batch := frame(nil, unix.NFNL_MSG_BATCH_BEGIN, 0, 0, 0, nil)
	for _, messages := range t.stages {
		batch = append(batch, messages...)
	}
	if !t.dryRun {
		batch = frame(batch, unix.NFNL_MSG_BATCH_END, 0, 0, 0, nil)
	}
	errs, culprits := make([]error, count), 0
	var general error
	exchangeErr := t.socket.exchange(batch, func(answer syscall.NetlinkMessage) {
		err, index := errorOf(answer), int(answer.Header.Seq)-1
		switch {
		case err == nil:
		case index < 0 || index >= count:
			general = err
		case culprits == 0:
			// Only the first refusal is reported, as later refusals may be mere consequences of it.
			errs[index] = err
			culprits++
		}
	})
	rest := errors.Join(general, exchangeErr)
	if culprits > 0 {
		rest = reconcile.ErrAborted
	}
	if rest == nil {
		return nil
	}
	for i := range errs {
		if errs[i] == nil {
			errs[i] = rest
		}
	}
	return errs
}

func meansMissingOption(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
}

// withKernelOptions names the kernel options of a refused object, if the error is one that a missing option causes.
func withKernelOptions(err error, refused *Object) error {
	if meansMissingOption(err) {
		return fmt.Errorf("%w; the kernel needs %s", err, strings.Join(refused.KernelOptions(), ", "))
	}
	return err
}
