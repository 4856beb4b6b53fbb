package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// onHost runs work in a new namespace. wakes counts the host's calls of wake.
func onHost(t *testing.T, subscription kernel.Subscription, work func(h *kernel.Host, wakes *atomic.Int64) error) {
	t.Helper()
	err := kernel.InScratchNamespace(func() error {
		var wakes atomic.Int64
		h, err := kernel.OpenHost(func() { wakes.Add(1) }, subscription)
		if err != nil {
			return err
		}
		defer h.Close()
		return work(h, &wakes)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func addBridge(h *kernel.Host, name string, group int) error {
	return h.AddLink(name, kernel.Uint32(unix.IFLA_GROUP, group), kernel.KindAttr(kernel.BridgeKind))
}

func listed(h *kernel.Host, name string) error {
	h.Snapshot()
	links, err := h.Links()
	if err == nil {
		_, err = links.Index(name)
	}
	return err
}

func TestLinksOfAppsWakeNobodyAndAreListedInTheEnd(t *testing.T) {
	onHost(t, kernel.NimSubscription, func(h *kernel.Host, wakes *atomic.Int64) error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := errors.Join(listed(h, "lo"), addBridge(h, "own", reserved.AppGroup)); err != nil {
			return err
		}
		if err := lab.Eventually(ctx, func() error { return listed(h, "own") }); err != nil || wakes.Load() > 0 {
			return errors.Join(err, fmt.Errorf("zedrouter's link has made %d wakes", wakes.Load()))
		}
		if err := errors.Join(addBridge(h, "other", 0), listed(h, "other")); err != nil || wakes.Load() == 0 {
			return errors.Join(err, fmt.Errorf("another's link has made %d wakes", wakes.Load()))
		}
		return nil
	})
}

func TestDroppedGroupIsGoneAtTheReturn(t *testing.T) {
	onHost(t, kernel.ZedrouterSubscription, func(h *kernel.Host, _ *atomic.Int64) error {
		err := addBridge(h, "stays", reserved.AppGroup)
		for i := range 20 {
			err = errors.Join(err, addBridge(h, fmt.Sprint("goes", i), reserved.LeavingGroup))
		}
		if err = errors.Join(err, h.DeleteLinkGroupNoWait(reserved.LeavingGroup, "goes0"), listed(h, "stays")); err != nil {
			return err
		}
		if links, err := h.Links(); err != nil || links.ByName["goes19"] != nil || links.ByName["goes0"] != nil {
			return errors.Join(err, errors.New("members of the group are left"))
		}
		return nil
	})
}
