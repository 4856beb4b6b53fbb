package nim

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestABackupThatIsUsedFromTheStartIsRecordedOnce(t *testing.T) {
	wan, lte := &port{}, &port{}
	wan.Name, lte.Name, wan.health = "wan", "lte", status.Health{Reason: "no carrier"}
	onBackup := egress{port: lte, gateway: netip.IPv4Unspecified(), passedOver: []*port{wan}}
	c := changeLog{backups: map[bool]string{}}
	c.noteBackup(onBackup, false)
	c.noteBackup(onBackup, false)
	if got := fmt.Sprint(c.moves); got != `[{port/lte failover the node's default route uses port "lte" in place of port "wan": no carrier}]` {
		t.Error(got)
	}
}
