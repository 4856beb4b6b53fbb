package bridge

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/sys/sysfs"
)

// The loopback interface stands for a veth that ovs-cni has made after the snapshot listed the links.
func TestAPortIsNotAbandonedIfItsLinkIsNewerThanTheListing(t *testing.T) {
	ids := ovsdb.Map{"owner": ovsCNIOwner}
	s := &snapshot{node: &node{root: sysfs.Root(t.TempDir())}, ports: []ovsdb.Port{{Name: "lo", IDs: ids}, {Name: "vethdeleted", IDs: ids}}}
	if got := s.deadInheritedPorts(); len(got) != 1 || got[0].Name != "vethdeleted" {
		t.Errorf("the abandoned ports are %v, not just vethdeleted", got)
	}
}
