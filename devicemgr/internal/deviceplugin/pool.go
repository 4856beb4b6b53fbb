// Package deviceplugin offers VFs to the kubelet, and keeps track of the VFs that pods hold.
//
// An allocation is stored before the kubelet learns of it, and ends only when the kubelet says that the pod is gone. A VF
// is never allocated while devicemgr changes it, and never changed while it is allocated.
package deviceplugin

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

// listingDelay is how long the kubelet may take to list an allocation that it has asked for.
const listingDelay = 5 * time.Second

// Offer is a VF that the kubelet may give to a pod.
type Offer struct {
	access.VF
	Resource string
	NUMANode *int
	// Ready is true if nothing is left to do to the VF or its card.
	Ready bool
}

// Node is what a [Pool] needs from devicemgr. Any goroutine may call the functions.
type Node struct {
	// Boot is the boot ID.
	Boot string
	// Tag tells the node's sockets from those of other nodes.
	Tag string
	// Store replaces the stored allocations.
	Store func(map[string]container.Allocation) error
	// InContainers returns the ID of the container to which the CNI plugin has given a VF, by the VF's PCI address.
	InContainers func() (map[string]string, error)
	// IsOpen reports whether a process has a VF open through vfio. It opens the VF's group for a moment, and may block.
	IsOpen func(pci string) bool
	// Wake is called when the allocations, or the errors of the [Kubelet], have changed.
	Wake func()
}

// Pool has the offers and the allocations, both by PCI address. Any goroutine may use it.
//
// The kubelet keeps its allocations through a reboot, and does not ask for them again. So the pool keeps them too. An
// allocation from an earlier boot holds nothing up until its VF is ready and the kubelet is back.
type Pool struct {
	node Node

	mutex       sync.Mutex
	offers      map[string]Offer
	allocations map[string]container.Allocation
	// changing has the VFs that devicemgr is changing.
	changing map[string]bool
	// open has the VFs that were refused to the kubelet because a process has them open.
	open map[string]bool
	// kubeletAnswers is true if the kubelet has answered the last request for its pods.
	kubeletAnswers bool
	// changed is closed and replaced when the kubelet is to get the list of devices again.
	changed  chan struct{}
	storeErr error
}

// NewPool returns a pool with the stored allocations, and no offers.
func NewPool(node Node, stored map[string]container.Allocation) *Pool {
	return &Pool{node: node, allocations: maps.Collect(maps.All(stored)), changing: map[string]bool{}, open: map[string]bool{}, changed: make(chan struct{})}
}

// edit runs change under the lock, and then stores and announces what has changed. It returns the error of change, or else of the store.
func (p *Pool) edit(change func() error) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	devices, allocations := p.devices(), maps.Clone(p.allocations)
	err := change()
	if !maps.Equal(allocations, p.allocations) {
		p.storeErr = p.node.Store(p.allocations)
		p.node.Wake()
	} else if p.storeErr != nil {
		p.storeErr = p.node.Store(p.allocations)
	}
	if !reflect.DeepEqual(devices, p.devices()) {
		p.announce()
	}
	return cmp.Or(err, p.storeErr)
}

func (p *Pool) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// resend has the list of devices sent again, although it has not changed.
func (p *Pool) resend() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.announce()
}

// Offer replaces the offers, and forgets the allocations of earlier boots that belong to none of the resources. It returns an
// error if the allocations cannot be stored.
func (p *Pool) Offer(resources []string, offers map[string]Offer) error {
	return p.edit(func() error {
		p.offers = offers
		maps.DeleteFunc(p.allocations, func(_ string, a container.Allocation) bool {
			return a.Boot != p.node.Boot && !slices.Contains(resources, a.Resource)
		})
		p.takeOver()
		return nil
	})
}

// takeOver puts the allocations of an earlier boot in force again, if their VFs are as the pods knew them.
func (p *Pool) takeOver() {
	for pci, a := range p.allocations {
		if a.Boot != p.node.Boot && p.kubeletAnswers && p.usable(pci, a.Resource) == nil {
			a.Boot, a.Since = p.node.Boot, 0
			p.allocations[pci] = a
		}
	}
}

// usable returns an error unless a pod can use a VF as part of a resource.
func (p *Pool) usable(pci, resource string) error {
	offer, a := p.offers[pci], p.allocations[pci]
	switch {
	case offer.Resource != resource || cmp.Or(a.Resource, resource) != resource:
		return fmt.Errorf("%.80q is not a free VF of %s", pci, resource)
	case !offer.Ready || p.changing[pci]:
		return fmt.Errorf("VF %s is not ready; holdfast status says why", pci)
	case a.Access != "" && a.Access != offer.Digest():
		// The kubelet would start the pod's containers with what it was told before, which may be another VF's IOMMU group.
		return fmt.Errorf("the IOMMU group or the token of VF %s has changed since %s was given it", pci, a.Holder())
	}
	return nil
}

// device is a VF as the kubelet is told of it.
type device struct {
	Offer
	healthy bool
}

func (p *Pool) devices() (list []device) {
	for _, offer := range store.Sorted(p.offers) {
		// The kubelet would take a VF under a new resource name for another device, and give it to a second pod.
		if cmp.Or(p.allocations[offer.PCI].Resource, offer.Resource) == offer.Resource {
			list = append(list, device{offer, p.usable(offer.PCI, offer.Resource) == nil && !p.open[offer.PCI]})
		}
	}
	return list
}

// watch returns the devices, and a channel that is closed when they must be sent again.
func (p *Pool) watch() ([]device, <-chan struct{}) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.devices(), p.changed
}

// Held returns the allocations that are in force.
func (p *Pool) Held() map[string]container.Allocation {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	held := maps.Clone(p.allocations)
	maps.DeleteFunc(held, func(_ string, a container.Allocation) bool { return a.Boot != p.node.Boot })
	return held
}

// Forget ends all allocations.
func (p *Pool) Forget() error {
	return p.edit(func() error {
		clear(p.allocations)
		return nil
	})
}

// Exclude keeps some VFs from being allocated until done is called. It fails if a pod holds one of the taken VFs. A pod may hold a paused VF.
func (p *Pool) Exclude(taken, paused []string) (done func(), err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	addresses := slices.Concat(taken, paused)
	for _, pci := range taken {
		if a, held := p.allocations[pci]; held && a.Boot == p.node.Boot {
			return nil, fmt.Errorf("%s has just been given %s", a.Holder(), pci)
		}
	}
	for _, pci := range addresses {
		// The offer is from before the change, so it is not ready again until it is replaced.
		if offer := p.offers[pci]; offer.Ready {
			offer.Ready = false
			p.offers[pci] = offer
			p.announce()
		}
		p.changing[pci] = true
	}
	return func() {
		_ = p.edit(func() error { // The next call of Offer reports an error of the store.
			for _, pci := range addresses {
				delete(p.changing, pci)
			}
			return nil
		})
	}, nil
}

// allocate records that the kubelet gives some VFs to a pod, and returns the access to them.
func (p *Pool) allocate(resource string, addresses []string) (vfs []access.VF, err error) {
	if err := p.checkNoneIsOpen(addresses); err != nil {
		return nil, err
	}
	err = p.edit(func() error {
		next := maps.Clone(p.allocations)
		for _, pci := range addresses {
			if err := p.usable(pci, resource); err != nil {
				return err
			}
			next[pci] = container.Allocation{Resource: resource, Boot: p.node.Boot, Since: store.SinceBoot(), Access: p.offers[pci].Digest()}
			vfs = append(vfs, p.offers[pci].VF)
		}
		err := p.node.Store(next)
		if err == nil {
			err = p.checkNoContainerHas(addresses)
		}
		if err == nil {
			p.allocations = next
		} else {
			p.storeErr = p.node.Store(p.allocations)
		}
		return err
	})
	return vfs, err
}

// checkNoneIsOpen fails if a process has one of the VFs open through vfio. Such a VF is unhealthy until a later check finds it closed.
func (p *Pool) checkNoneIsOpen(addresses []string) (err error) {
	for _, pci := range addresses {
		p.mutex.Lock()
		onVFIO := p.offers[pci].VFIO != ""
		p.mutex.Unlock()
		isOpen := onVFIO && p.node.IsOpen(pci)
		_ = p.edit(func() error { // The next call of Offer reports an error of the store.
			if delete(p.open, pci); isOpen {
				p.open[pci], err = true, fmt.Errorf("a process holds VF %s open through vfio", pci)
			}
			return nil
		})
	}
	return err
}

// recheckOpen checks only the VFs that were found open, because a check can make another process's open fail.
func (p *Pool) recheckOpen() {
	p.mutex.Lock()
	addresses := slices.Collect(maps.Keys(p.open))
	p.mutex.Unlock()
	_ = p.checkNoneIsOpen(addresses)
}

func (p *Pool) checkNoContainerHas(addresses []string) error {
	containers, err := p.node.InContainers()
	for _, pci := range addresses {
		if containers[pci] != "" {
			return fmt.Errorf("container %s has VF %s", containers[pci], pci)
		}
	}
	return err
}

// deviceKey identifies a device in the kubelet.
type deviceKey struct{ resource, pci string }

// notePods takes the pods' names from the kubelet's list, which was asked for at the given time since the boot. It returns
// the allocations that the list lacks.
func (p *Pool) notePods(pods map[deviceKey]string, asked time.Duration) (unlisted map[string]container.Allocation) {
	unlisted = map[string]container.Allocation{}
	_ = p.edit(func() error {
		p.kubeletAnswers = true
		p.takeOver()
		for pci, a := range p.allocations {
			isNew := a.Boot == p.node.Boot && a.Since+listingDelay > asked
			switch pod, listed := pods[deviceKey{a.Resource, pci}]; {
			case isNew && a.Since > asked: // The list may have the VF's previous pod.
			case listed:
				a.Pod, a.Since = pod, cmp.Or(a.Since, asked)
				p.allocations[pci] = a
			case !isNew || a.Pod != "":
				unlisted[pci] = a
			}
		}
		// The record of an allocation may have been lost, or another device plugin may have made the allocation.
		for key, pod := range pods {
			if _, known := p.allocations[key.pci]; !known && p.usable(key.pci, key.resource) == nil {
				p.allocations[key.pci] = container.Allocation{Resource: key.resource, Pod: pod, Boot: p.node.Boot, Since: asked}
			}
		}
		return nil
	})
	return unlisted
}

func (p *Pool) noteNoAnswer() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.kubeletAnswers = false
}

// release ends allocations, except those that have been made anew meanwhile.
func (p *Pool) release(ended map[string]container.Allocation) {
	_ = p.edit(func() error {
		maps.DeleteFunc(p.allocations, func(pci string, a container.Allocation) bool { return ended[pci] == a })
		return nil
	})
}
