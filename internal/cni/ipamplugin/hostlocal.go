package ipamplugin

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
)

// reservations visits the address files of the host-local IPAM plugin, under that plugin's lock. Each file is named after an
// address, and holds the container ID and interface name of its owner.
func (p Plugin) reservations(visit func(address netip.Addr, owner []string, path string)) error {
	if p.settings().Type != "host-local" || !filepath.IsLocal(p.Network()) {
		return nil
	}
	dir := filepath.Join(cmp.Or(p.settings().DataDir, "/var/lib/cni/networks"), p.Network())
	lock, err := os.Open(filepath.Join(dir, "lock"))
	if err != nil {
		return disk.IfTransient(err)
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	entries, failure := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		address, parseErr := netip.ParseAddr(entry.Name())
		if parseErr != nil {
			continue
		}
		owner, err := bounded.ReadFile(path, maxAddressFile)
		if failure = cmp.Or(failure, disk.IfTransient(err)); err == nil {
			visit(address, strings.Fields(strings.Trim(string(owner), "\x00")), path)
		}
	}
	return failure
}

// RemoveOwnerless deletes host-local's address files that name no owner, and reports whether there were any. host-local creates a file
// and then fills it, so a kill, a full disk or a power cut can leave an empty file that no DEL matches.
func (p Plugin) RemoveOwnerless() (found bool) {
	// A file that cannot be read is not visited, and so stays.
	_ = p.reservations(func(_ netip.Addr, owner []string, path string) {
		found = len(owner) == 0 && os.Remove(path) == nil || found
	})
	return found
}

// AddressesOf returns the addresses that host-local has given to these attachments.
func (p Plugin) AddressesOf(keys ...container.Key) (addresses []netip.Addr, err error) {
	err = p.reservations(func(address netip.Addr, owner []string, _ string) {
		if len(owner) == 2 && slices.Contains(keys, container.Key{Container: owner[0], Interface: owner[1]}) {
			addresses = append(addresses, address)
		}
	})
	return addresses, err
}
