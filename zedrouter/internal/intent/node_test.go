package intent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/golden"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/ovs"
)

// node runs the real reconciler on drivers that keep their items in memory.
type node struct {
	Kinds
	reconciler *reconcile.Reconciler
	scopes     *Scopes
	// inOVS stands for the flows and ports of package ovs, on which some items depend.
	inOVS map[string]*reconcile.Kind[named]
	// mutex guards deleted, which lists what the last apply has deleted.
	mutex   sync.Mutex
	deleted []reconcile.Key
	// refuse makes the matching items fail.
	refuse func(reconcile.Key) bool
}

type named string

func (n named) Name() string          { return string(n) }
func (named) Owner() string           { return "" }
func (named) Needs() []reconcile.Need { return nil }

func newNode() *node {
	n := &node{reconciler: reconcile.New(reconcile.Options{}), inOVS: map[string]*reconcile.Kind[named]{}}
	n.Kinds = Kinds{
		Namespaces:      inMemory[Namespace](n, NamespaceKind),
		Nftables:        inMemory[*nft.Object](n, nft.Kind),
		Links:           inMemory[Link](n, LinkKind),
		VLANs:           inMemory[kernel.VLANs](n, kernel.VLANsKind),
		Addresses:       inMemory[kernel.Address](n, kernel.AddressKind),
		Neighbours:      inMemory[Neighbour](n, NeighbourKind),
		FDB:             inMemory[FDB](n, FDBKind),
		FedNeighbours:   inMemory[FedNeighbours](n, FedNeighboursKind),
		AppSides:        inMemory[AppSide](n, AppSideKind),
		Routes:          inMemory[kernel.Route](n, kernel.RouteKind),
		Rules:           inMemory[kernel.Rule](n, kernel.RuleKind),
		Sysctls:         inMemory[kernel.Setting](n, kernel.SettingKind),
		Listeners:       inMemory[Listener](n, ListenerKind),
		NAT:             inMemory[NATState](n, NATKind),
		ConntrackOwners: inMemory[ConntrackOwner](n, ConntrackOwnerKind),
	}
	for _, need := range ovs.ForwardingNeeds("", "") {
		n.inOVS[need.Key.Kind] = inMemory[named](n, need.Key.Kind)
	}
	n.scopes = NewScopes(n.Kinds, n.reconciler.SetScope)
	return n
}

// hostOf returns the state of the node on which the snapshots are taken.
func hostOf(sample golden.Sample) HostState {
	return HostState{Host: firewall.Host{Bridges: sample.Bridges, OVSUserspace: true}, OVSKnown: true}
}

func (n *node) apply(t *testing.T, sample golden.Sample, host HostState) *reconcile.Report {
	n.deleted = nil
	s, inOVS := sample.Site(), &reconcile.Intent{}
	n.scopes.Update(s, host, false)
	for _, network := range s.Networks {
		if !network.OnOVS() {
			continue
		}
		uplink, _ := network.UplinkNames()
		needs := ovs.ForwardingNeeds(uplink, "")
		for _, member := range network.Members {
			needs = append(needs, ovs.ForwardingNeeds(member.Allocation.Link(), "")...)
		}
		for _, need := range needs {
			n.inOVS[need.Key.Kind].Want(inOVS, named(need.Key.Name))
		}
	}
	return n.reconciler.Settle(t.Context(), inOVS)
}

// settledNode returns a node that has all that a sample asks for.
func settledNode(t *testing.T, sample golden.Sample) *node {
	t.Helper()
	n := newNode()
	if report := n.apply(t, sample, hostOf(sample)); !report.Settled() {
		t.Fatalf("some items depend on what the intent lacks: %v", report.Unsettled)
	}
	return n
}

// memory is a driver. It takes batches, so that the reconciler never calls it twice at once.
type memory[T reconcile.Item] struct {
	node  *node
	kind  string
	items map[string]T
}

func inMemory[T reconcile.Item](n *node, kind string) *reconcile.Kind[T] {
	return reconcile.Register(n.reconciler, kind, &memory[T]{n, kind, map[string]T{}})
}

func (m *memory[T]) Observe() (map[string]T, error)    { return maps.Clone(m.items), nil }
func (*memory[T]) Compare(_, _ T) reconcile.Difference { return reconcile.Same }
func (*memory[T]) Atomic() bool                        { return false }

func (m *memory[T]) ApplyBatch(ctx context.Context, changes []reconcile.Change[T]) (errs []error) {
	for _, change := range changes {
		errs = append(errs, m.Apply(ctx, change))
	}
	return errs
}

func (m *memory[T]) Apply(_ context.Context, change reconcile.Change[T]) error {
	m.node.mutex.Lock()
	defer m.node.mutex.Unlock()
	key := reconcile.Key{Kind: m.kind, Name: (*cmp.Or(change.Want, change.Have)).Name()}
	switch {
	case change.Want == nil:
		delete(m.items, key.Name)
		m.node.deleted = append(m.node.deleted, key)
	case m.node.refuse != nil && m.node.refuse(key):
		return errors.New("refused by the test")
	default:
		m.items[key.Name] = *change.Want
	}
	return nil
}
