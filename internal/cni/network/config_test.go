package network

import (
	"fmt"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store"
)

func TestTheConfigOverridesCNIArgs(t *testing.T) {
	const args = "MAC=02:00:00:00:00:01;IP=10.1.0.1,fd00::1"
	for keys, want := range map[string]string{
		`"args": {}`: "02:00:00:00:00:01 10.1.0.1 fd00::1",
		`"args": {"cni": {"mac": "02:00:00:00:00:02", "ips": ["10.1.0.2/24"]}}`:                                            "02:00:00:00:00:02 10.1.0.2 fd00::1",
		`"args": {"cni": {"mac": "02:00:00:00:00:02"}}, "runtimeConfig": {"mac": "02:00:00:00:00:03", "ips": ["fd00::3"]}`: "02:00:00:00:00:03 10.1.0.1 fd00::3",
	} {
		c := call.Read(&skel.CmdArgs{StdinData: []byte(`{"network": "lan", ` + keys + "}"), Args: args}, store.Dirs{Persist: "/p", Runtime: "/r"})
		i, err := Mode{c}.wantedInterface()
		if got := fmt.Sprint(i.MAC, i.IP, i.IP6); got != want || err != nil {
			t.Errorf("%s gives %s, not %s: %v", keys, got, want, err)
		}
	}
}
