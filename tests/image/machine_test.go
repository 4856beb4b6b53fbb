//go:build image

package image

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/lab"
)

const (
	// uplinkMAC is the one to which the lab leases an address on its first cable.
	uplinkMAC = "02:1a:b0:00:00:00"

	// The cards are those of tests/vm: 01:00.0 stands in for an accelerator, and the NIC 02:00.0 has a cable to 03:00.0.
	hardware = `-device intel-iommu,intremap=on,caching-mode=on
		-M q35 -accel tcg,thread=multi -cpu qemu64 -smp 2 -m 1024 -nodefaults -display none -serial stdio -no-reboot
		-device pcie-root-port,id=port1,chassis=1,addr=0x11 -device nvme-subsys,id=subsystem
		-device nvme,bus=port1,serial=sriov,subsys=subsystem,sriov_max_vfs=4,sriov_vq_flexible=8,sriov_vi_flexible=4
		-device pcie-root-port,id=port2,chassis=2,addr=0x12 -device igb,bus=port2,romfile=,netdev=near -netdev hubport,id=near,hubid=1
		-device pcie-root-port,id=port3,chassis=3,addr=0x13 -device igb,bus=port3,romfile=,netdev=far -netdev hubport,id=far,hubid=1
		-netdev tap,id=uplink,ifname=tap0,script=no,downscript=no -device virtio-net-pci,romfile=,netdev=uplink,mac=` + uplinkMAC + `
		-chardev socket,id=shell,fd=3 -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=shell,name=shell
		-initrd initramfs -drive format=raw,if=virtio,file=root.img -drive format=raw,if=virtio,file=persist.img`

	// The second part spares an emulated CPU.
	kernelOptions = "console=ttyS0 quiet panic=-1 net.ifnames=0 intel_iommu=on " +
		"no_timer_check tsc=reliable mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests"
)

// machine is one boot of the disks that disk.sh has made.
type machine struct {
	t      *testing.T
	qemu   *exec.Cmd
	shell  *os.File
	output *bufio.Reader
}

// emulator prefers the QEMU that tests/vm has fetched, which it does if the installed one lacks igb.
func emulator(t *testing.T) *exec.Cmd {
	dir := filepath.Join(inTree(t, "bin/vm"), "qemu")
	if _, err := os.Stat(dir); err != nil {
		return exec.Command("qemu-system-x86_64")
	}
	qemu := exec.Command(dir+"/usr/bin/qemu-system-x86_64", "-L", dir+"/usr/share/qemu", "-L", dir+"/usr/share/seabios")
	qemu.Env = append(os.Environ(), "QEMU_MODULE_DIR="+dir+"/usr/lib/x86_64-linux-gnu/qemu",
		"LD_LIBRARY_PATH="+dir+"/usr/lib/x86_64-linux-gnu:"+dir+"/lib/x86_64-linux-gnu")
	return qemu
}

func boot(t *testing.T, place lab.Place, dir string) *machine {
	t.Helper()
	console, err := os.Create(filepath.Join(dir, "console"))
	check(t, err)
	defer console.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	check(t, err)
	near, far := os.NewFile(uintptr(ends[0]), "shell"), os.NewFile(uintptr(ends[1]), "qemu")
	qemu := emulator(t)
	qemu.Args = append(append(qemu.Args, strings.Fields(hardware)...), "-kernel", inTree(t, "bin/vm/kernel/vmlinux"), "-append", kernelOptions)
	qemu.Dir, qemu.Stdout, qemu.Stderr, qemu.ExtraFiles = dir, console, console, []*os.File{far}
	check(t, place.Start(qemu))
	far.Close()
	m := &machine{t: t, qemu: qemu, shell: near, output: bufio.NewReader(near)}
	t.Cleanup(m.cutPower)
	m.readUntil("ready")
	return m
}

// run runs a shell script in the guest, which must succeed, and returns all that it printed.
func (m *machine) run(script string) string {
	m.t.Helper()
	output, status := m.try(script)
	if status != "0" {
		state, _ := m.try("systemctl --failed; journalctl --no-pager -n 80 -u 'holdfast*' -u 'ovs*'")
		m.t.Fatalf("%s\nhas exit status %s:\n%s\n%s", script, status, output, state)
	}
	return output
}

func (m *machine) try(script string) (output, status string) {
	m.t.Helper()
	end := rand.Text()
	_, err := fmt.Fprintf(m.shell, "sh -ec '%s' </dev/null 2>&1; echo %s$?\n", strings.ReplaceAll(script, "'", `'\''`), end)
	check(m.t, err)
	return m.readUntil(end)
}

// await repeats a command until it succeeds. It gives up in time for run to show why.
func (m *machine) await(command string) {
	m.t.Helper()
	m.run(fmt.Sprintf(`end=$(($(date +%%s) + %.0f)); until %s; do [ $(date +%%s) -lt $end ]; sleep 0.2; done`, patience.Seconds()/2, command))
}

func (m *machine) readUntil(mark string) (before, after string) {
	m.t.Helper()
	check(m.t, m.shell.SetReadDeadline(time.Now().Add(*patience)))
	var output strings.Builder
	for {
		line, err := m.output.ReadString('\n')
		text, rest, found := strings.Cut(line, mark)
		if output.WriteString(text); found {
			return output.String(), strings.TrimSpace(rest)
		}
		if err != nil {
			console, _ := os.ReadFile(filepath.Join(m.qemu.Dir, "console"))
			m.t.Fatalf("the guest does not answer (%v) after:\n%s\nIts console ends:\n%s", err, &output, console[max(len(console)-4000, 0):])
		}
	}
}

// cutPower loses all that the guest has not handed to its disks.
func (m *machine) cutPower() {
	_ = m.qemu.Process.Kill()
	_ = m.qemu.Wait()
	m.shell.Close()
}
