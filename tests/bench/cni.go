package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/harness"
)

// referencePlugins is where Debian has them.
const referencePlugins = "/usr/lib/cni"

func cniRows() []row {
	return []row{{"CNI ADD and DEL", "bridge, host-local and 4 durable writes", seconds, 1, 51, addAndDelete}}
}

func addAndDelete(s *stage) (sides, error) {
	ours, err := s.runningBox(onlyPort + "networks: [{name: lan, port: eth0, subnet: 10.1.0.0/24}]\napps: [{name: app, interfaces: [network: lan]}]")
	theirs, theirErr := s.newBox(nothing.text())
	if err := errors.Join(err, theirErr); err != nil {
		return sides{}, err
	}
	reference := theirs.container(referencePlugins+"/bridge", fmt.Sprintf(`"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
		"ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "dataDir": %q}`, theirs.dir))
	// As ours does, that bridge keeps a port, and so its carrier.
	if _, err := theirs.tool("link add cni0 up type bridge\nlink add resident master cni0 up type veth peer name other\nlink set other up\n", "ip", "-batch", "-"); err != nil {
		return sides{}, err
	}
	return sides{
		work: ours.container(harness.Program(), `"type": "holdfast", "network": "lan", "acl": [{"action": "allow"}]`),
		baseline: func() (float64, error) {
			calls, err := reference()
			writes, writeErr := durableWrites(s.dir, 4)()
			return calls + writes, errors.Join(err, writeErr)
		},
	}, nil
}

// container times the two calls of a new container's life.
func (b *box) container(plugin, settings string) side {
	count := 0
	return func() (total float64, err error) {
		count++
		place, err := b.stage.newPlace(fmt.Sprint(len(b.stage.cleanups)))
		for _, verb := range []string{"ADD", "DEL"} {
			call := exec.Command(plugin)
			call.Stdin = strings.NewReader(`{"cniVersion": "1.0.0", "name": "bench", ` + settings + "}")
			call.Env = append(append(os.Environ(), b.Environment()...), "CNI_COMMAND="+verb, fmt.Sprint("CNI_CONTAINERID=c", count),
				"CNI_NETNS="+string(place), "CNI_IFNAME=eth0", "CNI_PATH="+referencePlugins)
			pause()
			took, callErr := timed(func() error {
				_, err := output(b.Node, call)
				return err
			})()
			total, err = total+took, errors.Join(err, callErr)
		}
		return total, err
	}
}
