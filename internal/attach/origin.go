package attach

import (
	"crypto/rand"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// maxContainerID limits a container's ID, so that the app ID derived from it fits the length limit of a name.
const maxContainerID = 100

// Identify checks that a container's namespace can take a new interface, and returns the identity of the new attachment. owner is the
// runtime's name for the network.
func (c *Client) Identify(key container.Key, owner, netns string) (o container.Origin, err error) {
	o = container.Origin{Key: key, Network: owner, Nonce: rand.Text()}
	o.Netns, _ = filepath.Abs(netns)
	o.Namespace, err = kernel.IdentifyNamespace(netns)
	switch {
	case err != nil:
		return o, errorf(BadNamespace, "%v", err)
	case kernel.IsOwnNamespace(netns):
		return o, errorf(BadNamespace, "%s is the node's own namespace", netns)
	case len(key.Container) > maxContainerID:
		return o, errorf(BadContainerID, "the container's ID is past the limit of %d bytes", maxContainerID)
	case strings.Contains(key.Interface, "%"):
		return o, errorf(BadInterface, "the kernel would take %q for a pattern", key.Interface)
	}
	err = InNamespace(netns, func(_ *kernel.Conn, links kernel.Links) error {
		if links.ByName[key.Interface] != nil {
			return errorf(BadInterface, "%s already has an interface %s", netns, key.Interface)
		}
		if err := c.Dirs.EnsureBootID(); err != nil {
			return err
		}
		return c.PinBoot()
	})
	o.Boot = c.Dirs.Boot()
	return o, err
}

// InNamespace runs work in a namespace, with its links.
func InNamespace(netns string, work func(*kernel.Conn, kernel.Links) error) error {
	return kernel.InNamespace(netns, func() error {
		return kernel.WithConn(func(conn *kernel.Conn) error {
			links, err := conn.Links()
			if err != nil {
				return err
			}
			return work(conn, links)
		})
	})
}

// Name returns an attachment's name in status and DNS, given the runtime's name for the container. If that name is empty or unusable,
// the container's ID takes its place.
func Name(key container.Key, name string) string {
	const longest, longID, shortID = 100, 32, 12
	if name == "" || len(name) > longest || strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsGraphic(r) }) {
		if name = key.Container; len(name) > longID {
			name = name[:shortID]
		}
	}
	if key.Interface != "eth0" {
		name += "-" + key.Interface
	}
	return name
}
