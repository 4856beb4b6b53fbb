package bridge

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// node is where attachments are looked for.
type node struct {
	dirs store.Dirs
	root sysfs.Root
	// database may be empty. Records can name others.
	database ovsdb.Client
	// plugins and current are the call's CNI_PATH and IPAM.
	plugins string
	current delegate
	// focus is the attachment that the call is about. It is nil for a call that is about all of them.
	focus *container.Key

	records *storedRecords
}

func newNode(dirs store.Dirs, root string, database ovsdb.Client, plugins string) *node {
	return &node{dirs: dirs, root: sysfs.Root(root), database: database, plugins: plugins, records: openRecords(dirs.State(store.CNI))}
}

// survey is what is known of attachments at one moment.
//
// A veth that leads to a living namespace shows that its attachment is not gone. So that a call does
// not slow down with each container, it reads neither the record nor the port of such an attachment
// unless that is its focus.
type survey struct {
	*node
	bridges []bridgeRow
	// ports are holdfast's and ovs-cni's, but for those that are passed over.
	ports []portRow
	// unanswered is why bridges and ports are empty.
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
	s := &survey{node: n, links: links, known: make(map[string]record, len(links.ByName))}
	for _, link := range s.links.ByName {
		if r, marked := recordOfLink(link); marked && link.Group == reserved.ContainerGroup {
			s.known[r.Nonce] = r
		}
	}
	if n.database != "" {
		s.ports, s.unanswered = s.readDatabase(ctx)
	}
	for _, port := range s.ports {
		if port.IDs["owner"] == owner {
			s.known[port.nonce()] = recordOfPort(port, n.database)
		}
	}
	stored, err := n.records.read(ctx)
	if err != nil {
		return nil, call.Laterf("cannot read the records of containers: %v", err)
	}
	// An error must not pass for a reboot, which ends every container.
	if n.dirs, err = n.dirs.WithBoot(); err != nil {
		return nil, call.Laterf("%v", err)
	}
	for nonce, text := range stored {
		if s.passesOver(reserved.ContainerLink(nonce)) {
			continue
		}
		// A record that cannot be decoded counts as lost.
		var r record
		if json.Unmarshal(text, &r) == nil {
			s.known[nonce] = r
		}
	}
	return s, nil
}

// passesOver reports whether a link of the node is the living veth of another attachment than the focus.
func (s *survey) passesOver(name string) bool {
	link := s.links.ByName[name]
	if s.focus == nil || !leadsAway(link) || link.Kind != "veth" {
		return false
	}
	if link.Group != reserved.ContainerGroup {
		return isInheritedVeth(name)
	}
	r, marked := recordOfLink(link)
	return marked && r.Network != "" && r.Key != *s.focus
}

// readDatabase fills in the bridges. It lists the names of ports, and reads those that are not passed over.
func (s *survey) readDatabase(ctx context.Context) ([]portRow, error) {
	var own, inherited []struct{ Name string }
	err := transact(ctx, s.database, selectBridges(&s.bridges),
		ovsdb.Select("Port", &own, []string{"name"}, marked(ovsdb.Map{"owner": owner})),
		ovsdb.Select("Port", &inherited, []string{"name"}, marked(ovsdb.Map{"owner": predecessor})))
	found := make([][]portRow, len(own)+len(inherited))
	var selects []ovsdb.Operation
	for i, port := range append(own, inherited...) {
		if !s.passesOver(port.Name) {
			selects = append(selects, selectPorts(&found[i], named(port.Name)))
		}
	}
	if err == nil && len(selects) > 0 {
		err = transact(ctx, s.database, selects...)
	}
	return slices.Concat(found...), err
}

// matching returns attachments in the order of their nonces.
func (s *survey) matching(matches func(record) bool) (found []record) {
	for _, r := range s.known {
		if matches(r) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b record) int { return strings.Compare(a.Nonce, b.Nonce) })
	return found
}

// veth returns the node's end, if it is ours.
func (s *survey) veth(r record) *kernel.Link {
	if link := s.links.ByName[r.Link]; link != nil && link.Group == reserved.ContainerGroup {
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
		return r.Namespace.GoneFrom(r.Netns)
	case r.VF.PCI != "" && s.links.ByName[r.Link] != nil && s.findVF(r) == nil, r.VF.PCI == "" && leadsAway(s.links.ByName[r.Link]):
		return false
	}
	return r.Ended(s.dirs.Boot())
}

// ipamRetry keeps one config's failing IPAM from slowing every call.
const ipamRetry = time.Minute

// due is [survey.gone] for a call that is about something else.
func (s *survey) due(r record) bool {
	return s.gone(r) && (r.Failed == 0 || (store.SinceBoot()-r.Failed).Abs() > ipamRetry)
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
		if link.Group == reserved.ContainerGroup && !recorded[name] {
			names = append(names, name)
		}
	}
	return names
}
