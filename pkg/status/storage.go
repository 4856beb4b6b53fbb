package status

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// addStoreWarnings names each file of a store that is damaged or cannot be read.
func (n *Node) addStoreWarnings(state pubsub.State) {
	for _, damage := range state.Damage {
		n.addWarning("store-damaged", damage.Error())
	}
	// A refusal of permission is among the damage already.
	if state.Failure != nil && !errors.Is(state.Failure, fs.ErrPermission) {
		n.addWarning("store-unreadable", state.Failure.Error())
	}
}

func (r *Reader) describeStorage(n *Node) {
	switch r.config.State().Availability {
	case pubsub.NeverPublished:
		if r.request.Items()[store.Only].Serial == 0 && r.requests.State().Err() == nil {
			n.addWarning("no-config", "no config is stored; give one to holdfast apply")
		}
	case pubsub.Unreadable:
		n.addPending("store-unreadable", "the stored config is unreadable")
	case pubsub.Readable:
	}
	if r.requests.State().Err() != nil {
		n.addPending("store-unreadable", "the requests cannot be read, so a new config may be waiting")
	}
	for _, store := range []*pubsub.Subscriber{r.config, r.requests, r.feeds} {
		n.addStoreWarnings(store.State())
	}
}

// describeDisks reports whether the runtime directory takes no writes.
func (r *Reader) describeDisks(n *Node) (runtimeFull bool) {
	if fault := disk.Of(r.dirs.Persist).Fault(); fault != disk.Writable {
		n.addWarning("persist-not-writable", fmt.Sprintf("%s is %s, so no new config can be stored", r.dirs.Persist, fault.Phrase()))
	}
	fault := disk.Of(r.dirs.Runtime).Fault()
	if fault != disk.Writable {
		n.addWarning("runtime-not-writable", fmt.Sprintf("%s is %s, so the status may be out of date and new apps may get no namespace", r.dirs.Runtime, fault.Phrase()))
	}
	return fault != disk.Writable
}
