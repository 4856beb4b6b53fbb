package demo

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

var (
	anyLocal netip.AddrPort
	blocked  = netip.MustParseAddr("203.0.113.7")
	visitor  = netip.MustParseAddr("198.18.0.99")
)

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }

func (t *tour) apply(ctx context.Context) (shown string, err error) {
	if t.site, err = config.ReadValid("site.yaml", strings.NewReader(siteFile)); err != nil {
		return "", err
	}
	start := time.Now()
	if t.status, err = t.Apply(ctx, t.site); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d ports, %d networks and %d apps are online after %v",
		len(t.status.Ports), len(t.status.Networks), len(t.status.Apps), since(start)), t.startServers()
}

func (t *tour) outsideByName(ctx context.Context) (string, error) {
	address, err := t.resolve(ctx, "web", "example.org")
	if err != nil {
		return "", err
	}
	uplink := t.wanAddress()
	return fmt.Sprintf("web reaches example.org, which sees the node's DHCP address %s", uplink),
		expect(ctx, t.place("web"), anyLocal, http(address), lab.Answer{Server: "outside", Client: uplink})
}

func (t *tour) appByName(ctx context.Context) (string, error) {
	address, err := t.resolve(ctx, "updater", "web.site.example")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("updater reaches web.site.example at %s", address),
		expect(ctx, t.place("updater"), anyLocal, http(address), lab.Answer{Server: "web", Client: t.address("updater")})
}

func (t *tour) publishedPort(ctx context.Context) (string, error) {
	published := netip.AddrPortFrom(t.wanAddress(), 8080)
	return fmt.Sprintf("web answers the outside on %s, and sees the client's own address", published),
		expect(ctx, t.Outside, netip.AddrPortFrom(visitor, 0), published, lab.Answer{Server: "web", Client: visitor})
}

func (t *tour) dropRule(ctx context.Context) (string, error) {
	return fmt.Sprintf("a rule drops web's connection to %s, which the node itself reaches", blocked), errors.Join(
		expect(ctx, t.Node, anyLocal, http(blocked), lab.Answer{Server: "outside", Client: t.wanAddress()}),
		expectDropped(ctx, t.place("web"), http(blocked)))
}

func (t *tour) hostRule(ctx context.Context) (string, error) {
	allowed, allowedErr := t.resolve(ctx, "updater", "downloads.example.com")
	other, otherErr := t.resolve(ctx, "updater", "example.org")
	if err := errors.Join(allowedErr, otherErr); err != nil {
		return "", err
	}
	return "updater may reach example.com: downloads.example.com answers, and example.org is dropped", errors.Join(
		expect(ctx, t.place("updater"), anyLocal, http(allowed), lab.Answer{Server: "outside", Client: t.wanAddress()}),
		expectDropped(ctx, t.place("updater"), http(other)))
}

func (t *tour) isolation(ctx context.Context) (string, error) {
	return "web cannot reach sensor on the other network, although the rules of both would allow it",
		expectDropped(ctx, t.place("web"), http(t.address("sensor")))
}

// underPing runs a disturbance while web pings the outside, and waits for the node to get over it.
func (t *tour) underPing(ctx context.Context, disturb func() error) (lab.Loss, error) {
	ping, err := t.place("web").Ping(visitor)
	if err != nil {
		return lab.Loss{}, err
	}
	if err = ping.Flowing(ctx); err == nil {
		err = disturb()
	}
	if err == nil {
		t.status, err = t.Converge(ctx)
	}
	if err == nil {
		err = ping.Flowing(ctx)
	}
	return ping.Stop(), err
}

func describe(loss lab.Loss) string {
	return fmt.Sprintf("%d of %d pings lost, at one a millisecond", loss.Lost, loss.Sent)
}

func (t *tour) killEverything(ctx context.Context) (string, error) {
	loss, err := t.underPing(ctx, func() error {
		t.Stop(syscall.SIGKILL)
		return t.Start()
	})
	if err == nil && loss.Lost > 0 {
		err = errors.New(describe(loss))
	}
	return "every service is killed and started again: " + describe(loss), err
}

func (t *tour) replaceNetworks(ctx context.Context) (string, error) {
	swapped := strings.NewReplacer("office", "office-2", "machines", "machines-2", "10.10.1.", "10.10.2.", "10.10.2.", "10.10.1.").Replace(siteFile)
	next, err := config.ReadValid("site.yaml", strings.NewReader(swapped))
	if err != nil {
		return "", err
	}
	loss, err := t.underPing(ctx, func() error {
		_, err := t.Apply(ctx, next)
		return err
	})
	if err == nil {
		_, err = t.publishedPort(ctx)
	}
	return "one push replaces both networks and swaps their subnets: " + describe(loss), err
}

func (t *tour) repairs() uint64 {
	services := t.Status().Services
	return services[slices.IndexFunc(services, func(s status.Service) bool { return s.Name == store.Zedrouter })].Repairs
}

func (t *tour) flushFirewall(ctx context.Context) (string, error) {
	before := t.repairs()
	loss, err := t.underPing(ctx, func() error {
		return errors.Join(t.Node.FlushFirewall(ctx), lab.Eventually(ctx, func() error {
			if t.repairs() == before {
				return errors.New("no repair is counted")
			}
			return nil
		}))
	})
	if err == nil {
		_, err = t.dropRule(ctx)
	}
	return "the firewall is flushed, repaired, and drops again: " + describe(loss), err
}

func (t *tour) reboot(ctx context.Context) (shown string, err error) {
	before := t.status.Apps
	t.stopServers()
	start := time.Now()
	if err := errors.Join(t.Reboot(), t.Start()); err != nil {
		return "", err
	}
	if t.status, err = t.Converge(ctx); err != nil {
		return "", err
	}
	if _, err := t.outsideByName(ctx); err != nil {
		return "", err
	}
	down := since(start)
	if !slices.EqualFunc(before, t.status.Apps, func(a, b status.App) bool {
		return a.Interfaces[0].IP == b.Interfaces[0].IP && a.Interfaces[0].MAC == b.Interfaces[0].MAC
	}) {
		return "", errors.New("an app has another address or MAC")
	}
	return fmt.Sprintf("after a reboot every app has its address and MAC: traffic is back in %v", down), nil
}
