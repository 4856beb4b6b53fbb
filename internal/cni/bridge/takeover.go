package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// This file releases inherited attachments, which are the attachments that ovs-cni has made. ovs-cni's ports name a
// namespace but no container, and its cache files name a container but no namespace. A DEL with CNI_NETNS names
// both. takeover_match.go has other ways to match a port with a cache file.

const ovsCNIOwner = "ovs-cni.network.kubevirt.io"

var cacheDirs = []string{"/var/lib/cni/ovs-cni/cache", "/tmp/ovscache"}

// cacheEntry is one of ovs-cni's cache files. The fields of a damaged one are empty.
type cacheEntry struct {
	Netconf       call.Object
	OrigIfName    string
	UserspaceMode bool
	path          string
	written       time.Time
	// readErr is set if the file could not be read. Nothing may be released on the basis of such an entry.
	readErr error
}

func (c cacheEntry) name() string { return filepath.Base(c.path) }

// settings returns the config with which ovs-cni has attached the container. known is false if the entry is damaged
// or names no bridge, as ovs-cni has not always stored a bridge that it chose itself.
func (c cacheEntry) settings() (s settings, known bool) {
	text, _ := json.Marshal(c.Netconf)
	_ = json.Unmarshal(text, &s)
	s.trunks, _ = trunkVLANs(s.Trunk)
	return s, s.Bridge != ""
}

// settingsOfAdd returns the config of the original ADD, from the first of these entries that has it. If no entry has
// it, settingsOfAdd returns this call's config, which may have been edited since the ADD.
func (m *Mode) settingsOfAdd(entries ...cacheEntry) settings {
	for _, c := range entries {
		if s, known := c.settings(); known {
			return s
		}
	}
	return m.settings
}

// isOurFile reports whether a file is of that type and belongs to our user, as anyone can make files in /tmp. A symbolic link
// of our own may stand for a directory.
func isOurFile(path string, fileType uint32) bool {
	var file unix.Stat_t
	if unix.Lstat(path, &file) != nil || int(file.Uid) != os.Geteuid() {
		return false
	}
	found := file.Mode & unix.S_IFMT
	return found == fileType || found == unix.S_IFLNK && fileType == unix.S_IFDIR
}

func readCacheEntry(path string) (c cacheEntry, exists bool) {
	if !isOurFile(path, unix.S_IFREG) || !isOurFile(filepath.Dir(path), unix.S_IFDIR) {
		return c, false
	}
	data, err := os.ReadFile(path)
	_ = json.Unmarshal(data, &c)
	c.path, c.readErr = path, disk.IfTransient(err)
	if info, err := os.Stat(path); err == nil {
		c.written = info.ModTime()
	}
	return c, true
}

func cacheName(key container.Key) string { return key.Container + "-" + key.Interface }

func lostNamespace(p ovsdb.Port) bool { return kernel.NamespaceID{}.GoneFrom(p.IDs["contNetns"]) }

// deadInheritedPorts lists ovs-cni's ports whose container is gone. It does not use OVS's error column, which misses representors' ports.
func (s *snapshot) deadInheritedPorts() []ovsdb.Port {
	inherited := slices.DeleteFunc(slices.Clone(s.ports), func(p ovsdb.Port) bool { return p.IDs["owner"] != ovsCNIOwner })
	return slices.DeleteFunc(inherited, func(p ovsdb.Port) bool {
		link := s.links.ByName[p.Name]
		switch vf, represents := s.root.Represented(p.Name); {
		case link == nil:
			// ovs-cni may still be in use, and have made both the link and the port since the links were listed.
			_, err := netlink.LinkByName(p.Name)
			_, absent := errors.AsType[netlink.LinkNotFoundError](err)
			return !absent
		case represents && s.hasNetdev(vf.PCI):
			return len(vf.Interfaces()) == 0
		default:
			return link.Kind == "veth" && !represents && peerInLiveNamespace(link) || !lostNamespace(p)
		}
	})
}

// removeInheritedPort removes a port and its container's interface. A VF returns to the node, under name if that is free.
func (s *snapshot) removeInheritedPort(ctx context.Context, p ovsdb.Port, name string) (err error) {
	vf, represents := s.root.Represented(p.Name)
	switch link, netns := s.links.ByName[p.Name], p.IDs["contNetns"]; {
	case !represents && link != nil && link.Kind == "veth":
		err = deleteLink(p.Name)
	// The namespace's path may belong to a different namespace by now.
	case represents && s.hasNetdev(vf.PCI) && len(vf.Interfaces()) == 0 && !lostNamespace(p) && !kernel.IsOwnNamespace(netns):
		if name == "" || s.links.ByName[name] != nil {
			name = freeNamePattern
		}
		err = moveToNode(netns, name, func(l *kernel.Link) bool {
			return l.Name == p.IDs["contIface"] && l.Alias == "" && cmp.Or(kernel.BusAddress(l.Name), vf.PCI) == vf.PCI
		})
	}
	if err != nil {
		return err
	}
	return removePort(ctx, s.database, p)
}

// inheritedPort returns the port that ovs-cni has made for an interface in a namespace.
func (s *snapshot) inheritedPort(ctx context.Context, netns, name string) (port ovsdb.Port, found bool, err error) {
	if netns == "" || s.databaseErr != nil {
		return port, false, nil
	}
	ports, err := readPorts(ctx, s.database, hasExternalIDs(ovsdb.Map{"owner": ovsCNIOwner, "contNetns": netns, "contIface": name}))
	return ovsdb.Set[ovsdb.Port](ports).Only(), len(ports) > 0, err
}

// delInherited is the DEL of an attachment that ovs-cni may have made.
func (m *Mode) delInherited(ctx context.Context, s *snapshot) error {
	var entries []cacheEntry
	for _, dir := range cacheDirs {
		if c, exists := readCacheEntry(filepath.Join(dir, cacheName(m.Key()))); c.readErr != nil {
			return call.TryLaterf("cannot read ovs-cni's record: %v", c.readErr)
		} else if exists && cmp.Or(c.Netconf.Text("name"), m.Name) == m.Name {
			entries = append(entries, c)
		} else if exists {
			return nil // The attachment belongs to another CNI config.
		}
	}
	port, hasPort, err := s.inheritedPort(ctx, m.Netns, m.IfName)
	if err == nil && !hasPort && s.databaseErr == nil {
		port, hasPort, err = m.portOf(ctx, m.settingsOfAdd(entries...), m.Key())
	}
	if err != nil {
		return err
	} else if !hasPort {
		return s.releaseInherited(ctx, []container.Key{m.Key()}, m.DeviceID, entries)
	}
	return s.releaseInherited(ctx, []container.Key{m.Key()}, m.DeviceID, entries, port)
}

// hasInherited reports whether ovs-cni has a cache entry for the call's attachment.
func (m *Mode) hasInherited() bool {
	return slices.ContainsFunc(cacheDirs, func(dir string) bool {
		_, exists := readCacheEntry(filepath.Join(dir, cacheName(m.Key())))
		return exists
	})
}

// restoreVFName gives a VF its original interface name, if it is on the node and no attachment has it.
func (s *snapshot) restoreVFName(pci, name string) error {
	if pci == "" || name == "" || len(s.matching(func(r record) bool { return r.VF.PCI == pci })) > 0 {
		return nil
	}
	return kernel.WithConn(func(conn *kernel.Conn) (err error) {
		if s.links, err = conn.Links(); err != nil {
			return err
		}
		if link := s.findVF(record{VF: vfRecord{PCI: pci}}); link != nil && !link.Up && s.links.ByName[name] == nil {
			return conn.ChangeDown(link.Index, kernel.Text(unix.IFLA_IFNAME, name))
		}
		return nil
	})
}

// releaseInherited undoes one attachment of ovs-cni: its ports, its VF's name, its address and its cache entries. pci is the VF's
// address, used if no entry names a VF. IPAM gets the call's config, as an entry has only the IPAM type.
func (s *snapshot) releaseInherited(ctx context.Context, keys []container.Key, pci string, entries []cacheEntry, ports ...ovsdb.Port) error {
	vfName := ""
	for _, c := range entries {
		pci, vfName = cmp.Or(c.Netconf.Text("deviceID"), pci), cmp.Or(vfName, c.OrigIfName)
	}
	releaseAddress := func() (err error) {
		for _, key := range keys {
			err = errors.Join(err, s.callIPAM.Release(ctx, container.Origin{Key: key}))
		}
		return err
	}
	if len(ports) > 0 && s.callIPAM.ReleasesOverLink() {
		_ = releaseAddress() // The address is released again below, and that error is reported.
	}
	for _, port := range ports {
		if err := s.removeInheritedPort(ctx, port, vfName); err != nil {
			return err
		}
	}
	err := s.restoreVFName(pci, vfName)
	for _, c := range entries {
		failure := releaseAddress()
		if failure == nil {
			failure = kernel.IgnoreAbsent(os.Remove(c.path))
		}
		err = errors.Join(err, failure)
	}
	return err
}

// readCache returns ovs-cni's cache entries of all configs.
func readCache() (entries []cacheEntry, err error) {
	for _, dir := range cacheDirs {
		if !isOurFile(dir, unix.S_IFDIR) {
			continue // Another user's directory may be of any size.
		}
		files, listErr := os.ReadDir(dir)
		err = errors.Join(err, disk.IfTransient(listErr))
		for _, file := range files {
			// Skip the files that ovs-cni's mirror plugins keep in the same directory.
			if strings.HasSuffix(file.Name(), "_prod") || strings.HasSuffix(file.Name(), "_cons") {
				continue
			}
			if c, exists := readCacheEntry(filepath.Join(dir, file.Name())); exists {
				entries, err = append(entries, c), errors.Join(err, c.readErr)
			}
		}
	}
	return entries, err
}

// gcInherited is the GC of ovs-cni's attachments of this config.
func (m *Mode) gcInherited(ctx context.Context, s *snapshot, valid map[container.Key]bool) error {
	entries, err := readCache()
	kept := map[string]bool{}
	for key := range valid {
		kept[cacheName(key)] = true
	}
	var unmatched []cacheEntry
	for _, c := range entries {
		if c.Netconf.Text("name") != m.Name || kept[c.name()] {
			continue
		}
		switch port, found, lookupErr := m.portOf(ctx, m.settingsOfAdd(c), keysOfCacheName(c.name())...); {
		case lookupErr != nil:
			err = errors.Join(err, lookupErr)
		case found:
			err = errors.Join(err, s.gcCacheEntry(ctx, c, port))
		// In these two cases the entry has no port: with host-local, portOf would have found the port by its
		// address, and an entry from before the boot has lost its namespace.
		case m.IPAM.Type == "host-local" && !c.UserspaceMode, time.Since(c.written) > store.SinceBoot():
			err = errors.Join(err, s.gcCacheEntry(ctx, c))
		default:
			unmatched = append(unmatched, c)
		}
	}
	return errors.Join(err, m.gcByElimination(ctx, s, unmatched, valid))
}

// gcCacheEntry releases the attachment of a stale cache entry, and removes the given ports with it.
func (s *snapshot) gcCacheEntry(ctx context.Context, c cacheEntry, ports ...ovsdb.Port) error {
	return s.releaseInherited(ctx, keysOfCacheName(c.name()), "", []cacheEntry{c}, ports...)
}

// keysOfCacheName returns each key that a cache file's name may stand for. The name is
// CONTAINER-INTERFACE, and both parts can contain dashes.
func keysOfCacheName(name string) (keys []container.Key) {
	for i := max(len(name)-unix.IFNAMSIZ, 1); i < len(name)-1; i++ {
		if rest, found := strings.CutPrefix(name[i:], "-"); found {
			keys = append(keys, container.Key{Container: name[:i], Interface: rest})
		}
	}
	return keys
}

// freeRepresentor removes the port that ovs-cni has left on an unused VF's representor. It fails if another port is there.
func (s *snapshot) freeRepresentor(ctx context.Context, r record) error {
	ports, err := readPorts(ctx, s.database, ovsdb.NameIs(r.Link))
	switch {
	case len(ports) == 0:
		return err
	case ports[0].IDs["owner"] == ovsCNIOwner && !r.VF.Userspace:
		return removePort(ctx, s.database, ports[0])
	}
	bridge, _ := bridgeOf(ctx, s.database, ports[0])
	return call.TryLaterf("deviceID: %s, the representor of VF %s, is already a port of bridge %s", r.Link, r.VF.PCI, bridge.Name)
}
