package pcisim

import (
	"context"
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	fusefs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

//go:embed pf_bb_config.pl
var pfBBConfig string

// programs stand in for the real ones.
var programs = map[string]string{
	"modprobe": `#!/bin/sh
echo "$*" 2>/dev/null >"$HOLDFAST_SYSFS/called/modprobe" || { echo "modprobe: FATAL: Module $1 not found"; exit 1; }
`,
	"pf_bb_config": pfBBConfig,
}

// Mount serves the machine's sysfs at dir, through FUSE, since a write must be able to fail and to
// block. It writes modprobe and pf_bb_config to programDir; they find dir in HOLDFAST_SYSFS.
func (m *Machine) Mount(dir, programDir string) (unmount func() error, err error) {
	err = errors.Join(os.MkdirAll(dir, 0o755), os.MkdirAll(programDir, 0o755))
	// A child that is forked while a program is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	for name, text := range programs {
		err = errors.Join(err, os.WriteFile(filepath.Join(programDir, name), []byte(text), 0o755))
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	// With no timeouts given, the kernel caches nothing.
	server, err := fusefs.Mount(dir, &node{machine: m, path: "."}, &fusefs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true}})
	if err != nil {
		return nil, err
	}
	return func() error {
		m.KillDaemons()
		defer server.Wait()
		return syscall.Unmount(dir, syscall.MNT_FORCE|syscall.MNT_DETACH)
	}, nil
}

type node struct {
	fusefs.Inode
	machine *Machine
	path    string
}

func (n *node) tree() tree {
	n.machine.mutex.Lock()
	defer n.machine.mutex.Unlock()
	return n.machine.tree()
}

func (e entry) mode() uint32 {
	return map[fs.FileMode]uint32{0: syscall.S_IFREG, fs.ModeDir: syscall.S_IFDIR, fs.ModeSymlink: syscall.S_IFLNK}[e.kind]
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fusefs.Inode, syscall.Errno) {
	name, known := path.Join(n.path, name), n.GetChild(name)
	e, exists := n.tree()[name]
	if !exists {
		return nil, syscall.ENOENT
	}
	if out.Mode = e.mode() | 0o755; known != nil {
		return known, 0
	}
	return n.NewInode(ctx, &node{machine: n.machine, path: name}, fusefs.StableAttr{Mode: e.mode()}), 0
}

func (n *node) Readdir(context.Context) (fusefs.DirStream, syscall.Errno) {
	var entries []fuse.DirEntry
	for name, e := range n.tree() {
		if path.Dir(name) == n.path && name != "." {
			entries = append(entries, fuse.DirEntry{Name: path.Base(name), Mode: e.mode()})
		}
	}
	return fusefs.NewListDirStream(entries), 0
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	if e, exists := n.tree()[n.path]; exists {
		return []byte(e.text), 0
	}
	return nil, syscall.ENOENT
}

// Setattr lets a file be opened with O_TRUNC.
func (*node) Setattr(context.Context, fusefs.FileHandle, *fuse.SetAttrIn, *fuse.AttrOut) syscall.Errno {
	return 0
}

func (n *node) Open(context.Context, uint32) (fusefs.FileHandle, uint32, syscall.Errno) {
	if n.tree()[n.path].busy {
		return nil, 0, syscall.EBUSY
	}
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (n *node) Read(_ context.Context, _ fusefs.FileHandle, _ []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	e, exists := n.tree()[n.path]
	if !exists {
		return nil, syscall.ENODEV
	}
	text := e.text + "\n"
	return fuse.ReadResultData([]byte(text[min(int(offset), len(text)):])), 0
}

func (n *node) Write(_ context.Context, _ fusefs.FileHandle, data []byte, _ int64) (uint32, syscall.Errno) {
	n.machine.mutex.Lock()
	defer n.machine.mutex.Unlock()
	return uint32(len(data)), n.machine.write(n.path, strings.TrimSpace(string(data)))
}
