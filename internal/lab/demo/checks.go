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
	anyLocal      netip.AddrPort
	blocked       = netip.MustParseAddr("203.0.113.7")
	outsideClient = netip.MustParseAddr("198.18.0.99")
)

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }

func (t *runner) apply(ctx context.Context) (shown string, err error) {
	site, err := config.ReadValid("site.yaml", strings.NewReader(siteFile))
	if err != nil {
		return "", err
	}
	start := time.Now()
	if t.status, err = t.Apply(ctx, site); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d ports, %d networks and %d apps are online after %v",
		len(t.status.Ports), len(t.status.Networks), len(t.status.Apps), since(start)), t.startServers()
}

func (t *runner) outsideByName(ctx context.Context) (string, error) {
	address, err := t.resolve(ctx, "web", "example.org")
	if err != nil {
		return "", err
	}
	uplink := t.wanAddress()
	return fmt.Sprintf("web reaches example.org, which sees the node's DHCP address %s", uplink),
		expect(ctx, t.place("web"), anyLocal, port80(address), lab.Answer{Server: "outside", Client: uplink})
}

func (t *runner) appByName(ctx context.Context) (string, error) {
	address, err := t.resolve(ctx, "updater", "web.site.example")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("updater reaches web.site.example at %s", address),
		expect(ctx, t.place("updater"), anyLocal, port80(address), lab.Answer{Server: "web", Client: t.address("updater")})
}

func (t *runner) publishedPort(ctx context.Context) (string, error) {
	published := netip.AddrPortFrom(t.wanAddress(), 8080)
	return fmt.Sprintf("web answers the outside on %s, and sees the client's own address", published),
		expect(ctx, t.Outside, netip.AddrPortFrom(outsideClient, 0), published, lab.Answer{Server: "web", Client: outsideClient})
}

func (t *runner) dropRule(ctx context.Context) (string, error) {
	return fmt.Sprintf("a rule drops web's connection to %s, which the node itself reaches", blocked), errors.Join(
		expect(ctx, t.Node, anyLocal, port80(blocked), lab.Answer{Server: "outside", Client: t.wanAddress()}),
		expectDropped(ctx, t.place("web"), port80(blocked)))
}

func (t *runner) hostRule(ctx context.Context) (string, error) {
	allowed, allowedErr := t.resolve(ctx, "updater", "downloads.example.com")
	other, otherErr := t.resolve(ctx, "updater", "example.org")
	if err := errors.Join(allowedErr, otherErr); err != nil {
		return "", err
	}
	return "updater may reach example.com: downloads.example.com answers, and example.org is dropped", errors.Join(
		expect(ctx, t.place("updater"), anyLocal, port80(allowed), lab.Answer{Server: "outside", Client: t.wanAddress()}),
		expectDropped(ctx, t.place("updater"), port80(other)))
}

func (t *runner) isolation(ctx context.Context) (string, error) {
	return "web cannot reach sensor on the other network, although the rules of both would allow it",
		expectDropped(ctx, t.place("web"), port80(t.address("sensor")))
}

// underPing calls disturb while web pings the outside, and waits until the node has converged again.
func (t *runner) underPing(ctx context.Context, disturb func() error) (lab.Loss, error) {
	ping, err := t.place("web").Ping(outsideClient)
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

func describeLoss(loss lab.Loss) string {
	return fmt.Sprintf("%d of %d pings lost, at one a millisecond", loss.Lost, loss.Sent)
}

func (t *runner) killEverything(ctx context.Context) (string, error) {
	loss, err := t.underPing(ctx, func() error {
		t.Stop(syscall.SIGKILL)
		return t.Start()
	})
	if err == nil && loss.Lost > 0 {
		err = errors.New(describeLoss(loss))
	}
	return "every service is killed and started again: " + describeLoss(loss), err
}

func (t *runner) replaceNetworks(ctx context.Context) (string, error) {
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
	return "one push replaces both networks and swaps their subnets: " + describeLoss(loss), err
}

func (t *runner) repairs() uint64 {
	services := t.Status().Services
	return services[slices.IndexFunc(services, func(s status.Service) bool { return s.Name == store.Zedrouter })].Repairs
}

func (t *runner) flushFirewall(ctx context.Context) (string, error) {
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
	return "the firewall is flushed, repaired, and drops again: " + describeLoss(loss), err
}

// awaitEgressPort waits until the outside sees both the node and web come from a port.
func (t *runner) awaitEgressPort(ctx context.Context, port string) error {
	return lab.Eventually(ctx, func() error {
		for _, place := range []lab.Place{t.Node, t.place("web")} {
			ctx, cancel := context.WithTimeout(ctx, dropTimeout/5)
			err := expect(ctx, place, anyLocal, port80(outsideClient), lab.Answer{Server: "outside", Client: t.portAddress(port)})
			if cancel(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *runner) deadISP(ctx context.Context) (string, error) {
	loss, err := t.underPing(ctx, func() (err error) {
		if t.restoreISP, err = t.CutISP("eth0"); err != nil {
			return err
		}
		return t.awaitEgressPort(ctx, "lte")
	})
	return "wan's ISP dies behind a live gateway, and the node and web move to lte: " + describeGap(loss), err
}

func (t *runner) returningISP(ctx context.Context) (string, error) {
	var took time.Duration
	loss, err := t.underPing(ctx, func() error {
		start := time.Now()
		defer func() { took = since(start) }()
		if err := t.restoreISP(); err != nil {
			return err
		}
		return t.awaitEgressPort(ctx, "wan")
	})
	return fmt.Sprintf("the ISP is back, and both return to wan after %v: %s", took, describeGap(loss)), err
}

func describeGap(loss lab.Loss) string {
	return fmt.Sprintf("a gap of %v, and %d of %d pings lost", loss.Gap.Round(time.Millisecond), loss.Lost, loss.Sent)
}

func (t *runner) reboot(ctx context.Context) (shown string, err error) {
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
