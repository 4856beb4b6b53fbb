package linux

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

const tenancyKind = "connections of"

// maxFlushes is the number of addresses past which one listing of all connections costs less than a flush for each.
const maxFlushes = 4

// tenancy says whose the open connections of an address are. They end with it, or the address's next holder would inherit them.
type tenancy struct {
	kernel.Ownership
	address netip.Addr
	link    string
}

func (t tenancy) Name() string { return t.address.String() }

// tenancyDriver knows only of those since the process began.
type tenancyDriver struct{ held map[string]tenancy }

func (d *tenancyDriver) Observe() (map[string]tenancy, error) { return d.held, nil }

func (*tenancyDriver) Compare(have, want tenancy) reconcile.Difference {
	return kernel.UpdateUnless(have.link == want.link)
}

func (*tenancyDriver) Atomic() bool { return false }

func (d *tenancyDriver) Apply(ctx context.Context, change reconcile.Change[tenancy]) error {
	return errors.Join(d.ApplyBatch(ctx, []reconcile.Change[tenancy]{change})...)
}

// ApplyBatch goes through the kernel's connections only if a tenancy ends, as that takes long even if there are none.
func (d *tenancyDriver) ApplyBatch(_ context.Context, changes []reconcile.Change[tenancy]) []error {
	held, ended := make(map[string]tenancy, len(d.held)), addressFilter{}
	maps.Copy(held, d.held)
	for _, change := range changes {
		if have := change.Have; have != nil {
			ended[have.address] = true
			delete(held, have.Name())
		}
		if want := change.Want; want != nil {
			held[want.Name()] = tenancy{address: want.address, link: want.link} // Only a next holder has to wait for its end.
		}
	}
	if len(ended) <= maxFlushes {
		maps.DeleteFunc(ended, func(address netip.Addr, _ bool) bool { return kernel.FlushConnectionsOf(address) == nil })
	}
	if err := forgetConnections(ended.matches, slices.Collect(maps.Keys(ended))...); err != nil {
		return slices.Repeat([]error{err}, len(changes))
	}
	d.held = held
	return nil
}

type addressFilter map[netip.Addr]bool

// matches picks the connections that have one of the addresses at either end.
func (f addressFilter) matches(flow kernel.Connection) bool {
	return flow.Zone == 0 && (f[flow.Original.From.Addr()] || f[flow.Reply.From.Addr()])
}
