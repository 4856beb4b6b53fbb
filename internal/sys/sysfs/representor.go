package sysfs

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var uplinkName = regexp.MustCompile(`^p(\d+)$`)

// Parent returns the PF of a virtual function, and its index there, which is -1 for any other function.
func (f Function) Parent() (pf Function, index int) {
	pf = f.root.Function(target(f.path("physfn")))
	return pf, slices.Index(pf.VFs(), f)
}

func (r Root) linkAttribute(link, name string) string {
	// The names of links are freer than those of devices, but have no slash.
	if strings.Contains(link, "/") {
		return ""
	}
	return read(r.path("class/net") + "/" + link + "/" + name)
}

// Uplink returns a PF's own interface, of which its representors may be siblings, or "".
func (f Function) Uplink() string {
	names := f.Interfaces()
	for _, name := range names {
		if port := f.root.linkAttribute(name, "phys_port_name"); port == "" || uplinkName.MatchString(port) {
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
	// The ports of one card share a switch.
	number := pf.PCI[len(pf.PCI)-1:]
	if parts := uplinkName.FindStringSubmatch(f.root.linkAttribute(uplink, "phys_port_name")); parts != nil {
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
		if vf = r.Function(target(pf.path("virtfn" + strconv.Itoa(index)))); vf.PCI != "" && vf.Representor() == link {
			return vf, true
		}
	}
	return Function{}, false
}
