package deviceplugin

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/holdfast-edge/holdfast/internal/proto/kubeletapi"
	"github.com/holdfast-edge/holdfast/internal/store/container"
)

func TestOnlyACheckpointInTheKnownFormatIsRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), checkpointFile)
	if _, err := readCheckpoint(path); err == nil {
		t.Error("a missing file is read")
	}
	const refused = -1
	for text, want := range map[string]int{
		`{"Data":{"PodDeviceEntries":null},"Checksum":1}`:                                 0,
		`{"Data":{"PodDeviceEntries":[{"ResourceName":"a/b","DeviceIDs":{"-1":["x"]}}]}}`: 1,
		`{"Data":{"PodDeviceEntries":[{"ResourceName":"a/b","DeviceIDs":["x"]}]}}`:        refused,
		`{"Data":{"PodDeviceEntries":[{"ResourceName":"a/b","Devices":{"-1":["x"]}}]}}`:   refused,
		`{"Data":{"PodDeviceEntries":[`:                                                   refused,
		`{"Data":{"Pods":[]}}`:                                                            refused,
		``:                                                                                refused,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if devices, err := readCheckpoint(path); (err != nil) != (want == refused) || len(devices) != max(want, 0) {
			t.Errorf("%s gives %v, %v", text, devices, err)
		}
	}
}

func TestALostAllocationEndsOnceItsPodHasStayedUnlisted(t *testing.T) {
	const same = `pods {namespace: "ran" name: "du"}`
	const recreated = `pods {namespace: "ran" name: "du" containers {devices {resource: "` + resource + `" ids: "other"}}}`
	allocations := func() map[string]container.Allocation {
		return map[string]container.Allocation{pci: {Resource: resource, Pod: "ran/du", Since: 1}}
	}
	lost := lostAllocations{}
	lost.add(allocations(), 0)
	for _, c := range []struct {
		pods string
		at   time.Duration
		kept bool
	}{{"", absenceDelay - 1, true}, {same, 2 * absenceDelay, true}, {recreated, 3*absenceDelay - 1, true}, {recreated, 3 * absenceDelay, false}} {
		ended, list := allocations(), &kubeletapi.PodList{}
		if err := prototext.Unmarshal([]byte(c.pods), list); err != nil {
			t.Fatal(err)
		}
		if waits := lost.keep(ended, list, c.at); (len(ended) == 0) != c.kept || len(waits)+len(ended) != 1 {
			t.Errorf("at %v with %q: %v ends, and status says %q", c.at, c.pods, ended, waits)
		}
	}
}
