package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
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

type controllerRunner struct {
	runner
	controller *fleet.Controller
}

// Push plugs in the ports of an EVE config, and gives the config to the controller.
func Push(l *lab.Lab, controller *fleet.Controller, document *config.Document) error {
	if err := setConfig(controller, document); err != nil {
		return err
	}
	// A new node needs DHCP on some port to get its first config.
	if err := l.Plug(config.Config{Ports: []config.Port{{Object: config.Object{ID: "setup", Name: "setup"}, Interface: "setup0", DHCP: true}}}); err != nil {
		return err
	}
	return l.Plug(document.Config)
}

func setConfig(controller *fleet.Controller, document *config.Document) error {
	var device eveapi.EdgeDevConfig
	err := proto.Unmarshal(document.EVE, &device)
	if err == nil {
		controller.Set(&device)
	}
	return err
}

// RunControllerChecks is [RunChecks] for a node that has been started with the controller's flags.
func RunControllerChecks(ctx context.Context, l *lab.Lab, controller *fleet.Controller, report func(Result)) bool {
	t := &controllerRunner{runner{Lab: l}, controller}
	return run(ctx, report, []check{
		{"onboard", t.onboard}, {"push a config", t.push}, {"reach the outside", t.reachOutside},
		{"a forged config", t.forged}, {"a wrong gateway", t.wrongGateway}, {"reboot with no controller", t.rebootWithoutController},
	})
}

func (t *controllerRunner) send(replacements ...string) (*config.Document, error) {
	document, err := config.Read("device.json", strings.NewReader(strings.NewReplacer(replacements...).Replace(deviceFile)))
	if err != nil {
		return nil, err
	}
	return document, setConfig(t.controller, document)
}

func (t *controllerRunner) await(ctx context.Context, done func(status.Node) bool) error {
	var reached bool
	if t.status, reached = node.Follow(ctx, t.Dirs, func(n status.Node) bool { return n.Controller != nil && done(n) }); !reached {
		return fmt.Errorf("the node says %q", t.status.Pending)
	}
	return nil
}

// awaitReport waits until the controller has received a report that makes the condition true.
func (t *controllerRunner) awaitReport(ctx context.Context, condition func(*fleet.State) bool) error {
	return lab.Eventually(ctx, func() error {
		met := false
		if t.controller.WithState(func(s *fleet.State) { met = condition(s) }); !met {
			return errors.New("the controller has not been told")
		}
		return nil
	})
}

func (t *controllerRunner) onboard(ctx context.Context) (string, error) {
	document, err := t.send()
	if err == nil {
		err = t.Plug(document.Config)
	}
	if err == nil {
		err = t.await(ctx, func(n status.Node) bool { return n.Controller.UUID != "" })
	}
	return fmt.Sprintf("with no config, the node finds %s by DHCP, makes its key and registers as %s", fleet.Host, fleet.UUID), err
}

func (t *controllerRunner) push(ctx context.Context) (string, error) {
	if err := t.await(ctx, func(n status.Node) bool { return n.Converged && n.Source == store.FromController }); err != nil {
		return "", err
	}
	return "it takes a signed config, and reports that app web is running", t.awaitReport(ctx, func(s *fleet.State) bool {
		return s.AppInfos[t.appStatus("web").ID].GetState() == eveapi.ZSwState_RUNNING
	})
}

func (t *controllerRunner) reachOutside(ctx context.Context) (string, error) {
	return fmt.Sprint("web reaches the outside, which sees the node's address ", t.wanAddress()),
		expect(ctx, t.place("web"), anyLocal, port80(lab.AddressOf("example.org")), lab.Answer{Server: "outside", Client: t.wanAddress()})
}

func (t *controllerRunner) forged(ctx context.Context) (string, error) {
	before := t.status.Generation
	t.controller.WithState(func(s *fleet.State) { s.Forge = true })
	_, err := t.send(`"activate": true`, `"activate": false`)
	if err = errors.Join(err, t.await(ctx, func(n status.Node) bool { return n.Controller.Error != "" })); err == nil && t.status.Generation != before {
		err = errors.New("the node has taken it")
	}
	return "a config under another signature changes nothing: " + t.status.Controller.Error, err
}

func (t *controllerRunner) wrongGateway(ctx context.Context) (string, error) {
	_, err := t.send(`"networkUUID": "dhcp"`, `"networkUUID": "wrong", "addr": "203.0.113.10"`)
	t.controller.WithState(func(s *fleet.State) { s.Forge = false })
	why := ""
	err = errors.Join(err, t.awaitReport(ctx, func(s *fleet.State) bool {
		list := s.DeviceInfo.GetSystemAdapter()
		if list.GetCurrentIndex() == 1 {
			why = list.GetStatus()[0].GetLastError()
		}
		return why != ""
	}))
	return "a push cuts the node off; it returns by itself, and reports that " + why, err
}

func (t *controllerRunner) rebootWithoutController(ctx context.Context) (string, error) {
	_, err := t.send()
	err = errors.Join(err, t.await(ctx, node.Converged))
	t.controller.Close()
	if err = errors.Join(err, t.Reboot(), t.Start(t.controller.Flags...), t.await(ctx, node.Converged)); err == nil {
		_, err = t.reachOutside(ctx)
	}
	return "with the controller gone, a reboot brings web back", err
}
