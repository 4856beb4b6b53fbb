package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

const (
	pins      = "/run/netns"
	ovsBridge = "hfovs"
)

// recipe is what holdfast has made of a site, as input for the usual tools.
type recipe struct {
	ruleset, links, flows string
	// inside has the commands for each app's namespace.
	inside map[string]string
	// ports is the arguments of one ovs-vsctl.
	ports []string
}

// byHand returns the side that makes a site's objects without holdfast.
func (s *stage) byHand(text string) (side, error) {
	model, err := s.runningBox(text)
	if err != nil {
		return nil, err
	}
	defer model.close()
	r := &recipe{inside: map[string]string{}}
	r.ruleset, err = model.tool("", "nft", "--stateless", "list", "ruleset")
	// nft cannot read back the few rules that put raw bytes of a packet in a set.
	r.ruleset = regexp.MustCompile(`.*update @seen.*@th,.*`).ReplaceAllString(r.ruleset, "")
	return func() (float64, error) {
		b, err := s.newBox(text)
		if err != nil {
			return 0, err
		}
		defer b.close()
		defer removePins()
		awaitQuiet()
		return timed(func() error { return r.follow(b) })()
	}, errors.Join(err, r.copyLinks(model), r.copyRouting(model), r.copyOVS(model))
}

func (r *recipe) copyLinks(model *box) error {
	listing, err := model.tool("", "ip", "-json", "-details", "link", "show", "group", strconv.Itoa(reserved.AppGroup))
	var links []struct {
		Ifname, Master, Address, Link string
		Linkinfo                      struct {
			Kind string `json:"info_kind"`
		}
	}
	if err := errors.Join(err, json.Unmarshal([]byte(listing), &links)); err != nil {
		return err
	}
	const oneQueue = "numtxqueues 1 numrxqueues 1"
	var bridges, veths strings.Builder
	masters := map[string]string{}
	for _, l := range links {
		if strings.HasPrefix(l.Master, "hf") {
			masters[l.Ifname] = "master " + l.Master
		}
		switch {
		case l.Linkinfo.Kind == kernel.BridgeKind:
			fmt.Fprintf(&bridges, "link add %s address %s up type bridge forward_delay 0 nf_call_iptables 1\n", l.Ifname, l.Address)
		case l.Link != "" && masters[l.Ifname] != "":
			fmt.Fprintf(&veths, "link add %s %s %s up type veth peer name %s %[3]s\nlink set %[4]s up\n", l.Ifname, masters[l.Ifname], oneQueue, l.Link)
		}
	}
	for _, app := range model.Status().Apps {
		i := app.Interfaces[0]
		fmt.Fprintf(&veths, "netns add %s\nlink add %s %s %s up type veth peer name eth0 address %s %[4]s netns %[1]s\n",
			app.Name, i.HostInterface, masters[i.HostInterface], oneQueue, i.MAC)
		gateway := i.IP.As4()
		r.inside[app.Name] = fmt.Sprintf("link set lo up\nlink set eth0 up\naddress add %s/24 dev eth0\nroute add default via %d.%d.%d.1\n",
			i.IP, gateway[0], gateway[1], gateway[2])
	}
	r.links = bridges.String() + veths.String() + "link set eth0 up\n"
	return nil
}

func (r *recipe) copyRouting(model *box) error {
	for _, step := range []struct{ list, line, command string }{
		{"-4 -oneline address", `^\d+: ((?:hf|eth)\d+) +inet (\S+)`, "address add $2 dev $1"},
		{"-4 neighbour show nud permanent", `^(.*) PERMANENT`, "neighbour add $1"},
		{"-4 route show table all", `^(.* proto 10[45]\b.*)`, "route add $1"},
		{"-4 rule", `^(\d+):(.* proto 10[45])`, "rule add priority $1 $2"},
	} {
		listing, err := model.tool("", "ip", strings.Fields(step.list)...)
		line := regexp.MustCompile("(?m)" + step.line)
		found := line.FindAllStringSubmatchIndex(listing, -1)
		if err != nil || len(found) == 0 {
			return cmp.Or(err, fmt.Errorf("ip %s shows nothing to copy", step.list))
		}
		var commands []byte
		for _, match := range found {
			commands = line.ExpandString(commands, step.command+"\n", listing, match)
		}
		r.links += string(commands)
	}
	return nil
}

func (r *recipe) copyOVS(model *box) error {
	if !model.OVS.Used() {
		return nil
	}
	datapath, err := model.tool("", "ovs-vsctl", "get", "Bridge", ovsBridge, "datapath_type")
	ports, portsErr := model.tool("", "ovs-vsctl", "--format=csv", "--no-headings", "--columns=name,ofport", "find", "Interface", "external_ids:holdfast=port")
	flows, flowsErr := model.tool("", "ovs-ofctl", "-O", "OpenFlow14", "--no-names", "--no-stats", "dump-flows", ovsBridge)
	r.flows, r.ports = flows, []string{"add-br", ovsBridge, "--", "set", "Bridge", ovsBridge, "fail_mode=secure", "datapath_type=" + strings.TrimSpace(datapath)}
	for port := range strings.FieldsSeq(ports) {
		name, number, _ := strings.Cut(port, ",")
		r.ports = append(r.ports, "--", "add-port", ovsBridge, name, "--", "set", "Interface", name, "ofport_request="+number)
	}
	return errors.Join(err, portsErr, flowsErr)
}

func (r *recipe) follow(b *box) error {
	run := func(input, program string, args ...string) error {
		_, err := b.tool(input, program, args...)
		return err
	}
	err := errors.Join(b.Node.Do(func() error {
		return errors.Join(kernel.WriteSysctl(kernel.SysctlPath("ipv4", "all", "forwarding"), "1"),
			kernel.IgnoreAbsent(kernel.WriteSysctl(kernel.SysctlPath("ipv6", "default", "disable_ipv6"), "1")))
	}), run(r.ruleset, "nft", "-f", "-"), run(r.links, "ip", "-batch", "-"))
	var two errgroup.Group
	two.SetLimit(2)
	for app, commands := range r.inside {
		two.Go(func() error {
			command := exec.Command("nsenter", "--net="+filepath.Join(pins, app), "ip", "-batch", "-")
			command.Stdin = strings.NewReader(commands)
			return command.Run()
		})
	}
	if err := errors.Join(err, two.Wait()); err != nil || r.ports == nil {
		return err
	}
	return errors.Join(run("", "ovs-vsctl", r.ports...), run(r.flows, "ovs-ofctl", "-O", "OpenFlow14", "--no-names", "--bundle", "add-flows", ovsBridge, "-"))
}

func removePins() {
	entries, _ := os.ReadDir(pins)
	for _, entry := range entries {
		_ = kernel.RemoveNamespace(filepath.Join(pins, entry.Name()))
	}
}

// newPlace returns a namespace that goes with the stage.
func (s *stage) newPlace(name string) (lab.Place, error) {
	path := filepath.Join(s.dir, name+".netns")
	s.atEnd(func() { _ = kernel.RemoveNamespace(path) })
	return lab.Place(path), lab.Place(path).Create()
}
