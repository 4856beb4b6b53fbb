package bridge

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// snapshot is what is known of the attachments at one moment.
//
// A veth whose peer is in a live namespace shows that its container exists. The snapshot skips the record and the port of such
// an attachment, unless it is the call's subject, so that a call does not get slower with each container.
type snapshot struct {
	*node
	bridges []ovsdb.Bridge
	// ports has the OVS ports of holdfast and ovs-cni, except those that are skipped.
	ports []ovsdb.Port
	// databaseErr is set if OVSDB could not be read. bridges and ports are then empty.
	databaseErr error
	links       kernel.Links
	// known has each attachment by its nonce. An entry comes from the stored record, or else the OVS port's tags, or else the link's alias.
	known map[string]record
}

func (n *node) takeSnapshot(ctx context.Context) (*snapshot, error) {
	// Read the links before the records. A record is stored before its link exists, so every link that is seen has its record.
	links, err := kernel.CurrentLinks()
	if err != nil {
		return nil, err
	}
	s := &snapshot{node: n, links: links, known: make(map[string]record, len(links.ByName))}
	for _, link := range s.links.ByName {
		if r, tagged := recordOfLink(link); tagged && link.Group == reserved.ContainerGroup {
			s.known[r.Nonce] = r
		}
	}
	if n.database != "" {
		s.ports, s.databaseErr = s.readDatabase(ctx)
	}
	for _, port := range s.ports {
		if port.IDs["owner"] == owner {
			s.known[nonceOf(port)] = recordOfPort(port, n.database)
		}
	}
	stored, err := n.readRecords(ctx)
	if err != nil {
		return nil, call.TryLaterf("cannot read the records of containers: %v", err)
	}
	// A failure to read the boot ID must not be mistaken for a reboot, after which every container counts as dead.
	if n.dirs, err = n.dirs.WithBoot(); err != nil {
		return nil, call.TryLaterf("%v", err)
	}
	for nonce, text := range stored {
		// A record that cannot be decoded counts as lost.
		var r record
		if !s.skips(reserved.ContainerLink(nonce)) && json.Unmarshal(text, &r) == nil {
			s.known[nonce] = r
		}
	}
	return s, nil
}

// skips reports whether a link is the veth of a live container, other than the call's subject.
func (s *snapshot) skips(name string) bool {
	link := s.links.ByName[name]
	if s.subject == nil || !peerInLiveNamespace(link) || link.Kind != "veth" {
		return false
	}
	if link.Group != reserved.ContainerGroup {
		return isOVSCNIVethName(name)
	}
	r, tagged := recordOfLink(link)
	return tagged && r.Network != "" && r.Key != *s.subject
}

// readDatabase fills in the bridges and returns the ports. It lists the ports' names first, and reads only the ports that are not skipped.
func (s *snapshot) readDatabase(ctx context.Context) ([]ovsdb.Port, error) {
	var own, inherited []struct{ Name string }
	err := transact(ctx, s.database, ovsdb.Select("Bridge", &s.bridges, bridgeColumns),
		ovsdb.Select("Port", &own, []string{"name"}, hasExternalIDs(ovsdb.Map{"owner": owner})),
		ovsdb.Select("Port", &inherited, []string{"name"}, hasExternalIDs(ovsdb.Map{"owner": ovsCNIOwner})))
	found := make([][]ovsdb.Port, len(own)+len(inherited))
	var selects []ovsdb.Operation
	for i, port := range append(own, inherited...) {
		if !s.skips(port.Name) {
			selects = append(selects, ovsdb.Select("Port", &found[i], portColumns, ovsdb.NameIs(port.Name)))
		}
	}
	if err == nil && len(selects) > 0 {
		err = transact(ctx, s.database, selects...)
	}
	return slices.Concat(found...), err
}

// matching returns attachments in the order of their nonces.
func (s *snapshot) matching(matches func(record) bool) []record {
	found := lists.Filter(slices.Collect(maps.Values(s.known)), matches)
	slices.SortFunc(found, func(a, b record) int { return strings.Compare(a.Nonce, b.Nonce) })
	return found
}

// peerInLiveNamespace reports whether a veth's peer is in another namespace, which is not being destroyed.
func peerInLiveNamespace(link *kernel.Link) bool { return link != nil && link.PeerNamespace >= 0 }

// isDead reports whether an attachment is known to have lost both its interface and its container. Neither is enough alone: a
// namespace may only have lost its path, and an ADD may not have made the interface yet.
func (s *snapshot) isDead(r record) bool {
	switch {
	case r.Detached || r.Namespace.Rebooted():
		return true
	case r.VF.Userspace || r.VF.PCI != "" && !s.hasNetdev(r.VF.PCI):
		return r.Namespace.GoneFrom(r.Netns)
	case r.VF.PCI != "" && s.hasSwitchPort(r) && s.findVF(r) == nil, r.VF.PCI == "" && peerInLiveNamespace(s.links.ByName[r.Link]):
		return false
	}
	return r.Ended(s.dirs.Boot())
}

// hasSwitchPort reports whether an attachment's VF still has its representor, or needs none.
func (s *snapshot) hasSwitchPort(r record) bool { return r.isLegacy() || s.links.ByName[r.Link] != nil }

// ipamRetry is the wait before a failed release is retried, so that one config's failing IPAM does not slow every call.
const ipamRetry = time.Minute

// dueForSweep is [snapshot.isDead], except for an attachment whose IPAM release has failed within ipamRetry.
func (s *snapshot) dueForSweep(r record) bool {
	return s.isDead(r) && (r.Failed == 0 || (store.SinceBoot()-r.Failed).Abs() > ipamRetry)
}

func (s *snapshot) hasNetdev(pci string) bool {
	driver := s.root.Function(pci).Driver()
	return driver != "" && config.HasNetdev(driver)
}

// orphanVeths lists the veths that have no record and no alias, because their ADD was killed and its record is lost.
func (s *snapshot) orphanVeths() (names []string) {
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
