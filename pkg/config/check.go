package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file has the checks of one app, and those that all objects share. They look at no other object.

const minMTU = 1280

// checker runs the checks of one object or app interface, and collects its problems.
type checker struct {
	at       Place
	problems []Problem
	// isRunning is true when the version being checked already runs. A missing port or device is then not a problem.
	isRunning bool
	// fromFile adds the checks that are made only on a file, because an earlier release may have stored a config that fails them.
	fromFile bool
	// unchanged is true if the new config asks for the version that runs.
	unchanged bool
}

func (f *checker) add(field, format string, args ...any) {
	f.problems = append(f.problems, f.at.at(field).problem(format, args...))
}

func (f *checker) addError(field string, err error) {
	if err != nil {
		f.add(field, "%s: %v", field, err)
	}
}

// addForItem reports a problem of one item of a list, unless the cause is empty.
func (f *checker) addForItem(list string, index int, cause string) {
	if cause != "" {
		f.add(fmt.Sprint(list, ".", index), "%s", cause)
	}
}

// conflict reports a problem that involves another place.
func (f *checker) conflict(field string, other Place, format string, args ...any) {
	f.add(field, format, args...)
	f.problems[len(f.problems)-1].Other = other
}

// printable has the characters that a name may contain. It includes the zero-width joiners, which some scripts and emoji need.
var printable = append(slices.Clone(unicode.GraphicRanges), unicode.Join_Control)

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > maxNameSize:
		return fmt.Errorf("it is past the limit of %d bytes", maxNameSize)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.In(r, printable...) }):
		return fmt.Errorf("%q has a character that cannot be printed", name)
	}
	return nil
}

func (f *checker) checkObject(o Object) {
	f.addError("id", checkName(o.ID))
	if o.Name != o.ID {
		f.addError("name", checkName(o.Name))
	}
}

func isUnicast4(a netip.Addr) bool {
	return a.Is4() && a.As4()[0] != 0 && !a.IsLoopback() && !a.IsMulticast() && a.As4()[0] != 255
}

func notUnicast4(a netip.Addr) bool { return !isUnicast4(a) }

func isUnicast6(a netip.Addr) bool { return a.Is6() && !a.Is4In6() && a.IsGlobalUnicast() }

func (f *checker) checkMTU(mtu uint16) {
	if mtu != 0 && mtu < minMTU {
		f.add("mtu", "mtu %d is below %d", mtu, minMTU)
	}
}

func (f *checker) checkApp(a App) {
	f.checkObject(a.Object)
	switch {
	case a.Attach != AttachNetns && a.Attach != AttachTap:
		f.add("attach", "attach %.80q is not supported", a.Attach)
	case a.Netns == "":
	case a.Attach != AttachNetns:
		f.add("netns", "netns does not go with attach: %s", a.Attach)
	case !isAbsolutePath(a.Netns):
		f.add("netns", "netns %.80q is not an absolute path", a.Netns)
	}
}

func (f *checker) checkInterface(i Interface) {
	if i.Name != "" {
		f.addError("name", checkName(i.Name))
	}
	if i.MAC[0]&1 != 0 {
		f.add("mac", "%s is a multicast address; the first byte must be even", i.MAC)
	}
	if i.MAC[0] == 0x06 && i.MAC[1] == 0x68 {
		f.add("mac", "%s begins with 06:68, which is kept for gateways", i.MAC)
	}
	for index, p := range i.Publish {
		f.addForItem("publish", index, publishFault(p))
	}
	for index, rule := range i.ACL {
		f.addForItem("acl", index, ruleFault(rule))
	}
}

func (f *checker) checkQueues(i Interface, attach Attachment) {
	if i.Queues != 0 && attach != AttachTap {
		f.add("queues", "queues needs attach: tap")
	} else if i.Queues > maxTapQueues {
		f.add("queues", "a tap has at most %d queues", maxTapQueues)
	}
}

func remoteFault(remote netip.Prefix) string {
	if remote != remote.Masked() {
		return fmt.Sprintf("remote %s has host bits set; did you mean %s or %s?", remote, remote.Masked(), remote.Addr())
	}
	return ""
}

func publishFault(p Publish) string {
	switch {
	case !p.Protocol.HasPorts():
		return "a published port's protocol is tcp, udp or sctp"
	case p.LocalhostOnly() && p.Via != "":
		return "via does not go with a port that is published on localhost alone"
	case p.Port == 0 || p.To == 0:
		return "a published port needs a port"
	}
	return remoteFault(p.Remote)
}

func ruleFault(r Rule) string {
	switch {
	case r.Action != Allow && r.Action != Drop:
		return "it needs action: allow or action: drop"
	case r.Direction != Both && r.Direction != In && r.Direction != Out:
		return fmt.Sprintf("direction %.80q is not supported", r.Direction)
	case !r.Protocol.HasPorts() && (r.LocalPort != PortRange{} || r.RemotePort != PortRange{} || r.Published != 0):
		return "a port needs protocol: tcp, udp or sctp"
	case r.Published != 0 && r.Direction == Out:
		return "published is for connections that come in"
	case r.Limit != Rate{} && r.Action != Allow:
		return "limit goes with action: allow"
	case r.Limit == Rate{} && r.Burst != 0:
		return "burst needs a limit"
	case r.Neighbours && (r.Remote.IsValid() || r.Host != ""):
		return "neighbours does not go with a host or another remote"
	}
	return cmp.Or(hostFault(r.Host), remoteFault(r.Remote))
}

func hostFault(host string) string {
	if host == "" {
		return ""
	}
	if err := checkDomain(host); err != nil {
		return err.Error()
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return fmt.Sprintf("host %s is an address; that goes in remote", host)
	}
	return ""
}
