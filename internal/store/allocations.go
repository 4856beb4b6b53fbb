package store

import (
	"errors"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/pubsub"
)

const (
	networkAllocations pubsub.Topic[ipam.Network] = "network-allocations"
	appAllocations     pubsub.Topic[ipam.App]     = "app-allocations"

	formerNetworks   pubsub.Topic[ipam.FormerNetwork]     = "former-network-allocations"
	formerInterfaces pubsub.Topic[[]ipam.FormerInterface] = "former-app-allocations"
)

// PublishedAllocations returns the allocations that a publisher holds.
func PublishedAllocations(p *pubsub.Publisher) (ipam.Allocations, error) {
	var a ipam.Allocations
	var errs [4]error
	a.Networks, errs[0] = networkAllocations.Published(p)
	a.Apps, errs[1] = appAllocations.Published(p)
	a.Former.Networks, errs[2] = formerNetworks.Published(p)
	a.Former.Interfaces, errs[3] = formerInterfaces.Published(p)
	return a, errors.Join(errs[:]...)
}

// FollowAllocations returns allocations that change with each update of the subscriber.
func FollowAllocations(s *pubsub.Subscriber) ipam.Allocations {
	return ipam.Allocations{
		Networks: networkAllocations.Table(s).Items(), Apps: appAllocations.Table(s).Items(),
		Former: ipam.Former{Networks: formerNetworks.Table(s).Items(), Interfaces: formerInterfaces.Table(s).Items()},
	}
}

// PutAllocations adds the writes to a batch that replace the stored allocations with a, which comes from a restored backup.
func PutAllocations(b *pubsub.Batch, a ipam.Allocations) {
	networkAllocations.Replace(b, a.Networks)
	appAllocations.Replace(b, a.Apps)
}

// PutAllocationChanges adds the writes to a batch that change the stored allocations, former ones included, from before to a.
func PutAllocationChanges(b *pubsub.Batch, before, a ipam.Allocations) {
	PutChanges(b, networkAllocations, before.Networks, a.Networks, func(x, y ipam.Network) bool { return x == y })
	PutChanges(b, appAllocations, before.Apps, a.Apps, func(x, y ipam.App) bool {
		return x.Name == y.Name && slices.Equal(x.Interfaces, y.Interfaces)
	})
	PutChanges(b, formerNetworks, before.Former.Networks, a.Former.Networks, func(x, y ipam.FormerNetwork) bool { return x == y })
	PutChanges(b, formerInterfaces, before.Former.Interfaces, a.Former.Interfaces, slices.Equal)
}
