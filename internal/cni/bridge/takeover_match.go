package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/attach"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/internal/sys/disk"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

// This file finds the port that ovs-cni has made for a container when no call names its namespace.

// resultDirs are where runtimes, and Multus, keep the result of each ADD.
var resultDirs = []string{"/var/lib/cni/results", "/var/lib/cni/multus/results"}

// resultInterfaces is the part of a CNI result that names the port.
type resultInterfaces struct {
	Interfaces []struct{ Name, Sandbox string }
}

// onNode returns the names of the interfaces that are not in the container.
func (l resultInterfaces) onNode() (names []string) {
	for _, i := range l.Interfaces {
		if i.Sandbox == "" {
			names = append(names, i.Name)
		}
	}
	return names
}

// runtimeResult is a file in one of resultDirs.
type runtimeResult struct {
	ContainerID, IfName, NetworkName string
	Result                           resultInterfaces
}

func (r runtimeResult) key() container.Key {
	return container.Key{Container: r.ContainerID, Interface: r.IfName}
}

// readRuntimeResults reads the files whose names end in suffix, and skips damaged ones.
func readRuntimeResults(suffix string) (results []runtimeResult, err error) {
	for _, dir := range resultDirs {
		entries, listErr := os.ReadDir(dir)
		err = errors.Join(err, disk.IfTransient(listErr))
		for _, entry := range entries {
			if !strings.HasSuffix(entry.Name(), suffix) {
				continue
			}
			var r runtimeResult
			data, readErr := bounded.ReadFile(filepath.Join(dir, entry.Name()), maxFileSize)
			if err = errors.Join(err, disk.IfTransient(readErr)); json.Unmarshal(data, &r) == nil {
				results = append(results, r)
			}
		}
	}
	if err != nil {
		return nil, call.TryLaterf("cannot read the runtime's results: %v", err)
	}
	return results, nil
}

// candidatePorts lists ovs-cni's ports that have a container's interface name, and a config's bridge and VLANs.
func candidatePorts(ctx context.Context, database ovsdb.Client, s settings, name string) (ports []ovsdb.Port, err error) {
	var bridges []struct{ Ports ovsdb.Set[ovsdb.UUID] }
	err = transact(ctx, database, ovsdb.Select("Bridge", &bridges, []string{"ports"}, ovsdb.NameIs(s.Bridge)),
		ovsdb.Select("Port", &ports, []string{"_uuid", "name", "external_ids", "vlan_mode", "tag", "trunks"}, hasExternalIDs(ovsdb.Map{"owner": ovsCNIOwner, "contIface": name})))
	return slices.DeleteFunc(ports, func(p ovsdb.Port) bool {
		return !p.Equal(s.vlans()) || s.Bridge != "" && (len(bridges) == 0 || !slices.Contains(bridges[0].Ports, p.UUID))
	}), err
}

// portOf finds the port that ovs-cni has made for any of these keys. config is the config of the original ADD.
func (m *Mode) portOf(ctx context.Context, config settings, keys ...container.Key) (port ovsdb.Port, found bool, err error) {
	for _, key := range keys {
		if port, found, err = m.portInResults(ctx, key); !found && err == nil {
			port, found, err = m.portWithAddress(ctx, config, key)
		}
		if found || err != nil {
			break
		}
	}
	return port, found, err
}

// portInResults finds the port that the result of an attachment's ADD names, in prevResult or in the runtime's files.
func (m *Mode) portInResults(ctx context.Context, key container.Key) (ovsdb.Port, bool, error) {
	ports, err := readPorts(ctx, m.database, hasExternalIDs(ovsdb.Map{"owner": ovsCNIOwner, "contIface": key.Interface}))
	if err != nil || len(ports) == 0 {
		return ovsdb.Port{}, false, err
	}
	var previous resultInterfaces
	if key == m.Key() {
		_ = json.Unmarshal(m.Keys["prevResult"], &previous)
	}
	names := previous.onNode()
	results, err := readRuntimeResults(m.Name + "-" + cacheName(key))
	for _, r := range results {
		if r.key() == key && r.NetworkName == m.Name {
			names = append(names, r.Result.onNode()...)
		}
	}
	// Accept only a veth, whose name is never reused. A representor's name is reused by the next container that gets its VF.
	port, found := lists.Find(ports, func(p ovsdb.Port) bool { return slices.Contains(names, p.Name) && isOVSCNIVethName(p.Name) })
	return port, found, err
}

// portWithAddress finds the port whose container has an address that host-local gave the attachment. It looks
// only on the config's bridge and VLANs, as another network may have the same addresses.
func (m *Mode) portWithAddress(ctx context.Context, config settings, key container.Key) (ovsdb.Port, bool, error) {
	ports, err := candidatePorts(ctx, m.database, config, key.Interface)
	if err != nil || len(ports) == 0 {
		return ovsdb.Port{}, false, err
	}
	given, err := m.ipam.AddressesOf(key)
	if err != nil {
		return ovsdb.Port{}, false, call.TryLaterf("cannot read host-local's addresses: %v", err)
	}
	port, found := lists.Find(ports, func(p ovsdb.Port) bool { return len(given) > 0 && hasAddress(p, given) })
	return port, found, nil
}

// isOVSCNIVethName reports whether ovs-cni could have chosen a link's name.
func isOVSCNIVethName(name string) bool { return strings.HasPrefix(name, "veth") }

// hasAddress reports whether the container's end of a port has one of the addresses.
func hasAddress(p ovsdb.Port, given []netip.Addr) (has bool) {
	_ = attach.InNamespace(p.IDs["contNetns"], func(conn *kernel.Conn, links kernel.Links) error {
		addresses, err := conn.ListAddresses(links)
		has = slices.ContainsFunc(addresses, func(a kernel.Address) bool {
			return a.Link == p.IDs["contIface"] && slices.Contains(given, a.Prefix.Addr())
		})
		return err
	})
	return has
}

// matchKey is what a cache entry and its port have in common. It cannot tell apart two containers that have the same key.
type matchKey struct{ bridge, vlans, device, ifname string }

func matchKeyOf(s settings, ifname string) matchKey {
	return matchKey{s.Bridge, fmt.Sprint(s.vlans()), strings.ToLower(s.DeviceID), ifname}
}

// includes reports whether every port that matches other also matches s. A key without a bridge matches all bridges.
func (s matchKey) includes(other matchKey) bool {
	s.bridge = cmp.Or(s.bridge, other.bridge)
	return s == other
}

// matchOutcome is what counting shows about the stale cache entries of one key.
type matchOutcome int

const (
	// portsGone means that other containers account for all ports with the key.
	portsGone matchOutcome = iota
	// portsStale means that the ports with the key can belong only to the stale entries.
	portsStale
	// undecided means that a stale container has one of the ports, but counting cannot tell its port from another container's.
	undecided
)

// eliminate decides from four counts for one key: the ports, the stale entries, the other containers
// that certainly have the key, and the containers that possibly have it.
func eliminate(ports, stale, certain, possible int) matchOutcome {
	switch {
	case ports <= certain:
		return portsGone
	case certain+possible == 0 && ports <= stale:
		return portsStale
	}
	return undecided
}

// gcByElimination releases stale cache entries together with the ports that can belong to no other container. While a
// port could belong to either a stale entry or another container, the entry keeps its address.
func (m *Mode) gcByElimination(ctx context.Context, s *snapshot, stale []cacheEntry, valid map[container.Key]bool) error {
	if len(stale) == 0 {
		return nil
	}
	entries, err := readCache()
	results, resultsErr := readRuntimeResults("")
	if err = cmp.Or(err, resultsErr); err != nil {
		return err
	}
	isStale := func(name string) bool {
		return slices.ContainsFunc(stale, func(c cacheEntry) bool { return c.name() == name })
	}
	for _, c := range stale {
		var ports []ovsdb.Port
		var failure error
		outcome := portsGone
		for _, key := range keysOfCacheName(c.name()) {
			config := m.settingsOfAdd(c)
			own := matchKeyOf(config, key.Interface)
			candidates, err := candidatePorts(ctx, m.database, config, key.Interface)
			failure = errors.Join(failure, err)
			candidates = slices.DeleteFunc(candidates, func(p ovsdb.Port) bool {
				vf, _ := s.root.Represented(p.Name)
				return vf.PCI != own.device
			})
			owners := s.possibleOwners(own, entries, valid)
			for _, r := range results {
				if name := cacheName(r.key()); r.IfName == key.Interface && !isStale(name) && len(r.Result.onNode()) > 0 {
					delete(owners, name)
					candidates = slices.DeleteFunc(candidates, func(p ovsdb.Port) bool { return slices.Contains(r.Result.onNode(), p.Name) })
				}
			}
			var staleOwners, certain, possible int
			for name, isCertain := range owners {
				switch {
				case isStale(name):
					staleOwners++
				case isCertain:
					certain++
				default:
					possible++
				}
			}
			if found := eliminate(len(candidates), staleOwners, certain, possible); found > outcome {
				outcome, ports = found, candidates
			}
		}
		switch {
		case failure != nil:
			err = errors.Join(err, failure)
		case outcome == undecided:
			call.Warn(fmt.Errorf("ovs-cni's attachment %s stays until its DEL or the end of its namespace, as it could have any of %d ports", c.name(), len(ports)))
		default:
			err = errors.Join(err, s.gcCacheEntry(ctx, c, ports...))
		}
	}
	return err
}

// possibleOwners returns the cache names of the containers that may have a port with a key. A name maps to true if the
// container certainly has the key: its cache entry says so, or the runtime lists it as valid and no entry says otherwise.
// A name maps to false if the container's only entry lacks the config of its ADD.
func (s *snapshot) possibleOwners(in matchKey, entries []cacheEntry, valid map[container.Key]bool) map[string]bool {
	certain := map[string]bool{}
	for key := range valid {
		if key.Interface == in.ifname {
			certain[cacheName(key)] = true
		}
	}
	for _, r := range s.known {
		delete(certain, cacheName(r.Key))
	}
	for _, c := range entries {
		if _, known := c.settings(); known {
			delete(certain, c.name())
		}
	}
	for _, c := range entries {
		config, known := c.settings()
		if strings.HasSuffix(c.name(), "-"+in.ifname) && (!known || in.includes(matchKeyOf(config, in.ifname))) {
			certain[c.name()] = certain[c.name()] || known
		}
	}
	return certain
}
