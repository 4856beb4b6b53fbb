// Package nodens finds the network namespace in which a node's services run. A command may run in any namespace, where an
// interface with the same name as a port is a different interface.
package nodens

import (
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// ErrUnknown means that no service has recorded the node's namespace.
var ErrUnknown = errors.New("no service of this release has run since the boot")

// Enter runs work in the node's network namespace, as [kernel.InNamespace] does. From any other namespace, that needs a running service.
func Enter(dirs store.Dirs, work func() error) error {
	failure := ErrUnknown
	for _, name := range store.Services {
		subscriber := pubsub.NewSubscriber(dirs.Health(name))
		healths := store.Healths.Table(subscriber)
		subscriber.Update()
		health := healths.Items()[store.Only]
		if health.Netns == 0 {
			continue
		}
		if health.Netns == kernel.NamespaceInode(kernel.OwnNamespace) {
			return work()
		}
		if path := fmt.Sprintf("/proc/%d/ns/net", health.PID); health.Netns == kernel.NamespaceInode(path) {
			return kernel.InNamespace(path, work)
		}
		failure = errors.New("this command runs outside the node's network namespace, and no running service leads there")
	}
	return failure
}
