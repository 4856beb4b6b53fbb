// Package draft builds a valid config from another program's network setup, one setting at a time.
//
// The config reader is the only judge of what holdfast can express: a setting that it refuses is not taken, and its
// reason is returned for the list of what was left out.
package draft

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Heading says what a [Note] is about. Notes are printed in the order of their headings.
type Heading int

// The headings.
const (
	// Omitted is a setting that the config lacks.
	Omitted Heading = iota
	// Review is a step to take, or a choice that the operator should check.
	Review
	// Untouched names what belongs to other programs, and needs no place in the config.
	Untouched
)

func (h Heading) String() string { return [...]string{"not carried over", "review", "left alone"}[h] }

// Note is one line for the operator.
type Note struct {
	Heading Heading
	// Line is that of the source file, or zero.
	Line int
	// Subject is the setting, and Why is the rest of the sentence.
	Subject, Why string
}

func (n Note) String() string {
	return terminal.OneLine(fmt.Sprintf("%s: %s: %s", n.Heading, n.Subject, n.Why))
}

// Result is a valid config with its notes.
type Result struct {
	Config config.Config
	Notes  []Note
}

// NewResult sorts the notes by heading and line.
func NewResult(c config.Config, notes []Note) Result {
	slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.Heading, b.Heading), cmp.Compare(a.Line, b.Line)) })
	return Result{c, notes}
}

// Write prints the notes as comments, and then the config.
func (r Result) Write(w io.Writer) error {
	var text bytes.Buffer
	for _, n := range r.Notes {
		if text.WriteString("# "); n.Line > 0 {
			fmt.Fprintf(&text, "line %d: ", n.Line)
		}
		fmt.Fprintln(&text, n)
	}
	if err := config.Write(&text, r.Config); err != nil {
		return err
	}
	_, err := text.WriteTo(w)
	return err
}

// problems returns what `holdfast check` would say of a config. A problem without a Kind makes the whole config unusable.
func problems(c config.Config) []config.Problem {
	var text bytes.Buffer
	var document *config.Document
	err := config.Write(&text, c)
	if err == nil {
		document, err = config.Read("", &text)
	}
	if unusable, ok := errors.AsType[*config.Error](err); ok {
		err = errors.New(unusable.Problems[0].Cause)
	}
	if err != nil {
		return []config.Problem{{Cause: err.Error()}}
	}
	return document.Problems
}

// Settle removes the objects that conflict with others, and what rests on them, until the config is valid. It calls
// dropped for each. It returns an error if the config is unusable as a whole, as it is past a limit.
func Settle(c config.Config, dropped func(kind config.Kind, name, why string)) (config.Config, error) {
	for {
		found := problems(c)
		if len(found) == 0 {
			return c, nil
		}
		before := len(c.Ports) + len(c.Networks) + len(c.Devices)
		for _, p := range found {
			c = drop(c, p.Kind, p.Name, p.Cause, dropped)
		}
		if len(c.Ports)+len(c.Networks)+len(c.Devices) == before {
			return config.Config{}, errors.New(found[0].Cause)
		}
	}
}

func drop(c config.Config, kind config.Kind, name, why string, dropped func(config.Kind, string, string)) config.Config {
	matches := func(of config.Kind, o config.Object) bool {
		if of != kind || o.Name != name {
			return false
		}
		dropped(kind, name, why)
		return true
	}
	c.Ports = lists.Filter(c.Ports, func(p config.Port) bool { return !matches(config.KindPort, p.Object) })
	c.Networks = lists.Filter(c.Networks, func(n config.Network) bool { return !matches(config.KindNetwork, n.Object) })
	c.Devices = lists.Filter(c.Devices, func(d config.Device) bool { return !matches(config.KindDevice, d.Object) })
	for _, p := range c.Ports {
		if kind == config.KindPort && (p.VLAN != nil && p.VLAN.Parent == name || p.Bond != nil && slices.Contains(p.Bond.Members, name)) {
			c = drop(c, kind, p.Name, fmt.Sprintf("it rests on %s, which is not carried over", name), dropped)
		}
	}
	return c
}

// Port is a port that is being built. It is valid after each successful change.
type Port struct {
	config.Port
	// Metrics has the source's metrics of the port's IPv4 and IPv6 default routes, by the routes' destination.
	Metrics map[netip.Prefix]int
}

// NewPort returns a port for the interface with this name, or the reason why there can be none.
func NewPort(name string, define func(*config.Port)) (*Port, error) {
	p := &Port{Port: config.Port{Object: config.Object{ID: name, Name: name}, Interface: name}, Metrics: map[netip.Prefix]int{}}
	return p, p.Try(define)
}

// Try makes a change if the port stays valid, and else returns the reason. The change may append to the port's lists, but must
// replace its Bond or VLAN to change either.
func (p *Port) Try(change func(*config.Port)) error {
	next := p.Port
	change(&next)
	if found := problems(config.Config{Ports: []config.Port{next}}); len(found) > 0 {
		return errors.New(found[0].Cause)
	}
	p.Port = next
	return nil
}

// maxListLength bounds a port's addresses and resolvers, because each new item is checked against the earlier items.
const maxListLength = 256

// AddAddress adds a static address.
func (p *Port) AddAddress(address netip.Prefix) error {
	if len(p.Addresses) == maxListLength {
		return fmt.Errorf("only a port's first %d addresses are read", maxListLength)
	}
	return p.Try(func(p *config.Port) { p.Addresses = append(p.Addresses, address) })
}

// AddResolver adds a DNS server.
func (p *Port) AddResolver(server netip.Addr) error {
	if len(p.DNS) == maxListLength {
		return fmt.Errorf("only a port's first %d resolvers are read", maxListLength)
	}
	return p.Try(func(p *config.Port) { p.DNS = lists.AppendNew(p.DNS, server) })
}

// Ignore makes a port ignore parts of its leases.
func Ignore(p *config.Port, parts ...config.LeasePart) {
	p.DHCPOptions.Ignore = lists.AppendNew(p.DHCPOptions.Ignore, parts...)
}

// AddRoute adds a static route, or the gateway for a default route. Add routes in the order of their metrics, since a port takes only
// the first route to each destination.
func (p *Port) AddRoute(to netip.Prefix, via netip.Addr, metric int) error {
	if to.Bits() > 0 {
		return p.Try(func(p *config.Port) { p.Routes = append(p.Routes, config.PortRoute{To: to, Via: via}) })
	}
	if _, taken := p.Metrics[to]; taken {
		return errors.New("a port has one default route of each IP version")
	} else if !via.IsValid() || via.Is4() != to.Addr().Is4() {
		return errors.New("a default route needs a gateway of its own IP version")
	}
	err := p.Try(func(p *config.Port) {
		if via.Is6() {
			p.Gateway6 = via
		} else if p.Gateway = via; p.DHCP {
			Ignore(p, config.LeaseGateway)
		}
	})
	if err == nil {
		p.Metrics[to] = metric
	}
	return err
}
