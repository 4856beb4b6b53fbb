package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

const (
	// netavarkProgram is where Debian has it.
	netavarkProgram = "/usr/lib/podman/netavark"

	residentContainers = 200
)

// publishedPortRows share two nodes, on which each container has one published TCP port.
func publishedPortRows() []row {
	hosts := shared(func(s *stage) (pair[containerHost], error) {
		ours, err := s.holdfastHost()
		theirs, theirErr := s.netavarkHost()
		if err = errors.Join(err, theirErr); err == nil {
			err = errors.Join(ours.populate(), theirs.populate())
		}
		return pair[containerHost]{ours, theirs}, err
	})
	compare := func(verb string) func(*stage) (sides, error) {
		return func(s *stage) (sides, error) {
			both, err := hosts(s)
			return sides{both.work.oneMore(verb), both.baseline.oneMore(verb)}, err
		}
	}
	return []row{
		{"CNI ADD with a published port among 200 (CPU)", "netavark setup", seconds, 0.5, 7, compare("ADD")},
		{"CNI DEL with a published port among 200 (CPU)", "netavark teardown", seconds, 1, 7, compare("DEL")},
	}
}

// containerHost is a node on which call attaches a container, with the verb ADD, or detaches it, with DEL.
type containerHost struct {
	*box
	call    func(verb string, c container) error
	measure meter
}

// publishedPort is the node's port that leads to port 80 of the container.
func (c container) publishedPort() uint16 { return uint16(10_000 + c.number) }

func (s *stage) holdfastHost() (containerHost, error) {
	b, err := s.runningBox(onlyPort + "networks: [{name: lan, port: eth0, subnet: 10.1.0.0/16}]")
	return containerHost{b, func(verb string, c container) error {
		return b.callPlugin(harness.Program(), fmt.Sprintf(`"type": "holdfast", "network": "lan", "acl": [{"action": "allow"}],
			"runtimeConfig": {"portMappings": [{"hostPort": %d, "containerPort": 80, "protocol": "tcp"}]}`, c.publishedPort()), verb, c)
	}, allCPU}, err
}

func (s *stage) netavarkHost() (containerHost, error) {
	b, err := s.newBox(nothing.text())
	if err == nil {
		_, err = b.tool("address add 192.0.2.10/24 dev eth0\nlink set eth0 up\nroute add default via 192.0.2.1\n", "ip", "-batch", "-")
	}
	return containerHost{b, b.callNetavark, commandsCPU}, err
}

// callNetavark chooses the container's address, as podman would.
func (b *box) callNetavark(verb string, c container) error {
	call := exec.Command(netavarkProgram, "--config", b.dir, map[string]string{"ADD": "setup", "DEL": "teardown"}[verb], string(c.place))
	call.Stdin = strings.NewReader(fmt.Sprintf(`{"container_id": "c%d", "container_name": "c%[1]d",
		"port_mappings": [{"host_ip": "", "host_port": %d, "container_port": 80, "protocol": "tcp", "range": 1}],
		"networks": {"lan": {"interface_name": "eth0", "static_ips": ["10.1.%d.%d"]}},
		"network_info": {"lan": {"name": "lan", "id": "lan", "driver": "bridge", "network_interface": "podman0", "internal": false,
			"dns_enabled": false, "ipv6_enabled": false, "subnets": [{"subnet": "10.1.0.0/16", "gateway": "10.1.0.1"}]}}}`,
		c.number, c.publishedPort(), 1+c.number/256, c.number%256))
	// netavark looks for firewalld on the system bus. The harness hides the machine's /run, and this
	// address, at which nothing listens, overrides any other bus that the environment names.
	call.Env = append(os.Environ(), "NETAVARK_FW=iptables", "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+filepath.Join(b.dir, "no-bus"))
	_, err := output(b.Node, call)
	return err
}

// populate attaches the resident containers, and checks that the outside reaches the last by its published port.
func (h containerHost) populate() (err error) {
	var last container
	for range residentContainers {
		if last, err = h.stage.newContainer(); err == nil {
			err = h.call("ADD", last)
		}
		if err != nil {
			return err
		}
	}
	web, err := last.place.ServeWeb(":80", "last")
	if err != nil {
		return err
	}
	defer web.Close()
	ctx, cancel := context.WithTimeout(h.stage, 10*time.Second)
	defer cancel()
	return lab.Eventually(ctx, func() error {
		_, err := ask(ctx, h.Outside, "tcp", netip.AddrPortFrom(preferred, last.publishedPort()))
		return err
	})
}

// oneMore attaches and detaches a new container, and returns the cost of one of the two calls.
// It measures both, so that the aftermath of one is over before the other starts.
func (h containerHost) oneMore(verb string) side {
	return func() (float64, error) {
		c, err := h.stage.newContainer()
		costs := map[string]float64{}
		for _, each := range []string{"ADD", "DEL"} {
			if err == nil {
				costs[each], err = h.measure(h.box, func() error { return h.call(each, c) })
			}
		}
		return costs[verb], err
	}
}
