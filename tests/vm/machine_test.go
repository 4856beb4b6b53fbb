package vm

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hostRoot is where the guest has the host's files, read-only.
const hostRoot = "/host"

// errNoAnswer means that a machine has stopped, or hangs.
var errNoAnswer = errors.New("the guest does not answer")

// disk is the path of an ext4 image, which the guest mounts on /persist.
type disk string

func newDisk(dir string) (disk, error) {
	path := filepath.Join(dir, "persist.img")
	// What is left to be done lazily would be done in the guest, and commit its journal.
	_, err := runTool("", nil, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", path, "512M")
	return disk(path), err
}

// hardware is what a guest has besides its disk.
type hardware int

const (
	plainHardware hardware = iota
	sriovHardware
)

// machine is one boot of a guest. No network leads out of it; the host talks to a shell in it.
type machine struct {
	qemu    *exec.Cmd
	shell   *os.File
	output  *bufio.Reader
	console string
}

// boot returns when the guest takes commands. Now and then an emulated boot hangs, before anything
// of holdfast has run, so it gets a second try.
func boot(persist disk, kind hardware) (*machine, error) {
	m, err := powerOn(persist, kind, *patience/4)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return powerOn(persist, kind, *patience)
	}
	return m, err
}

func powerOn(persist disk, kind hardware, limit time.Duration) (*machine, error) {
	qemu, err := qemuCommand(persist, kind)
	if err != nil {
		return nil, err
	}
	console, err := os.Create(string(persist) + ".console")
	if err != nil {
		return nil, err
	}
	defer console.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	near, far := os.NewFile(uintptr(ends[0]), "shell"), os.NewFile(uintptr(ends[1]), "qemu")
	qemu.Stdout, qemu.Stderr, qemu.ExtraFiles = console, console, []*os.File{far}
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	err = qemu.Start()
	far.Close()
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	m := &machine{qemu: qemu, shell: near, output: bufio.NewReader(near), console: console.Name()}
	// The guest drops what is sent before its shell has opened the port.
	if _, _, err := m.readUntil("ready", limit); err != nil {
		m.close()
		return nil, fmt.Errorf("boot: %w", err)
	}
	return m, nil
}

func qemuCommand(persist disk, kind hardware) (*exec.Cmd, error) {
	findQEMU := installedQEMU
	if kind == sriovHardware {
		findQEMU = sriovQEMU
	}
	qemu, err := findQEMU()
	if err != nil {
		return nil, err
	}
	k, err := debianKernel()
	if err != nil {
		return nil, err
	}
	initramfs, err := k.initramfs()
	if err != nil {
		return nil, err
	}
	built, err := buildPrograms()
	if err != nil {
		return nil, err
	}
	// The second line turns off hardening and self-tests that cost an emulated CPU dearly. With
	// random addresses, for one, QEMU translates a program anew each time that it starts.
	options := fmt.Sprintf(`console=ttyS0 quiet panic=-1 oops=panic no_timer_check tsc=reliable modules="%s" programs="%s" `, k.modules(), built) +
		"mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests"
	var devices []string
	if kind == sriovHardware {
		devices = sriovDevices
		options += " intel_iommu=on"
	}
	// QEMU wants an IOMMU before all other devices.
	return qemu.command(slices.Concat(devices, []string{
		"-M", "q35", "-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", "2", "-m", "1024",
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-device", "virtio-net-pci,addr=0x10,romfile=,netdev=nowhere", "-netdev", "hubport,id=nowhere,hubid=0", // A NIC with a PCI address, and no cable.
		"-kernel", k.vmlinux(), "-initrd", initramfs, "-append", options,
		"-drive", "format=raw,if=virtio,file=" + strings.ReplaceAll(string(persist), ",", ",,"),
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-chardev", "socket,id=shell,fd=3", "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=shell",
	})...), nil
}

// run runs a shell script in the guest, and returns all that it printed. What the script leaves
// running must have its output redirected. Calls must not overlap.
func (m *machine) run(script string) (string, error) {
	end := rand.Text()
	if _, err := fmt.Fprintf(m.shell, "(eval %s) </dev/null 2>&1; echo %s$?\n", quote(script), end); err != nil {
		return "", m.silent(err)
	}
	output, status, err := m.readUntil(end, *patience)
	if err == nil && status != "0" {
		err = errors.New("exit status " + status)
	}
	return output, err
}

// readUntil returns what the guest prints before a mark, and the rest of the mark's line.
func (m *machine) readUntil(mark string, limit time.Duration) (before, after string, err error) {
	if err := m.shell.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return "", "", m.silent(err)
	}
	var output strings.Builder
	for {
		line, err := m.output.ReadString('\n')
		text, rest, found := strings.Cut(line, mark)
		output.WriteString(text)
		if err != nil {
			return output.String(), "", m.silent(err)
		}
		if found {
			return output.String(), strings.TrimSpace(rest), nil
		}
	}
}

func (m *machine) silent(cause error) error {
	console, _ := os.ReadFile(m.console)
	return fmt.Errorf("%w (%w); its console ends:\n%s", errNoAnswer, cause, console[max(len(console)-4000, 0):])
}

// cutPower loses all that the guest has not handed to its disk. It may be called during run.
func (m *machine) cutPower() { _ = m.qemu.Process.Kill() }

// close cuts the power, and returns when the disk is free.
func (m *machine) close() {
	m.cutPower()
	_ = m.qemu.Wait()
	m.shell.Close()
}

// quote makes a shell command of words.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
