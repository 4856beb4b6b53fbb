package counters

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// receivedBytes stands in for the kernel. It has the bytes that each link has received, by index. Link 9 is eth0.
type receivedBytes map[int]uint64

func (receivedBytes) LinkIndex(name string) (int, error) {
	if name != "eth0" {
		return 0, unix.ENODEV
	}
	return 9, nil
}

func (k receivedBytes) Counters(indexes ...int) (map[int]kernel.LinkCounters, error) {
	found := map[int]kernel.LinkCounters{}
	for _, index := range indexes {
		if bytes, exists := k[index]; exists {
			found[index] = kernel.LinkCounters{RxBytes: bytes}
		}
	}
	return found, nil
}

var node = status.Node{
	Ports:    []status.Port{{Object: status.Object{ID: "wan"}, Interface: "eth0"}, {Object: status.Object{ID: "gone"}, Interface: "eth1"}},
	Networks: []status.Network{{Object: status.Object{ID: "lan"}}},
}

// twoApps stores that apps a and b have links 1 and 2. leave stores that b has left, with this many bytes.
func twoApps(t *testing.T) (dirs store.Dirs, leave func(bytes uint64)) {
	dirs = store.Dirs{Runtime: t.TempDir()}
	publisher, err := pubsub.OpenPublisher(t.Context(), dirs.Counters())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = publisher.Close() })
	commit := func(b *pubsub.Batch) {
		if err := publisher.Commit(b); err != nil {
			t.Error(err)
		}
	}
	var b pubsub.Batch
	Links.Put(&b, "a", []Link{{Name: "hfv1", Index: 1, NetworkID: "lan", Before: Counters{Sent: Traffic{Bytes: 5}}, Dropped: store.ACLDrops{ToApp: 3}}})
	Links.Put(&b, "b", []Link{{Name: "hfv2", Index: 2, NetworkID: "lan"}})
	commit(&b)
	return dirs, func(bytes uint64) {
		var b pubsub.Batch
		Links.Delete(&b, "b")
		Carried.Put(&b, "lan", Counters{Sent: Traffic{Bytes: bytes}})
		commit(&b)
	}
}

func wantNetwork(t *testing.T, r *Reader, k receivedBytes, want uint64) Sample {
	t.Helper()
	sample, err := r.read(k, node)
	if got := sample.Networks["lan"].Sent.Bytes; err != nil || got != want {
		t.Errorf("the network has sent %d bytes, not %d; error %v", got, want, err)
	}
	return sample
}

func TestDirectionsAreTheObjectsOwn(t *testing.T) {
	dirs, _ := twoApps(t)
	sample := wantNetwork(t, NewReader(dirs), receivedBytes{1: 15, 2: 200, 9: 7}, 210)
	if len(sample.Ports) != 1 || sample.Ports["wan"] != (Counters{Received: Traffic{Bytes: 7}}) {
		t.Errorf("the ports have %+v", sample.Ports)
	}
	if got := sample.Interfaces[Interface{"a", "hfv1"}]; got != (Counters{Traffic{Bytes: 15}, Traffic{ACLDrops: 3}}) {
		t.Errorf("the app has %+v", got)
	}
}

func TestAReadersNetworkCountersNeverFall(t *testing.T) {
	for name, c := range map[string]struct{ stored, want uint64 }{
		"zedrouter has read the link before deleting it": {250, 260},
		"another program has deleted the link":           {0, 210},
	} {
		t.Run(name, func(t *testing.T) {
			dirs, leave := twoApps(t)
			r := NewReader(dirs)
			wantNetwork(t, r, receivedBytes{1: 15, 2: 200}, 210)
			wantNetwork(t, r, receivedBytes{1: 15}, 210)
			leave(c.stored)
			wantNetwork(t, r, receivedBytes{1: 15}, c.want)
			wantNetwork(t, r, receivedBytes{1: 16}, c.want+1)
		})
	}
}

func TestANewReaderWaitsForTheCountsOfADeletedLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dirs, leave := twoApps(t)
		// The wait has an end.
		wantNetwork(t, NewReader(dirs), receivedBytes{1: 15}, 10)
		time.AfterFunc(settlePause*5/2, func() { leave(250) })
		wantNetwork(t, NewReader(dirs), receivedBytes{1: 15}, 260)
	})
}
