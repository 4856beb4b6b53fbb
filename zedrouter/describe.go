package zedrouter

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/service"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/datapath"
)

var inactive = status.Condition{State: status.Inactive}

// containerEndDown is the code of an interface that is ready as far as holdfast's part goes.
const containerEndDown status.Code = "container-end-down"

// waitingFor returns the condition of an object that waits for another.
func waitingFor(code status.Code, subject string, cause status.Condition) status.Condition {
	c := service.Pending(code, "%s is %s: %s", subject, cause.State.Phrase(), cause.Reason)
	c.Chain = append([]string{"it waits for " + subject}, cause.Chain...)
	if len(cause.Chain) == 0 {
		c.Chain = append(c.Chain, cause.Reason)
	}
	return c
}

func describeApp(app *site.App, problems []config.Problem, result datapath.Result, seen datapath.SeenAddresses) status.App {
	s := status.App{Object: status.Object{ID: app.ID, Name: app.Name}, Interfaces: make([]status.Interface, len(app.Members))}
	s.Condition = service.ConditionOf(result.Report, app.Namespace)
	if app.Attach == config.AttachTap || app.HandedOver() {
		s.Condition = service.Online
	}
	if why, absent := result.UnusableNamespaces[app.ID]; absent {
		s.Condition = service.Pending("namespace-absent", "%s", why)
	}
	for index, member := range app.Members {
		if s.Interfaces[index] = describeInterface(member, s.Condition, result); member.Exists() && member.Net.Bridged() {
			addSeen(&s.Interfaces[index], seen[datapath.Station{Link: member.Allocation.Link(), MAC: member.Allocation.MAC}])
		}
	}
	for _, problem := range problems {
		if index, ofInterface := problem.Interface(); ofInterface {
			s.Interfaces[index].Condition = service.Invalid(problem, app.Members[index].Net != nil)
		}
	}
	for index, i := range s.Interfaces {
		if !i.Done() && (s.Done() || i.State == status.Error && s.State != status.Error) {
			s.Condition = i.Condition
			s.Reason = fmt.Sprintf("interface %s: %s", app.Members[index].NameInApp(), i.Reason)
		}
	}
	if c := app.Container; c != nil {
		s.Container = &status.Container{ID: c.ID, Interface: c.Interface, Network: c.Network, Pod: c.Pod, PodNamespace: c.PodNamespace}
	}
	if !app.Inactive {
		s.Netns = app.Namespace
	} else if s.Done() {
		s.Condition = inactive
	}
	return s
}

func describeInterface(i *site.Interface, namespace status.Condition, result datapath.Result) status.Interface {
	link := i.Allocation.Link()
	s := status.Interface{Name: i.Name, Condition: service.ConditionOf(result.Report, link), NetworkID: i.Network, Queues: i.Queues}
	if i.Net == nil {
		s.Condition = status.Condition{State: status.Error, Code: "invalid-config", Reason: i.Invalid}
		return s
	}
	s.Network, s.IP, s.IP6, s.MAC, s.VLAN = i.Net.Name, i.Allocation.IP, i.Allocation.IP6, i.Allocation.MAC, i.VLAN
	delegated, _ := i.Delegated()
	addMainAddresses(&s, lists.Map(delegated, netip.Prefix.Addr))
	if i.Exists() {
		s.HostInterface = link
	}
	switch network := bridgeCondition(i.Net, result); {
	case i.App.Inactive || i.Net.Inactive:
		if s.Done() {
			s.Condition = inactive
		}
	case !network.Done():
		s.Condition = waitingFor("network-not-online", fmt.Sprintf("network %q", i.Net.Name), network)
	case !s.Done():
	case !namespace.Done():
		s.Condition = namespace
	case i.App.HandedOver() && result.Links.ByName[link] != nil && !running(result, link):
		s.Condition = service.Pending(containerEndDown, "the container's end of link %s is down, and is for its runtime to bring up", link)
	case result.Deferred(result.Links.ByName[link]): // It stays online, or an app could cause a write to persist for each repair, and delay every apply.
	case i.App.Attach == config.AttachNetns && (!running(result, link) || i.Net.HasBridge() && !running(result, i.Net.Bridge)):
		s.Condition = service.Pending("link-not-forwarding", "link %s is coming up", link)
	}
	return s
}

// addSeen adds the addresses that an interface was seen to use.
func addSeen(s *status.Interface, seen []netip.Addr) {
	addMainAddresses(s, seen)
	s.Learnt = slices.SortedFunc(slices.Values(seen), netip.Addr.Compare)
}

// addMainAddresses makes the first address of each IP version the interface's main address, unless the interface has one.
func addMainAddresses(s *status.Interface, addresses []netip.Addr) {
	for _, address := range addresses {
		if address.Is4() {
			s.IP = cmp.Or(s.IP, address)
		} else {
			s.IP6 = cmp.Or(s.IP6, address)
		}
	}
}

func running(result datapath.Result, links ...string) bool {
	return !slices.ContainsFunc(links, func(name string) bool {
		link := result.Links.ByName[name]
		return link == nil || !link.Running
	})
}
