package kernel_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// twoPorts gives a namespace the links a and b, each with a subnet of both IP versions.
const twoPorts = `link add name a type veth peer name far-a
link add name b type veth peer name far-b
link set lo up
link set dev a up
link set dev b up
link set far-a up
link set far-b up
address add 10.0.1.2/24 dev a
address add 10.0.2.2/24 dev b
address add fd00:1::2/64 dev a nodad
address add fd00:2::2/64 dev b nodad
`

// ip runs commands of iproute2, one on each line, in the calling thread's namespace.
func ip(commands string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(commands + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}

// withPorts runs work in a new namespace that has [twoPorts].
func withPorts(t *testing.T, subscription kernel.Subscription, work func(h *kernel.Host, links kernel.Links) error) {
	t.Helper()
	onHost(t, subscription, func(h *kernel.Host, _ *atomic.Int64) error {
		if err := ip(twoPorts); err != nil {
			return err
		}
		links, err := h.Links()
		for index := range links.ByIndex {
			_, _ = h.Link(index) // The kernel then acts on the carrier at once.
		}
		if err != nil {
			return err
		}
		return work(h, links)
	})
}

func describeRoutes(routes []kernel.Route) string {
	var lines []string
	for _, r := range routes {
		words := []string{r.Link}
		for _, word := range []struct {
			set  bool
			text string
		}{
			{r.Via.IsValid(), "via " + r.Via.String()}, {r.Source.IsValid(), "from " + r.Source.String()},
			{r.Link == "", fmt.Sprint("type ", r.Type)}, {r.Dead, "dead"}, {r.LinkDown, "linkdown"},
		} {
			if word.set {
				words = append(words, word.text)
			}
		}
		lines = append(lines, strings.TrimSpace(strings.Join(words, " ")))
	}
	return strings.Join(lines, "; ")
}

func expectDefaults(h *kernel.Host, links kernel.Links, want string) error {
	routes, err := h.FindRoutes(links, kernel.RouteFilter{To: func(to netip.Prefix) bool { return to.Bits() == 0 }})
	if got := describeRoutes(routes); err == nil && got != want {
		return fmt.Errorf("the default routes are %q, not %q", got, want)
	}
	return err
}

func TestEachNextHopIsARoute(t *testing.T) {
	const group = "nexthop add id 1 via 10.0.1.1 dev a\nnexthop add id 2 via fd00:2::1 dev b\nnexthop add id 3 group 1/2\nroute add default nhid 3"
	const both = "route add default nexthop via 10.0.1.1 dev a nexthop via 10.0.2.1 dev b"
	for name, c := range map[string]struct{ commands, compatible, want string }{
		"multipath":        {both, "1", "a via 10.0.1.1; b via 10.0.2.1"},
		"IPv6 multipath":   {"route add ::/0 nexthop via fd00:1::1 dev a nexthop via fe80::1 dev b", "1", "a via fd00:1::1; b via fe80::1"},
		"dead hop":         {both + "\nlink set dev b down", "1", "a via 10.0.1.1; b via 10.0.2.1 dead linkdown"},
		"no carrier":       {"route add default via 10.0.1.1\nlink set far-a down\nlink show dev a", "1", "a via 10.0.1.1 linkdown"},
		"IPv4 via IPv6":    {"route add 0.0.0.0/0 via inet6 fe80::1 dev a", "1", "a via fe80::1"},
		"group":            {group, "1", "a via 10.0.1.1; b via fd00:2::1"},
		"group by ID only": {group, "0", "a via 10.0.1.1; b via fd00:2::1"},
		"blackhole object": {"nexthop add id 1 blackhole\nroute add default nhid 1", "0", "type 6"},
		"no way":           {"route add blackhole ::/0 metric 1\nroute add prohibit ::/0 metric 2\nroute add unreachable ::/0 metric 3", "1", "type 6; type 8; type 0"},
		"source":           {"route add default dev a src 10.0.1.2", "1", "a from 10.0.1.2"},
	} {
		t.Run(name, func(t *testing.T) {
			withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, links kernel.Links) error {
				return errors.Join(kernel.WriteSysctl("/proc/sys/net/ipv4/nexthop_compat_mode", c.compatible), ip(c.commands), expectDefaults(h, links, c.want))
			})
		})
	}
}

func ourDefault(to netip.Prefix, link, via, source string) kernel.Route {
	r := kernel.Route{Protocol: reserved.PortProtocol, Table: unix.RT_TABLE_MAIN, To: to, Metric: 5, Link: link}
	r.Via, _ = netip.ParseAddr(via)
	r.Source, _ = netip.ParseAddr(source)
	return r
}

func TestRoutesReadBackAsSet(t *testing.T) {
	blackhole := ourDefault(kernel.AnyIPv6, "", "", "")
	blackhole.Type = unix.RTN_BLACKHOLE
	withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, links kernel.Links) error {
		ours := kernel.RouteFilter{Protocol: reserved.PortProtocol}
		for _, want := range []kernel.Route{
			ourDefault(kernel.AnyIPv4, "a", "10.0.1.1", "10.0.1.2"), ourDefault(kernel.AnyIPv4, "a", "192.0.2.1", ""),
			ourDefault(kernel.AnyIPv4, "a", "fe80::1", ""), ourDefault(kernel.AnyIPv4, "a", "", ""), ourDefault(kernel.AnyIPv4, "", "", ""),
			ourDefault(kernel.AnyIPv6, "a", "fd00:1::1", "fd00:1::2"), ourDefault(kernel.AnyIPv6, "a", "2001:db8::1", ""),
			ourDefault(kernel.AnyIPv6, "", "", ""), blackhole,
		} {
			err := h.ChangeRoute(links, reconcile.Change[kernel.Route]{Want: &want})
			have, _ := h.FindRoutes(links, ours)
			if err != nil || len(have) != 1 || !have[0].SameAs(want) {
				return errors.Join(err, fmt.Errorf("%+v reads back as %+v", want, have))
			}
			if err := errors.Join(h.ChangeRoute(links, reconcile.Change[kernel.Route]{Have: &have[0]}), expectDefaults(h, links, "")); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestDeletingARouteLeavesItsLikes(t *testing.T) {
	for name, c := range map[string]struct {
		ours          kernel.Route
		another, left string
	}{
		"IPv4":               {ourDefault(kernel.AnyIPv4, "a", "10.0.1.1", ""), "route prepend default via 10.0.2.1 metric 5", "b via 10.0.2.1"},
		"IPv4, one protocol": {ourDefault(kernel.AnyIPv4, "a", "10.0.1.1", ""), "route prepend default via 10.0.2.1 metric 5 proto 105", "b via 10.0.2.1"},
		"IPv6 multipath":     {ourDefault(kernel.AnyIPv6, "a", "fd00:1::1", ""), "route append ::/0 via fd00:1::9 metric 5", "a via fd00:1::9"},
	} {
		t.Run(name, func(t *testing.T) {
			withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, links kernel.Links) error {
				return errors.Join(h.ChangeRoute(links, reconcile.Change[kernel.Route]{Want: &c.ours}), ip(c.another),
					h.ChangeRoute(links, reconcile.Change[kernel.Route]{Have: &c.ours}), expectDefaults(h, links, c.left))
			})
		})
	}
}

func TestLeasedIPv6AddressIsNotAdvertised(t *testing.T) {
	withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, links kernel.Links) error {
		lease := kernel.Address{Link: "a", Prefix: netip.MustParsePrefix("fd00:3::7/128"), Expires: time.Now().Add(time.Hour), NoPrefixRoute: true}
		// Without a carrier, all three stay tentative. The second has the flags that SLAAC gives.
		err := errors.Join(ip("link set far-a down\nlink show dev a"), h.PutAddress(links, lease),
			ip("address add fd00:4::7/64 dev a valid_lft 600 preferred_lft 600\naddress add fd00:5::7/128 dev a valid_lft 600 preferred_lft 600"))
		have, listErr := h.FindAddresses(links, links.ByName["a"].Index, func(a kernel.Address) bool { return !a.Expires.IsZero() }, 0)
		if err = errors.Join(err, listErr); err != nil || len(have) != 3 {
			return errors.Join(err, fmt.Errorf("the addresses that expire are %v", have))
		}
		slices.SortFunc(have, func(a, b kernel.Address) int { return a.Prefix.Compare(b.Prefix) })
		if have[0].FromSLAAC || !have[1].FromSLAAC || have[2].FromSLAAC {
			return fmt.Errorf("only the second of %+v is from SLAAC", have)
		}
		if new(kernel.AddressDriver).Compare(have[0], lease) != reconcile.Same {
			return fmt.Errorf("%+v reads back as %+v", lease, have[0])
		}
		return nil
	})
}
