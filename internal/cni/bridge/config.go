package bridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

const maxVLAN = 4095

// maxFileSize limits a file of defaults, and a runtime's cached result.
const maxFileSize = bounded.MiB

// settings is ovs-cni's config. The integer types are as wide as ovs-cni's, which accepts any value in a key that it does not use.
type settings struct {
	Bridge        string       `json:"bridge"`
	VLAN          *uint        `json:"vlan"`
	Trunk         []trunkEntry `json:"trunk"`
	MTU           int          `json:"mtu"`
	PortNumber    uint16       `json:"ofport_request"`
	InterfaceType string       `json:"interface_type"`
	DeviceID      string       `json:"deviceID"`
	Socket        string       `json:"socket_file"`
	Retries       int          `json:"link_state_check_retries"`
	Interval      int          `json:"link_state_check_interval"`
	IPAM          types.IPAM   `json:"ipam"`
	DNS           types.DNS    `json:"dns"`
	RuntimeConfig struct {
		DeviceID string `json:"deviceID"`
	} `json:"runtimeConfig"`
	Args struct {
		CNI struct {
			MAC     optionalText `json:"mac"`
			OVNPort optionalText `json:"ovnPort"`
		} `json:"cni"`
	} `json:"args"`

	// LegacyMAC is not ovs-cni's, and counts only for a VF in legacy mode.
	LegacyMAC optionalText `json:"mac"`

	// database is the OVSDB to use. It is empty if the config's socket_file is invalid or unsupported.
	database ovsdb.Client
	ovnPort  string
	trunks   []uint16
	// portTimeout bounds the wait for ovs-vswitchd. timeoutGiven is true if the config sets that timeout.
	portTimeout  time.Duration
	timeoutGiven bool
}

// optionalText is a string that decodes as "" from any other JSON type.
type optionalText string

// UnmarshalJSON implements [json.Unmarshaler].
func (t *optionalText) UnmarshalJSON(data []byte) error {
	_ = json.Unmarshal(data, (*string)(t))
	return nil
}

// Handles reports whether a config is in ovs-cni's format. Such a config may have a key "network", which ovs-cni ignores.
func Handles(c *call.Call) bool {
	isOnlyForBridges := slices.ContainsFunc(call.BridgeKeys, c.Keys.Has)
	return !c.Keys.Has("network") || c.Keys.Has(c.Keys.Spelling("bridge")) || isOnlyForBridges && hasOVSType(c)
}

func hasOVSType(c *call.Call) bool { return string(c.Keys["type"]) == `"ovs"` }

func readSettings(c *call.Call) (s settings) {
	fillDefaults(c)
	c.ReadKeys()
	call.Decode(c, &s)
	s.DeviceID, s.ovnPort = strings.ToLower(cmp.Or(s.DeviceID, s.RuntimeConfig.DeviceID)), cmp.Or(c.Arg("OvnPort"), string(s.Args.CNI.OVNPort))
	s.MTU, s.timeoutGiven = max(s.MTU, 0), s.Retries > 0 || s.Interval > 0
	milliseconds := float64(cmp.Or(max(s.Retries, 0), 5)) * float64(cmp.Or(max(s.Interval, 0), 600))
	s.portTimeout = time.Duration(min(milliseconds, math.MaxInt32)) * time.Millisecond
	if s.ovnPort != "" {
		s.Bridge = cmp.Or(s.Bridge, "br-int")
	}
	var err error
	s.database, err = databaseAt(s.Socket)
	c.Refuse(err)
	s.trunks, err = trunkVLANs(s.Trunk)
	c.Refuse(err)
	switch {
	case c.Keys.Has("acl"):
		c.Refuse(call.Errorf(types.ErrUnsupportedField, "acl: %s is for a config with network and no bridge; on another program's bridge it would not be enforced", c.Keys["acl"]))
	case s.VLAN != nil && *s.VLAN > maxVLAN && len(s.Trunk) == 0:
		c.Refuse(call.Invalidf("vlan %d is past %d", *s.VLAN, maxVLAN))
	case s.MTU != 0 && s.MTU < 68 || s.MTU > math.MaxUint16:
		c.Refuse(call.Invalidf("mtu %d is not between 68 and 65535", s.MTU))
	case s.PortNumber > 65279:
		c.Refuse(call.Invalidf("ofport_request %d is past 65279", s.PortNumber))
	}
	return s
}

func databaseAt(socket string) (ovsdb.Client, error) {
	socket = cmp.Or(socket, filepath.Join(ovsdb.RunDir(), "db.sock"))
	switch kind, rest, found := strings.Cut(socket, ":"); {
	case kind == "ssl":
		return "", call.Errorf(types.ErrUnsupportedField, "socket_file: %q: ssl is not supported; use unix: or tcp:", socket)
	case kind == "tcp":
		if _, _, err := net.SplitHostPort(rest); err != nil {
			socket += ":6640"
		}
	case kind == "unix":
	case found && !strings.Contains(kind, "/"):
		return "", call.Invalidf("socket_file: %q is not a path, or one of unix:PATH and tcp:HOST:PORT", socket)
	default:
		socket = "unix:" + socket
	}
	return ovsdb.Client(socket), nil
}

type trunkEntry struct {
	ID    *uint `json:"id"`
	First uint  `json:"minID"`
	Last  *uint `json:"maxID"`
}

// trunkVLANs returns a trunk's VLANs in order. As in ovs-cni, a range counts only if both ends are above zero.
func trunkVLANs(entries []trunkEntry) (vlans []uint16, err error) {
	var passes [maxVLAN + 1]bool
	for index, t := range entries {
		id, last := *cmp.Or(t.ID, new(uint)), *cmp.Or(t.Last, new(uint))
		switch {
		case max(id, t.First, last) > maxVLAN:
			return nil, call.Invalidf("trunk: entry %d is past VLAN %d", index+1, maxVLAN)
		case t.Last != nil && last < t.First:
			return nil, call.Invalidf("trunk: entry %d has a maxID below its minID", index+1)
		case t.ID != nil:
			passes[id] = true
		}
		for vlan := t.First; vlan != 0 && vlan <= last; vlan++ {
			passes[vlan] = true
		}
	}
	for vlan := range uint16(len(passes)) {
		if passes[vlan] {
			vlans = append(vlans, vlan)
		}
	}
	// To OVS an empty list means all VLANs.
	if len(entries) > 0 && len(vlans) == 0 {
		return nil, call.Invalidf("trunk: no entry has an id, or a minID and a maxID above 0")
	}
	return vlans, nil
}

// vlans returns the VLAN columns of the OVS port. A trunk overrides a vlan, and with neither the port carries all VLANs.
func (s settings) vlans() ovsdb.VLANs {
	if s.VLAN != nil && len(s.trunks) == 0 {
		return ovsdb.VLANs{Mode: ovsdb.Set[string]{"access"}, Tag: ovsdb.Set[uint16]{uint16(*s.VLAN)}}
	}
	return ovsdb.VLANs{Mode: ovsdb.Set[string]{"trunk"}, Trunks: s.trunks}
}

var defaultsFiles = []string{"/etc/kubernetes/cni/net.d/ovs.d/ovs.conf", "/etc/cni/net.d/ovs.d/ovs.conf"}

// fillDefaults fills the config's empty keys from the first file of defaults that exists.
func fillDefaults(c *call.Call) {
	var named struct {
		Path string `json:"configuration_path"`
	}
	call.Decode(c, &named)
	for _, path := range append([]string{named.Path}, defaultsFiles...) {
		data, err := bounded.ReadFile(path, maxFileSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			c.Refuse(err)
			return
		}
		var defaults call.Object
		text, _ := plaintext.Decode(data)
		if err := json.Unmarshal(text, &defaults); err != nil {
			c.Refuse(call.Errorf(types.ErrDecodingFailure, "%s is not a JSON object: %v", path, err))
		}
		fill(c.Keys, defaults, "")
		return
	}
}

// fill merges defaults into one object of the config, whose path is parent. As in ovs-cni, 0 counts as empty, even for a vlan. Nested
// objects are merged only where ovs-cni reads them. In "ipam" only "type" is merged, so IPAM never gets a mix of two configs.
func fill(object, defaults call.Object, parent string) {
	for name, value := range defaults {
		key, path := object.Spelling(name), parent+strings.ToLower(name)
		var inner, innerDefaults call.Object
		switch {
		case parent == "ipam." && path != "ipam.type":
		case !object.Has(key) || string(object[key]) == "0":
			object[key] = value
		case path != "ipam" && path != "args" && path != "args.cni":
		case json.Unmarshal(object[key], &inner) == nil && json.Unmarshal(value, &innerDefaults) == nil:
			fill(inner, innerDefaults, path+".")
			object[key], _ = json.Marshal(inner)
		}
	}
}
