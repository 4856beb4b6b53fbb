package bridge

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/kernel"
	"github.com/holdfast-edge/holdfast/internal/layout"
	"github.com/holdfast-edge/holdfast/internal/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
)

// node is where attachments are looked for.
type node struct {
	dirs layout.Dirs
	root sysfs.Root
	// database may be empty. Records can name others.
	database ovsdb.Client
	// plugins and current are the call's CNI_PATH and IPAM.
	plugins string
	current delegate

	store   *pubsub.Subscriber
	records *pubsub.Table[record]
}

func newNode(dirs layout.Dirs, root string, database ovsdb.Client, plugins string) *node {
	store := pubsub.NewSubscriber(dirs.State(layout.CNI))
	return &node{dirs: dirs, root: sysfs.Root(root), database: database, plugins: plugins, store: store, records: recordTopic.Table(store)}
}

// survey is all that is known of attachments at one moment.
type survey struct {
	*node
	tables
	// unanswered is why tables is empty.
	unanswered error
	links      kernel.Links
	// known has each attachment by its nonce, from its record, or else its port, or else its link.
	known map[string]record
}

func (n *node) survey(ctx context.Context) (*survey, error) {
	// A record is stored before what it describes, so it is read after that.
	links, err := kernel.CurrentLinks()
	if err != nil {
		return nil, err
	}
	s := &survey{node: n, links: links, known: map[string]record{}}
	for _, link := range s.links.ByName {
		if r, marked := recordOfLink(link); marked && link.Group == kernel.ContainerGroup {
			s.known[r.Nonce] = r
		}
	}
	if n.database != "" {
		s.tables, s.unanswered = readTables(ctx, n.database)
	}
	for _, port := range s.ports {
		if port.IDs["owner"] == owner {
			s.known[port.nonce()] = recordOfPort(port, n.database)
		}
	}
	if err := n.store.Update().Err(); err != nil {
		return nil, call.Laterf("cannot read the records of containers: %v", err)
	}
	// An error must not pass for a reboot, which ends every container.
	if n.dirs, err = n.dirs.WithBoot(); err != nil {
		return nil, call.Laterf("%v", err)
	}
	maps.Copy(s.known, n.records.Items())
	return s, nil
}

func (s *survey) matching(matches func(record) bool) []record {
	return slices.DeleteFunc(layout.Sorted(s.known), func(r record) bool { return !matches(r) })
}

// veth returns the node's end, if it is ours.
func (s *survey) veth(r record) *kernel.Link {
	if link := s.links.ByName[r.Link]; link != nil && link.Group == kernel.ContainerGroup {
		return link
	}
	return nil
}

// leadsAway is false too of a veth whose other namespace is ending.
func leadsAway(link *kernel.Link) bool { return link != nil && link.PeerNamespace >= 0 }

// gone reports whether an attachment is seen to have lost both its interface and its container.
// A namespace may only have lost its name, and an ADD may be under way.
func (s *survey) gone(r record) bool {
	switch {
	case r.Detached || r.Namespace.Rebooted():
		return true
	case r.VF.Userspace || r.VF.PCI != "" && !s.hasNetdev(r.VF.PCI):
		return r.Namespace.Left(r.Netns)
	case r.VF.PCI != "" && s.links.ByName[r.Link] != nil && s.findVF(r) == nil, r.VF.PCI == "" && leadsAway(s.links.ByName[r.Link]):
		return false
	}
	return r.Ended(s.dirs.Boot())
}

// ipamRetry keeps one config's failing IPAM from slowing every call.
const ipamRetry = time.Minute

// due is [survey.gone] for a call that is about something else.
func (s *survey) due(r record) bool {
	return s.gone(r) && (r.Failed == 0 || (layout.SinceBoot()-r.Failed).Abs() > ipamRetry)
}

func (s *survey) hasNetdev(pci string) bool {
	driver := s.root.Function(pci).Driver()
	return driver != "" && config.HasNetdev(driver)
}

// strays lists the veths of calls that were killed before they could mark them, and whose records are lost.
func (s *survey) strays() (names []string) {
	recorded := map[string]bool{}
	for _, r := range s.known {
		recorded[r.Link] = true
	}
	for name, link := range s.links.ByName {
		if link.Group == kernel.ContainerGroup && !recorded[name] {
			names = append(names, name)
		}
	}
	return names
}
