// Package access describes what a container needs to use a VF: device nodes, and environment variables in the form that
// sriov-network-device-plugin and Intel's FEC operator give them.
package access

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lists"
)

const (
	// vfioContainer is the device node through which a process maps memory for its IOMMU groups.
	vfioContainer = "/dev/vfio/vfio"
	tokenVariable = "VFIO_TOKEN"
)

// VF is the access to one virtual function.
type VF struct {
	PCI string
	// VFIO is the device node of the VF's IOMMU group, and UIO its uio device node. A VF on a network driver has neither.
	VFIO, UIO string
	// Token is the VF token, if vfio asks for one. It is a secret.
	Token string
}

// Digest changes whenever the access changes, and does not reveal the token.
func (vf VF) Digest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, vf.VFIO, vf.UIO, vf.Token)))
}

// Nodes lists the device nodes that a container needs for some VFs.
func Nodes(vfs ...VF) (paths []string) {
	for _, vf := range vfs {
		if vf.VFIO != "" {
			paths = lists.AppendNew(paths, vfioContainer, vf.VFIO)
		}
		if vf.UIO != "" {
			paths = append(paths, vf.UIO)
		}
	}
	return paths
}

// Environment returns the variables that tell a container about its VFs of one resource, such as "example.com/fec".
func Environment(resource string, vfs ...VF) map[string]string {
	details := map[string]map[string]map[string]string{}
	for _, vf := range vfs {
		sections := map[string]map[string]string{"generic": {"deviceID": vf.PCI}}
		if vf.VFIO != "" {
			sections["vfio"] = map[string]string{"mount": vfioContainer, "dev-mount": vf.VFIO}
		}
		if vf.UIO != "" {
			sections["uio"] = map[string]string{"mount": vf.UIO}
		}
		if vf.Token != "" {
			sections["extra"] = map[string]string{tokenVariable: vf.Token}
		}
		details[vf.PCI] = sections
	}
	info, _ := json.Marshal(details)
	name := "PCIDEVICE_" + strings.ToUpper(strings.NewReplacer(".", "_", "/", "_").Replace(resource))
	variables := map[string]string{name: strings.Join(lists.Map(vfs, func(vf VF) string { return vf.PCI }), ","), name + "_INFO": string(info)}
	if tokens := slices.Compact(lists.Map(vfs, func(vf VF) string { return vf.Token })); len(tokens) == 1 && tokens[0] != "" {
		variables[tokenVariable] = tokens[0]
	}
	return variables
}
