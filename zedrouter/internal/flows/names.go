package flows

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/internal/limit/quota"
	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/store/flowlog"
)

const (
	maxNamedAddresses, namedAddressesPerApp = 4096, 1024
	namesPerAddress, addressesPerAnswer     = 4, 32
	// Each app may add this many answers a second to the log, after a burst.
	answersPerSecond, answerBurst = 20, 500
	// repeatInterval is how long an answer that says nothing new is not logged again.
	repeatInterval = time.Minute
	// clockSlack covers the coarse clock by which the kernel dates a connection.
	clockSlack = 10 * time.Millisecond
)

// names remembers under which names apps have looked addresses up. The resolver's goroutines write to it.
type names struct {
	mutex     sync.Mutex
	byAddress quota.Table[appAddress, *lookups]
	rate      quota.Rate[string]
	// answers and lost are what the log has not taken yet.
	answers []flowlog.Answer
	lost    map[flowlog.Endpoint]uint64
}

type appAddress struct {
	app     string
	address netip.Addr
}

// lookups has the last few names of an address, oldest first. Many names may share an address, as at a CDN.
type lookups struct {
	names  []lookup
	logged time.Time
}

type lookup struct {
	name  string
	since time.Time
}

func newNames() names {
	return names{
		byAddress: quota.Table[appAddress, *lookups]{Total: maxNamedAddresses, PerOwner: namedAddressesPerApp},
		rate:      quota.Rate[string]{PerSecond: answersPerSecond, Burst: answerBurst},
	}
}

// Answered notes a reply of the resolver to an app. Any goroutine may call it.
func (c *Collector) Answered(i *site.Interface, name string, addresses []netip.Addr) {
	c.names.answered(i, name, addresses[:min(len(addresses), addressesPerAnswer)], time.Now())
}

func (n *names) answered(i *site.Interface, name string, addresses []netip.Addr, now time.Time) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	switch {
	case !n.remember(i.App.ID, name, addresses, now):
	case len(n.answers) < maxAnswers && n.rate.Allow(i.App.ID, now):
		n.answers = append(n.answers, flowlog.Answer{Endpoint: endpointOf(i), Time: now, Name: name, Addresses: slices.Clone(addresses)})
	case n.lost == nil:
		n.lost = map[flowlog.Endpoint]uint64{endpointOf(i): 1}
	default:
		n.lost[endpointOf(i)]++
	}
}

// remember notes an answer, and reports whether it is worth logging. The caller holds the mutex.
func (n *names) remember(app, name string, addresses []netip.Addr, now time.Time) (isNews bool) {
	for _, address := range addresses {
		known, found := n.byAddress.Get(appAddress{app, address})
		if !found {
			known = &lookups{}
			n.byAddress.Put(app, appAddress{app, address}, known, 1)
		}
		if !found || known.names[len(known.names)-1].name != name {
			known.names = append(slices.Delete(known.names, 0, max(0, len(known.names)+1-namesPerAddress)), lookup{name, now})
		} else if now.Sub(known.logged) < repeatInterval {
			continue
		}
		known.logged, isNews = now, true
	}
	return isNews
}

// restore remembers an answer that an earlier process has logged.
func (n *names) restore(a flowlog.Answer) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.remember(a.AppID, a.Name, a.Addresses, a.Time)
}

// nameOf returns the name by which an app had last looked up an address when a connection began, or "".
func (n *names) nameOf(app string, address netip.Addr, start time.Time) (name string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if known, found := n.byAddress.Get(appAddress{app, address}); found {
		for _, l := range known.names {
			if l.since.Before(start.Add(clockSlack)) {
				name = l.name
			}
		}
	}
	return name
}

// take returns the answers and the losses since the last call.
func (n *names) take() (answers []flowlog.Answer, lost map[flowlog.Endpoint]uint64) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	answers, lost, n.answers, n.lost = n.answers, n.lost, nil, nil
	return answers, lost
}
