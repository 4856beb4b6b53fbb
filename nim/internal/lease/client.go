package lease

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	// longestPause bounds the wait between two attempts at a lease.
	longestPause = 64 * time.Second
	// declinePause is the least wait after the second decline in a row, and later ones (RFC 2131, section 3.1).
	declinePause = 10 * time.Second
	// reportSilenceAt is the number of the transmission at which a client reports that no server answers, after about 7 s.
	reportSilenceAt = 3
	// gatewayTimeout is how long the gateway may be silent before a lease becomes unconfirmed, although the carrier has not
	// changed.
	gatewayTimeout = 3 * time.Second
)

var errRefused = errors.New("the server refused the address")

// Options are what a port's config says to its clients.
type Options struct {
	Hostname, VendorClass string
	// NoAddress is for a port that does not set the leased address.
	NoAddress bool
}

// State is what a client knows. A new client starts from the state of the client that it replaces.
type State[L Grant[L]] struct {
	// Lease is the last lease. If it has expired, its address is asked for again.
	Lease L
	// Err is why the last attempt at a lease failed.
	Err error
	// Unconfirmed says that the link may lead to another LAN than the one that granted the lease. The caller sets it when the
	// carrier changes. An answer from a server or from the test node clears it.
	Unconfirmed bool
	// testNode is the host by whose address and MAC the lease's LAN is recognised, usually the gateway. The term is that of
	// RFC 4436; see also RFC 6059.
	testNode host
}

// Stored returns the lease as it is to be stored, with the test node's MAC, by which its LAN is recognised after a restart.
func (s State[L]) Stored() L { return s.Lease.withTestNode(s.testNode) }

// Restore is the inverse of [State.Stored].
func Restore[L Grant[L]](stored L) State[L] {
	return State[L]{Lease: stored.withTestNode(host{}), testNode: stored.testNode()}
}

// protocol is the part of a client that differs between DHCPv4 and DHCPv6.
type protocol[L Grant[L]] interface {
	// acquire gets a lease from any server. The first time, it asks whether the remembered lease is still valid.
	acquire(ctx context.Context, first bool) (L, error)
	// extend renews a lease, and then rebinds it until it expires.
	extend(ctx context.Context, current L) (L, error)
	decline(ctx context.Context, granted L)
	// mayProxy reports whether a MAC that answers for a granted address is its server's or its gateway's.
	mayProxy(ctx context.Context, granted L, mac config.MAC) bool
	// testNodeOf returns the address of a lease's test node, if it has one, and the address to ask it from.
	testNodeOf(L) (testNode, source netip.Addr, isGateway bool)
}

// Client keeps a lease for one link.
type Client[L Grant[L]] struct {
	// Stop ends the client. It releases nothing, so that a successor can go on with the lease.
	Stop context.CancelFunc

	Link
	options  Options
	protocol protocol[L]
	wake     func()
	failed   failedServers
	proxy    proxyARP[L]
	// inherited is the state that the client started with.
	inherited State[L]

	mutex sync.Mutex
	state State[L]
}

// Start runs a DHCPv4 client until ctx ends or it is stopped, and calls wake when its state changes.
func Start(ctx context.Context, link Link, options Options, state State[Lease], wake func()) *Client[Lease] {
	return start(ctx, link, options, state, wake, newClient4)
}

// Start6 is [Start] for DHCPv6.
func Start6(ctx context.Context, link Link, options Options, state State[Lease6], wake func()) *Client[Lease6] {
	return start(ctx, link, options, state, wake, newClient6)
}

func start[L Grant[L]](ctx context.Context, link Link, options Options, state State[L], wake func(), newProtocol func(*Client[L]) protocol[L]) *Client[L] {
	state.Err = nil
	c := &Client[L]{Link: link, options: options, inherited: state, state: state, wake: wake}
	c.protocol = newProtocol(c)
	ctx, c.Stop = context.WithCancel(ctx)
	go c.run(ctx)
	return c
}

// State returns what the client knows now.
func (c *Client[L]) State() State[L] {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.state
}

// update changes the state, unless ctx has ended.
func (c *Client[L]) update(ctx context.Context, change func(*State[L])) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if ctx.Err() == nil {
		change(&c.state)
		c.wake()
	}
}

func (c *Client[L]) fail(ctx context.Context, err error) {
	c.update(ctx, func(s *State[L]) { s.Err = err })
}

// drop gives up the lease, and returns the reason.
func (c *Client[L]) drop(ctx context.Context, reason error) error {
	c.update(ctx, func(s *State[L]) { *s = State[L]{Err: reason} })
	return reason
}

func (c *Client[L]) run(ctx context.Context) {
	confirming, stopConfirming := context.WithCancel(ctx)
	defer stopConfirming()
	go c.confirmByTestNode(confirming, c.inherited)
	for first, failures, declines := true, 0, 0; ; first, failures = false, failures+1 {
		granted, err := c.acquire(ctx, first)
		for err == nil {
			if err = c.check(ctx, granted); err != nil {
				break
			}
			stopConfirming()
			c.proxy = proxyARP[L]{suspected: c.proxy.suspected}
			c.bind(ctx, granted)
			if failures, declines, c.failed = 0, 0, (failedServers{}); !sleep(ctx, time.Until(granted.Times().renewAt())) {
				return
			}
			granted, err = c.protocol.extend(ctx, granted)
		}
		c.fail(ctx, err)
		if _, declined := errors.AsType[*ConflictError](err); declined {
			declines++
		}
		if !sleep(ctx, pause(failures, declines)) {
			return
		}
	}
}

// pause returns the wait after a failed attempt, given how many failed before it and how many
// addresses were declined since the last lease.
func pause(failures, declines int) time.Duration {
	backoff := quickBackoff(failures - 1)
	switch {
	case declines > 1:
		return max(backoff, declinePause)
	case failures+declines == 0:
		return 0
	}
	return backoff
}

// check probes a granted address, and declines it if another host has it. An address that the port
// holds already is probed only if the port may be on another LAN now.
func (c *Client[L]) check(ctx context.Context, granted L) error {
	state, address := c.State(), granted.Prefix().Addr()
	current := state.Lease.Valid() && state.Lease.Prefix().Addr() == address
	if c.options.NoAddress || current && (!state.Unconfirmed || state.testNode.mac != config.MAC{} && c.askTestNode(ctx, state) != config.MAC{}) {
		return nil
	}
	err := c.probeGranted(ctx, granted)
	if _, conflict := errors.AsType[*ConflictError](err); conflict {
		if c.protocol.decline(ctx, granted); state.Lease.Prefix().Addr() == address {
			return c.drop(ctx, err)
		}
	}
	return err
}

// bind publishes a lease together with its test node's MAC, so that one write stores both.
func (c *Client[L]) bind(ctx context.Context, granted L) {
	state := State[L]{Lease: granted}
	state.testNode.address, _, _ = c.protocol.testNodeOf(granted)
	state.testNode.mac = c.askTestNode(ctx, state)
	c.update(ctx, func(s *State[L]) {
		if s.testNode.address == state.testNode.address {
			state.testNode.mac = cmp.Or(state.testNode.mac, s.testNode.mac)
		}
		*s = state
	})
}

// askTestNode returns the MAC with which the test node answers, or zero.
func (c *Client[L]) askTestNode(ctx context.Context, state State[L]) config.MAC {
	address, source, _ := c.protocol.testNodeOf(state.Lease)
	target := host{cmp.Or(state.testNode.address, address), state.testNode.mac}
	if !target.address.IsValid() {
		return config.MAC{}
	}
	mac, _ := c.resolve(ctx, source, target) // A link that fails gives no answer.
	return mac
}

// confirmByTestNode asks the test node until it answers, which confirms the lease even if its server is down.
func (c *Client[L]) confirmByTestNode(ctx context.Context, state State[L]) {
	const everySecond = 40 // Covers spanning tree, as in searchBackoff.
	address, _, isGateway := c.protocol.testNodeOf(state.Lease)
	for n, began := 0, time.Now(); state.Lease.Valid(); n++ {
		if mac := c.askTestNode(ctx, state); mac != (config.MAC{}) {
			c.update(ctx, func(s *State[L]) {
				s.Unconfirmed, s.testNode = false, host{cmp.Or(state.testNode.address, address), mac}
			})
			return
		}
		if isGateway && !state.Unconfirmed && time.Since(began) >= gatewayTimeout {
			state.Unconfirmed = true
			c.update(ctx, func(s *State[L]) { s.Unconfirmed = true })
		}
		if !sleep(ctx, quickBackoff(n-everySecond)) {
			return
		}
	}
}

const (
	// offerWindow is how long a client waits for a better offer. Servers check an address before they
	// offer it, which takes dnsmasq 3 s.
	offerWindow = 4 * time.Second
	maxFailed   = 8
)

// failedServers has the servers whose offers have failed since the client last got a lease. After an offer from such a server
// the client waits for other offers, so that a quick server that always refuses does not hide a slower one.
type failedServers struct {
	// list ends with the server that failed last.
	list []string
	// conflicted is true once an address has been declined.
	conflicted bool
}

func (f *failedServers) add(server string) {
	f.list = slices.DeleteFunc(f.list, func(other string) bool { return other == server })
	f.list = append(f.list[max(len(f.list)+1-maxFailed, 0):], server)
}

// declined records a declined address. The first decline does not count against the server, as the fault is more
// likely with that one address.
func (f *failedServers) declined(server string) {
	if f.conflicted {
		f.add(server)
	}
	f.conflicted = true
}

// rankOffer orders offers; lower is better, and nothing is better than 0. An offer ranks worse the more recently its server
// has failed, and then if it would replace an address that works.
func (c *Client[L]) rankOffer(server string, offer L) int {
	rank := 2 * (slices.Index(c.failed.list, server) + 1)
	if s := c.State(); s.Lease.Valid() && !s.Unconfirmed && s.Lease.Prefix().Addr() != offer.Prefix().Addr() {
		rank++
	}
	return rank
}
