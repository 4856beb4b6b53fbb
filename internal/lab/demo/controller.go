package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

//go:embed device.json
var deviceFile string

type controllerTour struct {
	tour
	controller *fleet.Controller
}

// Push plugs in the ports of an EVE config, and gives that to the controller.
func Push(l *lab.Lab, controller *fleet.Controller, document *config.Document) error {
	if err := set(controller, document); err != nil {
		return err
	}
	// A new node needs DHCP on some port to get its first config.
	if err := l.Plug(config.Config{Ports: []config.Port{{Object: config.Object{ID: "setup", Name: "setup"}, Interface: "setup0", DHCP: true}}}); err != nil {
		return err
	}
	return l.Plug(document.Config)
}

func set(controller *fleet.Controller, document *config.Document) error {
	var device eveapi.EdgeDevConfig
	err := proto.Unmarshal(document.EVE, &device)
	if err == nil {
		controller.Set(&device)
	}
	return err
}

// ControllerTour is [Tour] for a node that has been started with the controller's flags.
func ControllerTour(ctx context.Context, l *lab.Lab, controller *fleet.Controller, report func(Result)) bool {
	t := &controllerTour{tour{Lab: l}, controller}
	return run(ctx, report, []check{
		{"onboard", t.onboard}, {"push a config", t.push}, {"reach the outside", t.reachOut},
		{"a forged config", t.forged}, {"a wrong gateway", t.wrongGateway}, {"reboot with no controller", t.rebootAlone},
	})
}

func (t *controllerTour) send(replacements ...string) (*config.Document, error) {
	document, err := config.Read("device.json", strings.NewReader(strings.NewReplacer(replacements...).Replace(deviceFile)))
	if err != nil {
		return nil, err
	}
	return document, set(t.controller, document)
}

func (t *controllerTour) await(ctx context.Context, done func(status.Node) bool) error {
	var reached bool
	if t.status, reached = node.Follow(ctx, t.Dirs, func(n status.Node) bool { return n.Controller != nil && done(n) }); !reached {
		return fmt.Errorf("the node says %q", t.status.Pending)
	}
	return nil
}

func (t *controllerTour) told(ctx context.Context, id string, heard func(*eveapi.ZInfoMsg) bool) error {
	return lab.Eventually(ctx, func() error {
		if !heard(t.controller.Heard(false).Infos[id]) {
			return errors.New("the controller has not been told")
		}
		return nil
	})
}

func (t *controllerTour) onboard(ctx context.Context) (string, error) {
	document, err := t.send()
	if err == nil {
		err = t.Plug(document.Config)
	}
	if err == nil {
		err = t.await(ctx, func(n status.Node) bool { return n.Controller.UUID != "" })
	}
	return fmt.Sprintf("with no config, the node finds %s by DHCP, makes its key and registers as %s", fleet.Host, fleet.UUID), err
}

func (t *controllerTour) push(ctx context.Context) (string, error) {
	if err := t.await(ctx, func(n status.Node) bool { return n.Converged && n.Source == store.FromController }); err != nil {
		return "", err
	}
	return "it takes a signed config, and reports that app web is running", t.told(ctx, t.app("web").ID, func(m *eveapi.ZInfoMsg) bool {
		return m.GetAinfo().GetState() == eveapi.ZSwState_RUNNING
	})
}

func (t *controllerTour) reachOut(ctx context.Context) (string, error) {
	return fmt.Sprint("web reaches the outside, which sees the node's address ", t.wanAddress()),
		expect(ctx, t.place("web"), netip.AddrPort{}, http(lab.AddressOf("example.org")), lab.Answer{Server: "outside", Client: t.wanAddress()})
}

func (t *controllerTour) forged(ctx context.Context) (string, error) {
	before := t.status.Generation
	t.controller.Fail(fleet.Forged)
	_, err := t.send(`"activate": true`, `"activate": false`)
	if err = errors.Join(err, t.await(ctx, func(n status.Node) bool { return n.Controller.Error != "" })); err == nil && t.status.Generation != before {
		err = errors.New("the node has taken it")
	}
	return "a config under another signature changes nothing: " + t.status.Controller.Error, err
}

func (t *controllerTour) wrongGateway(ctx context.Context) (string, error) {
	_, err := t.send(`"networkUUID": "dhcp"`, `"networkUUID": "wrong", "addr": "203.0.113.10"`)
	t.controller.Fail(fleet.Healthy)
	why := ""
	err = errors.Join(err, t.told(ctx, "", func(m *eveapi.ZInfoMsg) bool {
		list := m.GetDinfo().GetSystemAdapter()
		if list.GetCurrentIndex() == 1 {
			why = list.GetStatus()[0].GetLastError()
		}
		return why != ""
	}))
	return "a push cuts the node off; it returns by itself, and reports that " + why, err
}

func (t *controllerTour) rebootAlone(ctx context.Context) (string, error) {
	_, err := t.send()
	err = errors.Join(err, t.await(ctx, node.Converged))
	t.controller.Close()
	if err = errors.Join(err, t.Reboot(), t.Start(t.controller.Flags...), t.await(ctx, node.Converged)); err == nil {
		_, err = t.reachOut(ctx)
	}
	return "with the controller gone, a reboot brings web back", err
}
