package lease

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// proxyTimeout is how long a client looks for another lease after it has declined one that only
// the server or the gateway answered for.
const proxyTimeout = 10 * time.Second

// proxyARP is what a client knows of a server or gateway that answers ARP for the addresses which it
// is granted. Some modems and bridges do so for every address, and then declining never helps.
type proxyARP[L Grant[L]] struct {
	// suspected is true from the first such answer until a granted address gets none.
	suspected bool
	// declined is taken after all at the deadline, as its server may have no other address.
	declined L
	deadline time.Time
}

// acquire is the protocol's, but falls back on a lease that was declined for what may be proxy ARP.
func (c *Client[L]) acquire(ctx context.Context, first bool) (L, error) {
	if !c.proxy.declined.Valid() {
		return c.protocol.acquire(ctx, first)
	}
	if c.proxy.deadline.IsZero() {
		c.proxy.deadline = time.Now().Add(proxyTimeout)
	}
	limited, cancel := context.WithDeadline(ctx, c.proxy.deadline)
	defer cancel()
	granted, err := c.protocol.acquire(limited, first)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		granted, err = c.proxy.declined, nil
		c.proxy = proxyARP[L]{suspected: true}
	}
	return granted, err
}

// probeGranted is [lan.probe] with an allowance for proxy ARP: if the server or the gateway answers for two granted addresses
// in a row, the second answer is not a conflict.
func (c *Client[L]) probeGranted(ctx context.Context, granted L) error {
	const serverAndGateway = 2
	c.proxy.deadline = time.Time{} // A server still grants addresses, so the wait starts anew.
	for on, excused := c.lan, 0; ; excused++ {
		err := on.probe(ctx, granted.Prefix().Addr())
		conflict, found := errors.AsType[*ConflictError](err)
		switch {
		case err == nil:
			c.proxy.suspected = excused > 0
			return nil
		case !found, excused == serverAndGateway, !c.protocol.mayProxy(ctx, granted, conflict.MAC):
			return err
		case !c.proxy.suspected:
			c.proxy = proxyARP[L]{suspected: true, declined: granted}
			return err
		}
		// The quicker answer may have hidden that of a host which does have the address.
		on.Siblings = append(slices.Clip(on.Siblings), conflict.MAC)
	}
}

func (c *client4) mayProxy(ctx context.Context, granted Lease, mac config.MAC) bool {
	if granted.Server == granted.Address.Addr() {
		return false
	}
	if mac == c.serverMAC || !granted.Gateway.IsValid() {
		return mac == c.serverMAC
	}
	found, _ := c.resolve(ctx, netip.Addr{}, host{granted.Gateway, mac}) // A link that fails gives no answer.
	return found == mac
}

// mayProxy is false in DHCPv6, where the kernel would refuse the address as a duplicate anyway.
func (*client6) mayProxy(context.Context, Lease6, config.MAC) bool { return false }
