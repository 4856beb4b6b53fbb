//go:build image

package image

import (
	"debug/elf"
	"errors"
	"os/exec"
	"path/filepath"
	"testing"
)

const endOfDemo = `^ok  after a reboot`

func TestDistBinariesAreStaticAndPackaged(t *testing.T) {
	for architecture, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		path := inTree(t, "bin/dist/holdfast-linux-"+architecture)
		program, err := elf.Open(path)
		check(t, err)
		if program.Machine != machine || program.Section(".interp") != nil {
			t.Errorf("%s is not a static program for %s", path, machine)
		}
		check(t, program.Close())

		deb, unpacked := inTree(t, "bin/dist/*_"+architecture+".deb"), t.TempDir()
		expect(t, run(t, "dpkg-deb", "--field", deb, "Architecture"), "^"+architecture+"$")
		run(t, "dpkg-deb", "--extract", deb, unpacked)
		run(t, "cmp", path, filepath.Join(unpacked, "usr/bin/holdfast"))
	}
}

func TestDistChecksOnARM(t *testing.T) {
	program := inTree(t, "bin/dist/holdfast-linux-arm64")
	expect(t, run(t, "qemu-aarch64", program, "version"), versionLine(""))
	site := inTree(t, "examples/site.yaml")
	if got, want := run(t, "qemu-aarch64", program, "check", site), run(t, inTree(t, "bin/dist/holdfast-linux-amd64"), "check", site); got != want {
		t.Errorf("arm64 says %q, and amd64 %q", got, want)
	}
	err := exec.Command("qemu-aarch64", program, "check", inTree(t, "go.mod")).Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 {
		t.Errorf("what is no config gives %v, not exit status 2", err)
	}
}

func TestDistPackageRunsTheDemoAndLeavesNothing(t *testing.T) {
	root := installed(t, "base")
	expect(t, inside(t, root, "holdfast version; holdfast demo"), versionLine(""), endOfDemo)
	for _, plugins := range []string{"/opt/cni/bin", "/usr/lib/cni"} {
		expect(t, inside(t, root, `echo '{"cniVersion": "1.0.0"}' | CNI_COMMAND=VERSION `+plugins+"/holdfast"), "supportedVersions")
	}
	expect(t, inside(t, root, "/usr/libexec/netavark/holdfast info"), `"api_version":"1.0.0"`)
	inside(t, root, "test -e /etc/systemd/system/multi-user.target.wants/holdfast.target; dpkg --purge holdfast")
	if left := inside(t, root, "rm /root/holdfast.deb; find / -xdev -name '*holdfast*'"); left != "" {
		t.Errorf("a purge leaves:\n%s", left)
	}
}

func TestDistCloneRunsTheDemo(t *testing.T) {
	dir := t.TempDir()
	clone := filepath.Join(dir, "clone")
	run(t, "git", "clone", "--quiet", "file://"+inTree(t, "."), clone)
	run(t, "env", "GOBIN="+dir, "CGO_ENABLED=0", "go", "-C", clone, "install", "-trimpath", "./cmd/holdfast")
	run(t, "rm", "-r", clone)
	expect(t, run(t, filepath.Join(dir, "holdfast"), "demo"), endOfDemo)
}
