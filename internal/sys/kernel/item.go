package kernel

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// The names under which this package's drivers are registered.
const (
	AddressKind = "address"
	RouteKind   = "route"
	RuleKind    = "rule"
	SettingKind = "setting"
	VLANsKind   = "VLANs"
)

// Ownership is embedded in an item, and holds its owner and its dependencies, which only the service that uses the item knows.
type Ownership struct {
	For      string
	Requires []reconcile.Need
}

// Owner implements [reconcile.Item].
func (t Ownership) Owner() string { return t.For }

// Needs implements [reconcile.Item].
func (t Ownership) Needs() []reconcile.Need { return t.Requires }

// Need is shorthand for one dependency.
func Need(kind, name, why string) reconcile.Need {
	return reconcile.Need{Key: reconcile.Key{Kind: kind, Name: name}, Why: why}
}

// OwnerFilter reports whether an observed item belongs to the service, and if so fills in its [Ownership].
type OwnerFilter[T reconcile.Item] func(item *T) bool

// apply returns the service's own items by name. Of several with one name, such as the next hops of a route, it keeps the
// first.
func (isOwn OwnerFilter[T]) apply(items []T, err error) (map[string]T, error) {
	own := map[string]T{}
	for _, item := range items {
		if !isOwn(&item) {
			continue
		}
		name := item.Name()
		if _, taken := own[name]; !taken {
			own[name] = item
		}
	}
	return own, err
}

// SerialDriver implements batches for a driver whose changes are quick netlink requests. It sends them one after another, as
// the kernel would serialise them anyway, and lists the links once for the whole batch.
type SerialDriver[T reconcile.Item] struct {
	Host   *Host
	Change func(links Links, change reconcile.Change[T]) error
}

// Atomic implements [reconcile.Batcher].
func (SerialDriver[T]) Atomic() bool { return false }

// Apply implements [reconcile.Driver].
func (s SerialDriver[T]) Apply(ctx context.Context, change reconcile.Change[T]) error {
	return s.ApplyBatch(ctx, []reconcile.Change[T]{change})[0]
}

// ApplyBatch implements [reconcile.Batcher].
func (s SerialDriver[T]) ApplyBatch(ctx context.Context, changes []reconcile.Change[T]) []error {
	links, err := s.Host.Links()
	errs := make([]error, len(changes))
	for i, change := range changes {
		switch {
		case err != nil:
			errs[i] = err
		case ctx.Err() != nil:
			errs[i] = ctx.Err()
		case change.Want == nil:
			errs[i] = IgnoreAbsent(s.Change(links, change))
		default:
			errs[i] = s.Change(links, change)
		}
	}
	return errs
}

// listedDriver reconciles items that come from one listing, and whose owner can be told from the item alone.
type listedDriver[T reconcile.Item] struct {
	SerialDriver[T]
	Cache[map[string]T]
	// version rises whenever the listing may have changed.
	version func() uint64
	list    func() ([]T, error)
	isOwn   OwnerFilter[T]
	same    func(a, b T) bool
}

func (d *listedDriver[T]) Observe() (map[string]T, error) {
	return d.Get(d.version(), func() (map[string]T, error) { return d.isOwn.apply(d.list()) })
}

func (d *listedDriver[T]) Compare(have, want T) reconcile.Difference {
	return UpdateUnless(d.same(have, want))
}

func (h *Host) versionOf(subject Subject) func() uint64 {
	return func() uint64 { return h.Version(subject) }
}

// UpdateUnless is the result of Compare for items that can always be updated in place.
func UpdateUnless(same bool) reconcile.Difference {
	if same {
		return reconcile.Same
	}
	return reconcile.Update
}
