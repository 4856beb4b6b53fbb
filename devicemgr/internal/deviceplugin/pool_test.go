package deviceplugin

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/devicemgr/internal/access"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

const resource, pci = "example.com/fec", "0000:4c:00.1"

// testPool is a pool with one VF that is ready.
type testPool struct {
	*Pool
	stored     map[string]container.Allocation
	storeErr   error
	containers map[string]string
}

func newTestPool() *testPool {
	p := &testPool{}
	p.Pool = NewPool(Node{
		Boot: "now", Wake: func() {},
		InContainers: func() (map[string]string, error) { return p.containers, nil },
		Store: func(allocations map[string]container.Allocation) error {
			if p.storeErr == nil {
				p.stored = maps.Clone(allocations)
			}
			return p.storeErr
		},
	}, nil)
	p.offer()
	return p
}

func (p *testPool) offer() {
	_ = p.Offer([]string{resource}, map[string]Offer{pci: {VF: access.VF{PCI: pci}, Resource: resource, Ready: true}})
}

func (p *testPool) mustAllocate(t *testing.T) {
	t.Helper()
	if _, err := p.allocate(resource, []string{pci}); err != nil || p.stored[pci].Resource != resource {
		t.Fatal(err, p.stored)
	}
}

func TestARefusedAllocationLeavesNoRecord(t *testing.T) {
	for want, prepare := range map[string]func(*testPool){
		"container web has": func(p *testPool) { p.containers = map[string]string{pci: "web"} },
		"the disk fails":    func(p *testPool) { p.storeErr = errors.New("the disk fails") },
		"is not a free VF":  func(p *testPool) { _ = p.Offer(nil, nil) },
		"is not ready": func(p *testPool) {
			_, _ = p.Exclude([]string{pci}, nil)
			p.offer()
		},
	} {
		p := newTestPool()
		prepare(p)
		if _, err := p.allocate(resource, []string{pci}); err == nil || !strings.Contains(err.Error(), want) || len(p.stored)+len(p.Held()) > 0 {
			t.Errorf("%s: got %v, with %v stored and %v held", want, err, p.stored, p.Held())
		}
	}
}

func TestAVFIsChangedOrAllocatedButNeverBoth(t *testing.T) {
	p := newTestPool()
	done, err := p.Exclude([]string{pci}, nil)
	if err != nil {
		t.Fatal(err)
	}
	done()
	if _, err := p.allocate(resource, []string{pci}); err == nil {
		t.Error("the VF was allocated as it had been before the change")
	}
	p.offer()
	p.mustAllocate(t)
	if _, err := p.Exclude([]string{pci}, nil); err == nil {
		t.Error("a pod's VF may be changed")
	}
}

func TestAnOlderListOfPodsDoesNotTouchANewAllocation(t *testing.T) {
	p, before := newTestPool(), store.SinceBoot()-1
	p.mustAllocate(t)
	if unlisted := p.notePods(map[deviceKey]string{{resource, pci}: "ran/previous"}, before); len(unlisted) > 0 || p.stored[pci].Pod != "" {
		t.Errorf("after a list from before the allocation: %v, %v", unlisted, p.stored)
	}
	if unlisted := p.notePods(nil, store.SinceBoot()); len(unlisted) > 0 {
		t.Error("the kubelet had no time to list the allocation")
	}
	ended := p.notePods(nil, store.SinceBoot()+listingDelay)
	if len(ended) != 1 {
		t.Fatal("an allocation that is never listed does not end")
	}
	p.mustAllocate(t)
	if p.release(ended); len(p.Held()) != 1 {
		t.Error("the end of one allocation released the next")
	}
}

func TestALostAllocationIsFoundInTheListOfPods(t *testing.T) {
	p := newTestPool()
	p.notePods(map[deviceKey]string{{resource, pci}: "ran/du", {"example.com/gpu", "0"}: "ai/model"}, store.SinceBoot())
	if len(p.stored) != 1 || p.Held()[pci].Pod != "ran/du" {
		t.Errorf("stored %v", p.stored)
	}
}

func TestAPausedVFIsNotAllocatedAndStaysItsPods(t *testing.T) {
	p := newTestPool()
	p.mustAllocate(t)
	if _, err := p.Exclude(nil, []string{pci}); err != nil || len(p.Held()) != 1 {
		t.Fatal(err, p.Held())
	}
	p.offer()
	if _, err := p.allocate(resource, []string{pci}); err == nil {
		t.Error("the VF was allocated while its card was being programmed")
	}
}
