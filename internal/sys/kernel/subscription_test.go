package kernel_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// repeat makes a line of a format with two bytes for each number below count.
func repeat(count int, format string) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, format+"\n", i>>8, i&0xff)
	}
	return lines.String()
}

var subscriptions = map[string]kernel.Subscription{"zedrouter": kernel.ZedrouterSubscription, "nim": kernel.NimSubscription}

func TestOthersRoutesRulesAndNeighboursAreNeitherHeldNorReadAgain(t *testing.T) {
	for name, subscription := range subscriptions {
		t.Run(name, func(t *testing.T) {
			withPorts(t, subscription, func(h *kernel.Host, _ kernel.Links) error {
				// IPv6 would go on making events of its own.
				for _, key := range []string{"default", "all"} {
					if err := kernel.WriteSysctl(kernel.SysctlPath("ipv6", key, "disable_ipv6"), "1"); err != nil {
						return err
					}
				}
				versions := func() [3]uint64 {
					return [3]uint64{h.Version(kernel.RouteSubject), h.Version(kernel.RuleSubject), h.Version(kernel.NeighbourSubject)}
				}
				few, err := h.Routes()
				before := versions()
				err = errors.Join(err, ip(repeat(1000, "route add 172.16.%d.%d via 10.0.1.1")+repeat(1000, "route replace 172.17.%d.%d via 10.0.1.1 table 7")+
					repeat(100, "rule add to 172.17.%d.%d table 7")+repeat(100, "neighbour add 172.18.%d.%d dev a lladdr 02:00:00:00:00:01")))
				if after := versions(); after != before {
					err = errors.Join(err, fmt.Errorf("the versions have gone from %v to %v", before, after))
				}
				h.Reread(kernel.RouteSubject)
				routes, listErr := h.Routes()
				if len(routes) != len(few) {
					err = errors.Join(err, fmt.Errorf("%d routes are held, and %d were before", len(routes), len(few)))
				}
				return errors.Join(err, listErr)
			})
		})
	}
}

func TestOthersAddressesAreBoundedAndHideNoneOfOurs(t *testing.T) {
	ours := netip.MustParsePrefix("10.0.9.2/24")
	for name, want := range map[string]int{"zedrouter": 0, "nim": 257} {
		withPorts(t, subscriptions[name], func(h *kernel.Host, _ kernel.Links) error {
			h.OwnsAddress = func(a kernel.Address) bool { return a.Prefix == ours }
			err := ip(repeat(400, "address add 172.16.%d.%d/32 dev a") + "address add 10.0.9.2/24 dev a")
			addresses, listErr := h.Addresses()
			addresses = slices.DeleteFunc(slices.Clone(addresses), func(a kernel.Address) bool { return a.Link != "a" || a.Prefix.Addr().Is6() })
			if len(addresses) != want || want > 0 && addresses[want-1].Prefix != ours {
				err = errors.Join(err, fmt.Errorf("%s holds %d addresses, want %d with its own last", name, len(addresses), want))
			}
			if !h.IsLocal(netip.MustParseAddr("172.16.1.99")) || h.IsLocal(netip.MustParseAddr("10.0.9.3")) || h.IsLocal(netip.MustParseAddr("203.0.113.1")) {
				err = errors.Join(err, errors.New("IsLocal is wrong"))
			}
			return errors.Join(err, listErr)
		})
	}
}

func TestOnlyARouteThatAnotherProgramHasEditedHasDrifted(t *testing.T) {
	route := kernel.Route{Protocol: reserved.RouterProtocol, Table: 9, To: kernel.AnyIPv4, Link: "a", Via: netip.MustParseAddr("10.0.1.1")}
	for command, drifts := range map[string]bool{
		"route delete default table 9":                                                true,
		"route replace default via 10.0.2.1 table 9":                                  true,
		"address flush dev a\naddress add 10.0.1.2/24 dev a":                          false,
		"link set dev a down\nlink set dev a up":                                      false,
		"link set dev a down\nlink set dev a up\nroute add 10.7.0.0/16 dev a table 9": false,
	} {
		withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, _ kernel.Links) error {
			r, intent := reconcile.New(reconcile.Options{}), &reconcile.Intent{}
			reconcile.Register(r, kernel.RouteKind, kernel.NewRouteDriver(h, func(*kernel.Route) bool { return true })).Want(intent, route)
			if report := r.Settle(t.Context(), intent); !report.Settled() {
				return fmt.Errorf("at first: %v", report.Failed())
			}
			err := ip(command)
			report := r.Reconcile(t.Context(), intent)
			r.Wait()
			if noticed := report.Changes+report.Running > 0 || !report.Settled(); !noticed || len(report.Drifted) > 0 != drifts {
				return fmt.Errorf("after %q: noticed is %v, and drifted are %v", command, noticed, report.Drifted)
			}
			return err
		})
	}
}

func TestAnotherProgramsRuleIsNoticedOnlyAmongThePrioritiesOfTheTree(t *testing.T) {
	withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, _ kernel.Links) (err error) {
		for priority, taken := range map[int]bool{0: false, 1041: false, 1042: true, 1100: true, 1199: true, 1200: false, 1<<16 + 1100: false} {
			before := h.Version(kernel.RuleSubject)
			err = errors.Join(err, ip(fmt.Sprintf("rule add priority %d fwmark 7 table 7", priority)))
			if h.TreePrioritiesTaken() != taken || (h.Version(kernel.RuleSubject) != before) != taken {
				err = errors.Join(err, fmt.Errorf("priority %d: taken is %v, after %d events", priority, h.TreePrioritiesTaken(), h.Version(kernel.RuleSubject)-before))
			}
			if err = errors.Join(err, ip("rule delete fwmark 7")); h.TreePrioritiesTaken() {
				err = errors.Join(err, fmt.Errorf("priority %d stays taken", priority))
			}
		}
		return err
	})
}

func TestRulesAreFoundByTheirProtocol(t *testing.T) {
	withPorts(t, kernel.ZedrouterSubscription, func(h *kernel.Host, _ kernel.Links) error {
		before := h.Version(kernel.RuleSubject)
		err := ip(repeat(50, "rule add to 172.17.%d.%d table 7") + repeat(5, "rule add to 172.18.%d.%d table 7 protocol "+fmt.Sprint(reserved.RouterProtocol)))
		all, allErr := h.FindRules(reserved.RouterProtocol, func(kernel.Rule) bool { return true }, 0)
		some, someErr := h.FindRules(unix.RTPROT_UNSPEC, func(kernel.Rule) bool { return true }, 3)
		if len(all) != 5 || len(some) != 3 || h.Version(kernel.RuleSubject) != before+5 {
			err = errors.Join(err, fmt.Errorf("found %d of ours and %d others, after %d events", len(all), len(some), h.Version(kernel.RuleSubject)-before))
		}
		return errors.Join(err, allErr, someErr)
	})
}
