//go:build image

package image

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

const containerSite = `version: 1
ports: [{name: eth0, dhcp: true}]
networks: [{name: lan, port: eth0, subnet: 10.10.0.0/24, backend: %s}]
apps: [{name: client, interfaces: [{network: lan, acl: [{action: allow, direction: out}]}]}]
`

const podmanSettings = `[containers]
default_ulimits = []
[engine]
events_logger = "none"
cgroup_manager = "cgroupfs"
runtime = "crun"
`

func newLab(t *testing.T) *lab.Lab {
	l, err := lab.New(t.TempDir(), "")
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

func TestContainerRunsANodeThatOutlivesIt(t *testing.T) {
	for target, backend := range map[string]string{"minimal": "linux", "ovs": "ovs"} {
		t.Run(target, func(t *testing.T) { testContainer(t, "localhost/holdfast:"+target, backend) })
	}
}

func testContainer(t *testing.T, image, backend string) {
	l, dir := newLab(t), t.TempDir()
	site := fmt.Sprintf(containerSite, backend)
	document, err := config.Read("site.yaml", strings.NewReader(site))
	check(t, err)
	check(t, l.Plug(document.Config))
	check(t, os.WriteFile(filepath.Join(dir, "site.yaml"), []byte(site), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "containers.conf"), []byte(podmanSettings), 0o600))
	t.Setenv("CONTAINERS_CONF", filepath.Join(dir, "containers.conf"))
	run(t, "mkdir", "-p", l.Dirs.Persist, l.Dirs.Runtime, l.OVS.Dir)
	// As /run is under systemd.
	run(t, "mount", "--bind", "--make-shared", l.Dirs.Runtime, l.Dirs.Runtime)
	t.Cleanup(func() { check(t, unix.Unmount(l.Dirs.Runtime, unix.MNT_DETACH)) })
	pins, sockets := filepath.Join(t.TempDir(), "netns"), t.TempDir()
	run(t, "mount", "--mkdir", "--types", "tmpfs", "--make-shared", "pins", pins)
	t.Cleanup(func() { check(t, unix.Unmount(pins, unix.MNT_DETACH)) })

	podman := []string{"nsenter", "--net=" + string(l.Node), "podman", "--root", inTree(t, "bin/_image/containers"), "--runroot", "/run/containers", "--storage-driver", "vfs"}
	do := func(args ...string) string {
		t.Helper()
		return run(t, append(podman, args...)...)
	}
	healthy := func() error {
		if output, err := exec.Command(podman[0], append(podman[1:], "healthcheck", "run", "node")...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}
	start := func() {
		t.Helper()
		do("run", "--detach", "--name", "node", "--pull", "never", "--cgroups", "disabled",
			"--network", "host", "--privileged", "--read-only",
			"--volume", l.Dirs.Persist+":/persist/holdfast", "--volume", l.Dirs.Runtime+":/run/holdfast:rshared",
			"--volume", l.OVS.Dir+":/run/openvswitch", "--env", "OVS_RUNDIR=/run/openvswitch",
			"--volume", dir+":/etc/holdfast:ro", "--env", "HOLDFAST_CONFIG=/etc/holdfast/site.yaml",
			"--volume", pins+":"+pins+":rslave",
			"--volume", sockets+":/run/docker/plugins", "--env", "HOLDFAST_DOCKER_PLUGINS=/run/docker/plugins",
			"--env", "HOLDFAST_SYSFS=/nowhere", // This machine's cards are not for the test.
			image)
		if err := lab.Eventually(patient(t), healthy); err != nil {
			t.Fatalf("%v\n%s", err, do("logs", "node"))
		}
	}
	t.Cleanup(func() {
		_ = exec.Command(podman[0], append(podman[1:], "rm", "--force", "--time", "0", "node")...).Run()
	})

	start()
	expect(t, do("exec", "node", "/usr/bin/holdfast", "version"), versionLine(""))
	ping, err := lab.Place(filepath.Join(l.Dirs.Namespaces(), "client")).Ping(netip.MustParseAddr("203.0.113.7"))
	check(t, err)
	check(t, ping.Flowing(patient(t)))
	ping.CountFromNow()
	boot := l.Dirs.Boot()

	run(t, "test", "-S", filepath.Join(sockets, "holdfast.sock"))
	plugins := t.TempDir()
	do("cp", "node:/usr/libexec/netavark/holdfast", filepath.Join(plugins, "netavark"))
	run(t, "test", "-x", filepath.Join(plugins, "netavark"))
	do("cp", "node:/opt/cni/bin/holdfast", filepath.Join(plugins, "cni"))
	attachFromHost(t, l, filepath.Join(plugins, "cni"), lab.Place(filepath.Join(pins, "pod")))

	if backend == "ovs" {
		// podman shares the host's processes only with a container that has cgroups, so the boot test has the rest.
		expect(t, do("exec", "node", "sh", "-c", "! pf_bb_config"), "needs a container with --pid host")
	}

	do("rm", "--force", "node")
	check(t, ping.Flowing(patient(t)))
	start()
	check(t, ping.Flowing(patient(t)))
	loss := ping.Stop()
	if t.Logf("%d of %d pings lost while the container was replaced", loss.Lost, loss.Sent); loss.Lost > 0 {
		t.Fail()
	}
	if l.Dirs.Boot() != boot {
		t.Error("the new container took its start for a reboot")
	}

	run(t, "nsenter", "--net="+string(l.Node), "ip", "link", "set", "eth0", "down", "name", "gone")
	check(t, lab.Eventually(patient(t), func() error {
		if err := healthy(); err == nil || !strings.Contains(err.Error(), "unhealthy") {
			return fmt.Errorf("without its port, the node's health check gives: %w", err)
		}
		return nil
	}))
}

// attachFromHost makes a namespace on the host, attaches it with a CNI plugin, and sees it reach the outside.
func attachFromHost(t *testing.T, l *lab.Lab, plugin string, pod lab.Place) {
	check(t, pod.Create())
	t.Cleanup(func() { check(t, kernel.RemoveNamespace(string(pod))) })
	add := exec.Command("nsenter", "--net="+string(l.Node), plugin)
	add.Env = append(l.Environment(), "CNI_COMMAND=ADD", "CNI_CONTAINERID=pod", "CNI_IFNAME=eth0", "CNI_NETNS="+string(pod), "CNI_PATH=/nowhere")
	add.Stdin = strings.NewReader(`{"cniVersion": "1.0.0", "name": "pods", "type": "holdfast", "network": "lan", "acl": [{"action": "allow"}]}`)
	if output, err := add.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	ping, err := pod.Ping(netip.MustParseAddr("203.0.113.7"))
	check(t, err)
	defer ping.Stop()
	check(t, ping.Flowing(patient(t)))
}
