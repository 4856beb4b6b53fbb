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

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/container"
	"github.com/holdfast-edge/holdfast/internal/kernel"
)

// What ovs-cni has left on a node. Its ports name a namespace and no container, and its records
// the other way round, so only a DEL ties the two together.

const predecessor = "ovs-cni.network.kubevirt.io"

var cacheDirs = []string{"/var/lib/cni/ovs-cni/cache", "/tmp/ovscache"}

// cached is one of ovs-cni's records. One that is damaged says nothing.
type cached struct {
	Netconf    map[string]json.RawMessage
	OrigIfName string
	path       string
	// failure is the system's error where the record could not be read. Nothing may be done by it then.
	failure error
}

func (c cached) text(key string) (value string) {
	_ = json.Unmarshal(c.Netconf[key], &value)
	return value
}

// isOwn reports whether a file is of that type and our user's, as anyone can make files in /tmp.
// A symbolic link of our own may stand for a directory.
func isOwn(path string, fileType uint32) bool {
	var file unix.Stat_t
	if unix.Lstat(path, &file) != nil || int(file.Uid) != os.Geteuid() {
		return false
	}
	found := file.Mode & unix.S_IFMT
	return found == fileType || found == unix.S_IFLNK && fileType == unix.S_IFDIR
}

func readCached(path string) (c cached, exists bool) {
	if !isOwn(path, unix.S_IFREG) || !isOwn(filepath.Dir(path), unix.S_IFDIR) {
		return c, false
	}
	data, err := os.ReadFile(path)
	_ = json.Unmarshal(data, &c)
	c.path, c.failure = path, transient(err)
	return c, true
}

func cacheName(key container.Key) string { return key.Container + "-" + key.Interface }

func (s *survey) inherited() []portRow {
	return slices.DeleteFunc(slices.Clone(s.ports), func(p portRow) bool { return p.IDs["owner"] != predecessor })
}

func lostNamespace(p portRow) bool { return kernel.NamespaceID{}.Left(p.IDs["contNetns"]) }

// abandoned lists the inherited ports whose container is gone. A representor's shows no error then.
func (s *survey) abandoned() []portRow {
	return slices.DeleteFunc(s.inherited(), func(p portRow) bool {
		link := s.links.ByName[p.Name]
		switch vf, represents := s.root.Represented(p.Name); {
		case link == nil:
			return false
		case represents && s.hasNetdev(vf.PCI):
			return len(vf.Interfaces()) == 0
		default:
			return link.Kind == "veth" && !represents && leadsAway(link) || !lostNamespace(p)
		}
	})
}

// releaseInherited takes a port's interface from its container, and gives a VF that name if it can.
func (s *survey) releaseInherited(ctx context.Context, p portRow, name string) (err error) {
	vf, represents := s.root.Represented(p.Name)
	switch link, netns := s.links.ByName[p.Name], p.IDs["contNetns"]; {
	case !represents && link != nil && link.Kind == "veth":
		err = deleteLink(p.Name)
	// The path may be another namespace's by now.
	case represents && s.hasNetdev(vf.PCI) && len(vf.Interfaces()) == 0 && !lostNamespace(p) && !kernel.IsOwnNamespace(netns):
		if name == "" || s.links.ByName[name] != nil {
			name = anyName
		}
		err = bringHome(netns, name, func(l *kernel.Link) bool {
			return l.Name == p.IDs["contIface"] && l.Alias == "" && cmp.Or(kernel.BusAddress(l.Name), vf.PCI) == vf.PCI
		})
	}
	if err != nil {
		return err
	}
	return removePort(ctx, s.database, p)
}

// inheritedPort returns the port that ovs-cni has made for an interface in a namespace.
func (s *survey) inheritedPort(netns, name string) (portRow, bool) {
	return first(s.inherited(), func(p portRow) bool { return netns != "" && p.IDs["contNetns"] == netns && p.IDs["contIface"] == name })
}

// portWithAddress finds the port of a container that no namespace's path names, by what host-local has given it.
func (m *Mode) portWithAddress(ctx context.Context, s *survey, keys ...container.Key) (port portRow, found bool, err error) {
	if len(s.inherited()) == 0 {
		return port, false, nil
	}
	given, err := m.ipam().addressesOf(keys...)
	if err != nil {
		return port, false, call.Laterf("cannot read host-local's addresses: %v", err)
	}
	port, found = first(s.inherited(), func(p portRow) (has bool) {
		if len(given) == 0 || m.Bridge != "" && s.bridgeOf(p).Name != m.Bridge {
			return false
		}
		_ = call.Inside(p.IDs["contNetns"], func(conn *kernel.Conn, links kernel.Links) error {
			addresses, err := conn.ListAddresses(links)
			has = slices.ContainsFunc(addresses, func(a kernel.Address) bool {
				return a.Link == p.IDs["contIface"] && slices.Contains(given, a.Prefix.Addr())
			})
			return err
		})
		if !has {
			return false
		}
		vlans, _ := readVLANs(ctx, m.database, p.UUID)
		return vlans.equal(m.vlans())
	})
	return port, found, nil
}

// delInherited is the DEL of an attachment that ovs-cni may have made.
func (m *Mode) delInherited(ctx context.Context, s *survey) (err error) {
	var records []cached
	pci, name := m.DeviceID, ""
	for _, dir := range cacheDirs {
		if c, exists := readCached(filepath.Join(dir, cacheName(m.Key()))); c.failure != nil {
			return call.Laterf("cannot read ovs-cni's record: %v", c.failure)
		} else if exists && cmp.Or(c.text("name"), m.Name) == m.Name {
			records, pci, name = append(records, c), cmp.Or(c.text("deviceID"), pci), cmp.Or(name, c.OrigIfName)
		} else if exists {
			return nil // It is another config's.
		}
	}
	port, hasPort := s.inheritedPort(m.Netns, m.IfName)
	if !hasPort {
		if port, hasPort, err = m.portWithAddress(ctx, s, m.Key()); err != nil {
			return err
		}
	}
	if hasPort {
		if err := s.releaseInherited(ctx, port, name); err != nil {
			return err
		}
	}
	err = s.nameAgain(pci, name)
	for _, c := range records {
		err = errors.Join(err, m.forget(ctx, c, m.Key()))
	}
	return err
}

// hasInherited reports whether ovs-cni has a record of the call's attachment.
func (m *Mode) hasInherited() bool {
	return slices.ContainsFunc(cacheDirs, func(dir string) bool {
		_, exists := readCached(filepath.Join(dir, cacheName(m.Key())))
		return exists
	})
}

// nameAgain gives a VF that is on the node, and nobody's, the name that it had.
func (s *survey) nameAgain(pci, name string) error {
	if pci == "" || name == "" || len(s.matching(func(r record) bool { return r.VF.PCI == pci })) > 0 {
		return nil
	}
	return kernel.WithConn(func(conn *kernel.Conn) (err error) {
		if s.links, err = conn.Links(); err != nil {
			return err
		}
		if link := s.findVF(record{VF: function{PCI: pci}}); link != nil && !link.Up && s.links.ByName[name] == nil {
			return conn.ChangeDown(link.Index, kernel.Text(unix.IFLA_IFNAME, name))
		}
		return nil
	})
}

// forget releases a record's address and removes it. IPAM gets the call's config, as a record has only its type.
func (m *Mode) forget(ctx context.Context, c cached, keys ...container.Key) (err error) {
	for _, key := range keys {
		err = errors.Join(err, m.ipam().lasting().release(ctx, container.Origin{Key: key}, m.Path))
	}
	if err != nil {
		return err
	}
	return kernel.IgnoreAbsent(os.Remove(c.path))
}

// collectInherited is the GC of this config's records.
func (m *Mode) collectInherited(ctx context.Context, s *survey, valid map[container.Key]bool) (err error) {
	kept := map[string]bool{}
	for key := range valid {
		kept[cacheName(key)] = true
	}
	for _, dir := range cacheDirs {
		if !isOwn(dir, unix.S_IFDIR) {
			continue // Another user's may be of any size.
		}
		entries, listErr := os.ReadDir(dir)
		err = errors.Join(err, transient(listErr))
		for _, entry := range entries {
			c, exists := readCached(filepath.Join(dir, entry.Name()))
			if err = errors.Join(err, c.failure); !exists || c.text("name") != m.Name || kept[entry.Name()] {
				continue
			}
			if port, live, unknown := m.portWithAddress(ctx, s, keysOf(entry.Name())...); unknown != nil {
				err = errors.Join(err, unknown)
				continue
			} else if live {
				if portErr := s.releaseInherited(ctx, port, c.OrigIfName); portErr != nil {
					err = errors.Join(err, portErr)
					continue
				}
			}
			err = errors.Join(err, s.nameAgain(c.text("deviceID"), c.OrigIfName), m.forget(ctx, c, keysOf(entry.Name())...))
		}
	}
	return err
}

// keysOf returns each key that a record's name may stand for, as both of its parts can have dashes.
func keysOf(name string) (keys []container.Key) {
	for i := max(len(name)-unix.IFNAMSIZ, 1); i < len(name)-1; i++ {
		if rest, found := strings.CutPrefix(name[i:], "-"); found {
			keys = append(keys, container.Key{Container: name[:i], Interface: rest})
		}
	}
	return keys
}

// yield removes the port that ovs-cni has left on the representor of a VF which is free.
func (s *survey) yield(ctx context.Context, r record) error {
	port, exists := first(s.ports, func(p portRow) bool { return p.Name == r.Link })
	switch {
	case !exists:
		return nil
	case port.IDs["owner"] == predecessor && !r.VF.Userspace:
		return removePort(ctx, s.database, port)
	}
	return call.Laterf("deviceID: %s, the representor of VF %s, is already a port of bridge %s", r.Link, r.VF.PCI, s.bridgeOf(port).Name)
}
