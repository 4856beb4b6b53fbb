package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

// referencePlugins is where Debian has them.
const referencePlugins = "/usr/lib/cni"

func cniRows() []row {
	return []row{
		{"CNI ADD and DEL", "bridge, host-local and 4 durable writes", seconds, 1, 51, addAndDelete},
		{"CNI ADD on an OVS bridge among 60", "the same among 1", seconds, 1.25, 51, amongContainers("ADD")},
		{"CNI DEL on an OVS bridge among 60", "the same among 1", seconds, 1.25, 51, amongContainers("DEL")},
	}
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

// amongContainers compares one verb on two bridges. They have no IPAM, as host-local's own time grows with each address.
func amongContainers(verb string) func(*stage) (sides, error) {
	const settings = `"type": "ovs", "bridge": "br0"`
	return func(s *stage) (sides, error) {
		among := func(residents int) (side, error) {
			b, err := s.newBox(nothing.text())
			if err == nil {
				err = b.OVS.Start()
			}
			if err == nil {
				_, err = b.tool("", "ovs-vsctl", "add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev")
			}
			for i := 0; i < residents && err == nil; i++ {
				_, err = b.containerCalls(harness.Program(), settings, "ADD")
			}
			return func() (float64, error) {
				took, err := b.containerCalls(harness.Program(), settings, "ADD", "DEL")
				return took[verb], err
			}, err
		}
		many, err := among(60)
		one, oneErr := among(1)
		return sides{many, one}, errors.Join(err, oneErr)
	}
}

// container times the two calls of a new container's life.
func (b *box) container(plugin, settings string) side {
	return func() (float64, error) {
		took, err := b.containerCalls(plugin, settings, "ADD", "DEL")
		return took["ADD"] + took["DEL"], err
	}
}

// containerCalls makes a new container, and times each call for it.
func (b *box) containerCalls(plugin, settings string, verbs ...string) (map[string]float64, error) {
	took := map[string]float64{}
	c, err := b.stage.newContainer()
	for _, verb := range verbs {
		if err != nil {
			break
		}
		pause()
		took[verb], err = timed(func() error { return b.callPlugin(plugin, settings, verb, c) })()
	}
	return took, err
}

// container is a network namespace, with a number that is unique on its stage.
type container struct {
	number int
	place  lab.Place
}

func (s *stage) newContainer() (container, error) {
	number := len(s.cleanups)
	place, err := s.newPlace(fmt.Sprint(number))
	return container{number, place}, err
}

func (b *box) callPlugin(plugin, settings, verb string, c container) error {
	call := exec.Command(plugin)
	call.Stdin = strings.NewReader(`{"cniVersion": "1.0.0", "name": "bench", ` + settings + "}")
	call.Env = append(append(os.Environ(), b.Environment()...), "CNI_COMMAND="+verb, fmt.Sprint("CNI_CONTAINERID=c", c.number),
		"CNI_NETNS="+string(c.place), "CNI_IFNAME=eth0", "CNI_PATH="+referencePlugins)
	_, err := output(b.Node, call)
	return err
}
