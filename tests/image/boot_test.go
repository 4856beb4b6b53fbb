//go:build image

package image

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/testfleet"
)

// peers has whom each app pings: web from a Linux network, sensor from an OVS one, and du from its VF.
var peers = map[string]string{"web": "203.0.113.7", "sensor": "203.0.113.7", "du": "198.51.100.1"}

// staysBehind is a pf_bb_config that goes to the background.
const staysBehind = `#!/bin/sh
sleep infinity >/dev/null 2>&1 &
echo $! >/run/pf_bb_config.pid
`

func TestBootOnAReadOnlyRoot(t *testing.T) {
	began := time.Now()
	reached := func(what string) { t.Logf("%4.0f s: %s", time.Since(began).Seconds(), what) }
	l, dir, root := newLab(t), t.TempDir(), installed(t, "system")
	controller := provision(t, l, root)
	run(t, "cp", inTree(t, "bin/upgrade/*_amd64.deb"), filepath.Join(root, "root/next.deb"))
	run(t, "cp", inTree(t, "deploy/pf_bb_config"), filepath.Join(root, "root"))
	check(t, os.WriteFile(filepath.Join(root, "usr/local/bin/pf_bb_config"), []byte(staysBehind), 0o755))
	run(t, "env", "-C", inTree(t, "tests/image"), "./disk.sh", root, inTree(t, "bin/vm/kernel"), dir)
	plugTap(t, l)
	reached("the image is made")

	m := boot(t, l.Node, dir)
	reached("booted")
	m.await("holdfast status | grep -q '^du '")
	m.works()
	if controller.Heard(false).Requests["register"] == 0 {
		t.Error("the node has not registered")
	}
	const addresses = `for app in web sensor; do nsenter --net=/run/holdfast/netns/$app ip -4 -brief address | grep -o '10\..*'; done`
	before := m.run(addresses)
	reached("onboarded, and converged")

	m.startPings()
	m.restartEachUnit()
	reached("each unit is restarted")
	m.upgrade()
	reached("upgraded")
	m.finishPings()
	// A unit with mounts of its own stands in for a container, whose cgroup is emptied at its end.
	m.run(`printf "[Service]\nType=oneshot\nPrivateMounts=yes\nExecStart=/root/pf_bb_config\n" >/run/systemd/system/contained.service
		systemctl daemon-reload
		systemctl start contained.service`)
	expect(t, m.run("cat /proc/$(cat /run/pf_bb_config.pid)/cgroup"), "init.scope$")
	expect(t, m.run("holdfast status --json | grep '\"repairs\"' | sort -u | xargs"), "^repairs: 0$")

	controller.Close()
	m.cutPower()
	m = boot(t, l.Node, dir)
	m.await("systemctl is-active workload.service")
	expect(t, m.run("cat /run/workload"), `01:00.0/sriov_numvfs:2$`, `02:00.0/sriov_numvfs:2$`, `^web +online  `, `^sensor +online  `)
	m.works()
	expect(t, m.run("holdfast version"), versionLine("+next"))
	if after := m.run(addresses); after != before {
		t.Errorf("the apps had\n%s and now have\n%s", before, after)
	}
	reached("all is back after a power cut, without the controller")
}

// provision starts a controller, and tells the image of it.
func provision(t *testing.T, l *lab.Lab, root string) *testfleet.Controller {
	files := filepath.Join(root, "etc/holdfast")
	check(t, os.Mkdir(files, 0o700))
	controller, err := testfleet.Start(l.Outside, files, false)
	check(t, err)
	t.Cleanup(controller.Close)
	text, err := os.ReadFile("testdata/device.json")
	check(t, err)
	var device eveapi.EdgeDevConfig
	check(t, protojson.Unmarshal(text, &device))
	controller.Set(&device)

	path := filepath.Join(root, "etc/default/holdfast")
	settings, err := os.ReadFile(path)
	check(t, err)
	for _, flag := range controller.Flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		settings = fmt.Appendf(settings, "HOLDFAST_%s=%s\n", strings.ToUpper(strings.ReplaceAll(name, "-", "_")), strings.TrimPrefix(value, root))
	}
	check(t, os.WriteFile(path, settings, 0o644))
	return controller
}

// plugTap leads the lab's first cable to tap0, and leaves its MAC to the guest.
func plugTap(t *testing.T, l *lab.Lab) {
	document, err := config.Read("cable.yaml", strings.NewReader("version: 1\nports: [{name: eth0, dhcp: true}]\n"))
	check(t, err)
	check(t, l.Plug(document.Config))
	run(t, "nsenter", "--net="+string(l.Node), "sh", "-ec", `
		ip link add wire up type bridge
		ip tuntap add tap0 mode tap
		ip link set tap0 master wire up
		ip link set eth0 address 02:00:00:00:00:01
		ip link set eth0 master wire up`)
}

// in begins a command in an app's namespace, found as any other program would find it.
func in(app string) string { return "nsenter --net=/run/holdfast/netns/" + app + " " }

func (m *machine) converge() {
	m.t.Helper()
	m.run(fmt.Sprint("holdfast status --wait ", *patience/2))
}

// works checks a node that has just booted.
func (m *machine) works() {
	m.t.Helper()
	m.converge()
	m.await("systemctl is-active holdfast.target")
	expect(m.t, m.run("findmnt -no OPTIONS /"), "^ro,")
	expect(m.t, m.run("ovs-dpctl show"), "^system@", "hfv")
	expect(m.t, m.run("ls /sys/bus/pci/drivers/vfio-pci"), `01:00\.0`, `01:00\.1`, `01:00\.2`)
	expect(m.t, m.run("systemctl show --value -p NRestarts 'holdfast-*.service' | xargs"), "^0 0 0 0$")
	m.run(`far=$(ls /sys/bus/pci/devices/0000:03:00.0/net)
		ip netns add far
		ip link set $far netns far
		ip -n far address add 198.51.100.1/24 dev $far
		ip -n far link set $far up
		` + in("du") + "ip address add 198.51.100.7/24 dev vf0")
	for app, peer := range peers {
		m.await(in(app) + "ping -c 1 -W 2 " + peer)
	}
	// The outside has this address too, so only the firewall is in the way.
	m.run("ping -c 1 -w 30 203.0.113.8")
	for _, app := range []string{"web", "sensor"} {
		expect(m.t, m.run(in(app)+"ping -c 1 -W 1 203.0.113.8 || true"), "1 packets transmitted, 0 received")
	}
}

func (m *machine) property(service, name string) string {
	m.t.Helper()
	return strings.TrimSpace(m.run("systemctl show --value -p " + name + " holdfast-" + service))
}

func (m *machine) restartEachUnit() {
	m.t.Helper()
	// No emulated card takes pf_bb_config, so another process has its place in the unit.
	helper := strings.TrimSpace(m.run("setsid sleep infinity >/dev/null 2>&1 & echo $! | tee /sys/fs/cgroup/system.slice/holdfast-devicemgr.service/cgroup.procs"))
	stamp := m.run("readlink /run/holdfast/boot")
	for _, service := range store.Services {
		pid := m.property(service, "MainPID")
		if m.run("systemctl restart holdfast-" + service); m.property(service, "MainPID") == pid {
			m.t.Errorf("%s is still process %s", service, pid)
		}
		m.converge()
	}

	// This is what systemd does when the watchdog runs out, which takes two minutes.
	fed := m.property("zedrouter", "WatchdogTimestampMonotonic")
	m.await(`[ $(systemctl show --value -p WatchdogTimestampMonotonic holdfast-zedrouter) != ` + fed + " ]")
	m.run("systemctl kill --signal ABRT holdfast-zedrouter")
	m.await(`[ $(systemctl show --value -p NRestarts holdfast-zedrouter) = 1 ] && systemctl is-active holdfast-zedrouter`)

	m.run("systemctl stop holdfast.target 'holdfast-*.service'; systemctl start holdfast.target")
	m.converge()
	expect(m.t, m.run("cat /proc/"+helper+"/cgroup"), "holdfast-devicemgr.service$")
	if m.run("readlink /run/holdfast/boot") != stamp {
		m.t.Error("the runtime directory has not outlived the units")
	}
}

func (m *machine) upgrade() {
	m.t.Helper()
	m.run("mount -o remount,rw /; dpkg --install /root/next.deb; sync; mount -o remount,ro /")
	for _, service := range store.Services {
		expect(m.t, m.run("/proc/"+m.property(service, "MainPID")+"/exe version"), versionLine("+next"))
	}
	m.converge()
}

func (m *machine) startPings() {
	m.t.Helper()
	for app, peer := range peers {
		m.run(fmt.Sprintf("%sping -n -i 0.05 %s >/run/%s.ping 2>&1 & echo $! >/run/%[3]s.pid", in(app), peer, app))
		m.await("grep -q icmp_seq /run/" + app + ".ping")
	}
}

// finishPings looks for gaps, since ping's own count takes a request that is on its way for lost.
func (m *machine) finishPings() {
	m.t.Helper()
	for app := range peers {
		lines := "$(wc -l </run/" + app + ".ping)"
		m.await("[ " + lines + " -gt " + strings.TrimSpace(m.run("echo "+lines)) + " ]")
		answered, last := map[int]bool{}, 0
		for _, reply := range regexp.MustCompile(`icmp_seq=(\d+) ttl`).FindAllStringSubmatch(m.run("kill $(cat /run/"+app+".pid); cat /run/"+app+".ping"), -1) {
			number, _ := strconv.Atoi(reply[1])
			answered[number], last = true, max(last, number)
		}
		if m.t.Logf("%s has lost %d of %d pings", app, last-len(answered), last); last == 0 || len(answered) != last {
			m.t.Fail()
		}
	}
}
