package bridge

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/holdfast-edge/holdfast/internal/cni/ipamplugin"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// undecodedRecords is the record topic with its values left as JSON, as a call needs to decode only a few records.
const undecodedRecords = pubsub.Topic[json.RawMessage](recordTopic)

// node has the places where attachments are found: the record store, sysfs and OVSDB.
type node struct {
	dirs store.Dirs
	root sysfs.Root
	// database is the call's OVSDB, if the call has one. A record may name a different OVSDB.
	database ovsdb.Client
	// pluginPath and callIPAM are the call's CNI_PATH and IPAM plugin.
	pluginPath string
	callIPAM   ipamplugin.Plugin
	// subject is the attachment that the call is about. It is nil for a call that is about all attachments.
	subject *container.Key

	// editor locks the record store for one commit at a time. subscriber reads the store into records without a lock.
	editor     store.Editor
	subscriber *pubsub.Subscriber
	records    *pubsub.Table[json.RawMessage]
	// willWrite makes readRecords read through the editor. The editor must read the store before a commit anyway, so this saves one read.
	willWrite bool
}

func newNode(dirs store.Dirs, root string) *node {
	n := &node{dirs: dirs, root: sysfs.Root(root), editor: store.Editor{Store: dirs.State(store.CNI), Failure: "cannot store the record"}}
	n.subscriber = pubsub.NewSubscriber(n.editor.Store)
	n.records = undecodedRecords.Table(n.subscriber)
	return n
}

// readRecords returns the records by nonce. It works also on a disk that cannot be written.
func (n *node) readRecords(ctx context.Context) (records map[string]json.RawMessage, err error) {
	if n.willWrite {
		_ = n.editor.Edit(ctx, func(p *pubsub.Publisher, _ *pubsub.Batch) error {
			if p.State().Failure == nil {
				records, _ = undecodedRecords.Published(p)
			}
			return errors.New("nothing is to be committed")
		})
	}
	if records != nil {
		return records, nil
	}
	err = n.subscriber.Update().Err()
	return n.records.Items(), err
}

func (n *node) storeRecord(ctx context.Context, r record) error {
	return n.editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		recordTopic.Put(b, r.Nonce, r)
		return nil
	})
}

func (n *node) deleteRecord(ctx context.Context, r record) error {
	return n.editor.Edit(ctx, func(_ *pubsub.Publisher, b *pubsub.Batch) error {
		recordTopic.Delete(b, r.Nonce)
		return nil
	})
}
