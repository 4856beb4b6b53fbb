package sysfs

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
)

var uplinkName = lazyregexp.New(`^p(\d+)$`)

// Parent returns the PF of a VF, and the VF's index on that PF. The index is -1 if the function is not a VF.
func (f Function) Parent() (pf Function, index int) {
	pf = f.root.Function(symlinkTarget(f.path("physfn")))
	return pf, slices.Index(pf.VFs(), f)
}

func (r Root) linkAttribute(link, name string) string {
	// A link's name need not match safeName, but it never has a slash.
	if strings.Contains(link, "/") {
		return ""
	}
	return read(r.path("class/net") + "/" + link + "/" + name)
}

// Uplink returns a PF's own interface, as opposed to the representors that sysfs may list beside it, or "".
func (f Function) Uplink() string {
	for _, name := range f.Interfaces() {
		if port := f.root.linkAttribute(name, "phys_port_name"); port == "" || uplinkName().MatchString(port) {
			return name
		}
	}
	return ""
}

// Representor returns the interface that stands for a VF in its card's switch, or "".
func (f Function) Representor() string {
	pf, index := f.Parent()
	uplink := pf.Uplink()
	switchID := f.root.linkAttribute(uplink, "phys_switch_id")
	if index < 0 || uplink == "" || switchID == "" {
		return ""
	}
	// The PFs of one card share a switch, so a representor's port name includes the PF's number.
	number := pf.PCI[len(pf.PCI)-1:]
	if parts := uplinkName().FindStringSubmatch(f.root.linkAttribute(uplink, "phys_port_name")); parts != nil {
		number = parts[1]
	}
	links, _ := os.ReadDir(f.root.path("class/net"))
	for _, link := range links {
		port := f.root.linkAttribute(link.Name(), "phys_port_name")
		if (port == fmt.Sprintf("pf%svf%d", number, index) || port == strconv.Itoa(index)) && f.root.linkAttribute(link.Name(), "phys_switch_id") == switchID {
			return link.Name()
		}
	}
	return ""
}

// Represented returns the VF for which a link stands, if it is a representor.
func (r Root) Represented(link string) (vf Function, ok bool) {
	_, number, _ := strings.Cut(r.linkAttribute(link, "phys_port_name"), "vf")
	index, err := strconv.Atoi(cmp.Or(number, r.linkAttribute(link, "phys_port_name")))
	if err != nil || index < 0 {
		return vf, false
	}
	functions, _ := r.Functions()
	for _, pf := range functions {
		if vf = r.Function(symlinkTarget(pf.path("virtfn" + strconv.Itoa(index)))); vf.PCI != "" && vf.Representor() == link {
			return vf, true
		}
	}
	return Function{}, false
}
