package upload

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func TestARestartSendsOnlyTheFlowsThatWereNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dirs := store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}
		zedrouter, err := pubsub.OpenPublisher(t.Context(), dirs.FlowLog())
		if err != nil || os.Mkdir(dirs.Runtime+"/zedagent", 0o700) != nil {
			t.Fatal(err)
		}
		defer zedrouter.Close()
		web := flowlog.Endpoint{AppID: "web"}
		end := func(sequence uint16) {
			var b pubsub.Batch
			flowlog.EndedRecords.Put(&b, fmt.Sprint(sequence), flowlog.Record{
				Endpoint: web, Verdict: config.Drop, Local: netip.AddrPortFrom(netip.IPv6Loopback(), sequence), Sequence: uint64(sequence),
			})
			flowlog.Head.Put(&b, store.Only, flowlog.Cursor{Log: "log", Records: uint64(sequence)})
			flowlog.Lost.Put(&b, "web", flowlog.Losses{Endpoint: web, Connections: 10})
			if err := zedrouter.Commit(&b); err != nil {
				t.Fatal(err)
			}
		}
		// runAgent runs a new sender for ten minutes, and returns the ports of the flows that it has delivered.
		runAgent := func(answer error) (ports []int32, counts *eveapi.FlowlogCounters) {
			f := NewFlowLogs(dirs, func(_ context.Context, _ controller.Route, _ string, payload []byte) error {
				var m eveapi.FlowMessage
				if proto.Unmarshal(payload, &m) == nil && answer == nil {
					for _, record := range m.GetFlows() {
						ports = append(ports, record.GetFlow().GetSrcPort())
					}
				}
				return answer
			})
			f.SetACLs(map[string]AppACLs{"web": {Interfaces: []controller.InterfaceACL{{Name: "eth0"}}}})
			f.SetContact(Contact{Route: controller.Route{UUID: "node"}})
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			f.Run(ctx)
			return ports, f.Metric().GetFlows()
		}
		end(1)
		if ports, _ := runAgent(nil); !slices.Equal(ports, []int32{1}) {
			t.Errorf("the first process has sent %v", ports)
		}
		end(2)
		runAgent(controller.ErrPostponed)
		end(5)
		// Records 3 and 4 have been dropped from the flow log, and ten connections never had a record.
		if ports, counts := runAgent(nil); !slices.Equal(ports, []int32{2, 5}) || counts.GetDrops() != 12 {
			t.Errorf("the third process has sent %v, and counts %v", ports, counts)
		}
	})
}
