package bridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/bounded"
	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/ovsdb"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
)

const maxVLAN = 4095

// maxFileSize is for a file of defaults, and for one of host-local's records.
const maxFileSize = bounded.MiB

var defaultsFiles = []string{"/etc/kubernetes/cni/net.d/ovs.d/ovs.conf", "/etc/cni/net.d/ovs.d/ovs.conf"}

// settings is ovs-cni's config.
type settings struct {
	Bridge string  `json:"bridge"`
	VLAN   *uint16 `json:"vlan"`
	Trunk  []struct {
		ID    *uint16 `json:"id"`
		First uint16  `json:"minID"`
		Last  uint16  `json:"maxID"`
	} `json:"trunk"`
	MTU           uint16     `json:"mtu"`
	PortNumber    uint16     `json:"ofport_request"`
	InterfaceType string     `json:"interface_type"`
	DeviceID      string     `json:"deviceID"`
	Socket        string     `json:"socket_file"`
	Retries       uint16     `json:"link_state_check_retries"`
	Interval      uint32     `json:"link_state_check_interval"`
	IPAM          types.IPAM `json:"ipam"`
	DNS           types.DNS  `json:"dns"`
	RuntimeConfig struct {
		DeviceID string `json:"deviceID"`
	} `json:"runtimeConfig"`
	Args struct {
		CNI struct {
			OVNPort string `json:"ovnPort"`
		} `json:"cni"`
	} `json:"args"`

	// database is empty if the config names none that can be used.
	database ovsdb.Client
	ovnPort  string
	trunks   []uint16
}

func readSettings(c *call.Call) (s settings) {
	fillDefaults(c)
	c.ReadKeys()
	call.Decode(c, &s)
	s.DeviceID, s.ovnPort = strings.ToLower(cmp.Or(s.DeviceID, s.RuntimeConfig.DeviceID)), cmp.Or(c.Arg("OvnPort"), s.Args.CNI.OVNPort)
	s.Retries, s.Interval = cmp.Or(s.Retries, 5), cmp.Or(s.Interval, 600)
	if s.ovnPort != "" {
		s.Bridge = cmp.Or(s.Bridge, "br-int")
	}
	var err error
	s.database, err = databaseAt(s.Socket)
	c.Refuse(cmp.Or(err, s.readTrunks()))
	switch {
	case c.Has("acl"):
		c.Refuse(call.Errorf(types.ErrUnsupportedField, "acl: %s is for a config with network; on another program's bridge it would not be enforced", c.Keys["acl"]))
	case s.VLAN != nil && *s.VLAN > maxVLAN:
		c.Refuse(call.Invalidf("vlan %d is past %d", *s.VLAN, maxVLAN))
	case s.MTU != 0 && s.MTU < 68:
		c.Refuse(call.Invalidf("mtu %d is below 68", s.MTU))
	case s.PortNumber > 65279:
		c.Refuse(call.Invalidf("ofport_request %d is past 65279", s.PortNumber))
	}
	return s
}

// fillDefaults gives the config's empty keys the values of the first file that exists.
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
		var defaults map[string]json.RawMessage
		text, _ := plaintext.Decode(data)
		if err := json.Unmarshal(text, &defaults); err != nil {
			c.Refuse(call.Errorf(types.ErrDecodingFailure, "%s is not a JSON object: %v", path, err))
		}
		for key, value := range defaults {
			if !c.Has(key) || key != "vlan" && string(c.Keys[key]) == "0" {
				c.Keys[key] = value
			}
		}
		return
	}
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

func (s *settings) readTrunks() error {
	for index, t := range s.Trunk {
		switch isRange := t.First != 0 || t.Last != 0; {
		case t.ID == nil && !isRange, isRange && (t.First == 0 || t.First > t.Last):
			return call.Invalidf("trunk: entry %d needs an id, or a minID and a maxID that is not below it", index+1)
		case t.Last > maxVLAN || t.ID != nil && *t.ID > maxVLAN:
			return call.Invalidf("trunk: entry %d is past VLAN %d", index+1, maxVLAN)
		case t.ID != nil:
			s.trunks = append(s.trunks, *t.ID)
		}
		for id := t.First; id != 0 && id <= t.Last; id++ {
			s.trunks = append(s.trunks, id)
		}
	}
	slices.Sort(s.trunks)
	s.trunks = slices.Compact(s.trunks)
	return nil
}

// vlans returns a port's columns. A trunk wins over a vlan, and with neither all VLANs pass.
func (s settings) vlans() portVLANs {
	if s.VLAN != nil && len(s.trunks) == 0 {
		return portVLANs{Mode: ovsdb.Set[string]{"access"}, Tag: ovsdb.Set[uint16]{*s.VLAN}}
	}
	return portVLANs{Mode: ovsdb.Set[string]{"trunk"}, Trunks: s.trunks}
}
