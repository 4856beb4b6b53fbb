package bridge

import (
	"encoding/json"
	"errors"
	"io/fs"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/holdfast-edge/holdfast/internal/cni/call"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/plaintext"
)

var defaultsFiles = []string{"/etc/kubernetes/cni/net.d/ovs.d/ovs.conf", "/etc/cni/net.d/ovs.d/ovs.conf"}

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
		var defaults call.Object
		text, _ := plaintext.Decode(data)
		if err := json.Unmarshal(text, &defaults); err != nil {
			c.Refuse(call.Errorf(types.ErrDecodingFailure, "%s is not a JSON object: %v", path, err))
		}
		fill(c.Keys, defaults, "")
		return
	}
}

// fill merges defaults into an object at a path of the config. To ovs-cni 0 is empty, even as a vlan.
// Of the objects that both have, it merges those that ovs-cni reads. Of "ipam" that is only the type,
// so an IPAM plugin never gets a mixture of two configs.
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
