package e2e

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/tests/internal/testfleet"
)

func init() { commandSets = append(commandSets, addControllerCommands) }

func addControllerCommands(add func(string, int, command)) {
	add("controller", 1, (*script).control)
	add("send", 1, (*script).send)
	add("told", 1, (*script).told)
	add("polled", 0, func(s *script, _ bool, _ []string) {
		// The node has acted on one answer when it asks again.
		before := s.controller.Heard(false).Requests["config"]
		s.ts.Check(lab.Eventually(s.patient(), func() error {
			return map[bool]error{true: fmt.Errorf("no polls after the first %d", before)}[s.controller.Heard(false).Requests["config"] < before+2]
		}))
	})
}

// controller start [rsa]|stop|fail [FAULT]|rotate [rsa]|remove|revoke|forget acts on the lab's. Once it
// has started, "start" gives its flags to the node.
func (s *script) control(_ bool, args []string) {
	var err error
	switch more := strings.Join(args[1:], " "); args[0] {
	case "start":
		s.controller, err = testfleet.Start(s.Outside, s.ts.MkAbs("."), more == "rsa")
		s.ts.Check(err)
		controller := s.controller
		s.ts.Defer(controller.Close)
		s.atEnd(controller.Faults)
	case "stop":
		s.controller.Close()
	case "fail":
		s.controller.Fail(testfleet.Fault(more))
	case "rotate":
		s.controller.Rotate(more == "rsa")
	case "remove":
		s.controller.RemoveDevice()
	case "revoke":
		s.controller.RevokeToken()
	case "forget":
		s.controller.Heard(true)
	default:
		s.ts.Fatalf("the controller cannot %s", args[0])
	}
}

// send FILE [epoch=N] [year=N] [uuid=ID] [plug=no] [apps=N] [restart=N] [purge=N] gives the controller an EVE config,
// with short timers, and plugs in its ports. It can add N empty apps, and set the counters of the first app.
func (s *script) send(_ bool, args []string) {
	document, err := config.Read(args[0], strings.NewReader(s.ts.ReadFile(args[0])))
	s.ts.Check(err)
	var device eveapi.EdgeDevConfig
	s.ts.Check(proto.Unmarshal(document.EVE, &device))
	device.ConfigItems = slices.DeleteFunc(device.ConfigItems, func(item *eveapi.ConfigItem) bool { return item.GetKey() == eveapi.ConfigInterval })
	for _, timer := range []string{eveapi.ConfigInterval, eveapi.MetricsInterval} {
		device.ConfigItems = append(device.ConfigItems, &eveapi.ConfigItem{Key: timer, Value: "1"})
	}
	if epoch, err := strconv.ParseInt(option(args, "epoch"), 10, 64); err == nil {
		device.ControllerEpoch = epoch
	}
	if year, err := time.Parse("2006", option(args, "year")); err == nil {
		device.ConfigTimestamp = timestamppb.New(year)
	}
	if counter, err := strconv.ParseUint(option(args, "restart"), 10, 32); err == nil {
		device.GetApps()[0].Restart = &eveapi.InstanceOpsCmd{Counter: uint32(counter)}
	}
	if counter, err := strconv.ParseUint(option(args, "purge"), 10, 32); err == nil {
		device.GetApps()[0].Purge = &eveapi.InstanceOpsCmd{Counter: uint32(counter)}
	}
	if count, err := strconv.Atoi(option(args, "apps")); err == nil {
		device.Apps = append(device.Apps, slices.Repeat([]*eveapi.AppInstanceConfig{{}}, count)...)
	}
	if device.Id = (&eveapi.UUIDandVersion{Uuid: option(args, "uuid"), Version: "1"}); option(args, "plug") == "" {
		s.ts.Check(s.Plug(document.Config))
	}
	s.controller.Set(&device)
}

// told PATTERN waits until what the controller has heard matches, or with ! does not, and prints it.
// That has a line for the last message on each object, for the states of each app, for the metrics, and for each count of requests.
// The logs are left to "logged".
// It fails as soon as a report is not as EVE's tools need it.
func (s *script) told(negated bool, args []string) {
	pattern, text := regexp.MustCompile("(?m)"+args[0]), ""
	line := func(m proto.Message) string {
		return strings.Join(strings.Fields(prototext.MarshalOptions{}.Format(m)), " ") + "\n"
	}
	err := lab.Eventually(s.patient(), func() error {
		heard := s.controller.Heard(false)
		text = "from " + heard.Client + "\n"
		for _, id := range slices.Sorted(maps.Keys(heard.Infos)) {
			text += line(heard.Infos[id])
		}
		for _, name := range slices.Sorted(maps.Keys(heard.States)) {
			text += fmt.Sprintf("states of %s: %v\n", name, heard.States[name])
		}
		if heard.Metrics != nil {
			text += "metrics " + line(heard.Metrics)
		}
		for _, request := range slices.Sorted(maps.Keys(heard.Requests)) {
			text += fmt.Sprintf("%s: %d\n", request, heard.Requests[request])
		}
		if pattern.MatchString(text) == negated && s.controller.Faults() == nil {
			time.Sleep(20 * time.Millisecond) // Formatting all of it is slow.
			return errors.New("the controller has not heard that")
		}
		return nil
	})
	fmt.Fprintln(s.ts.Stdout(), text)
	s.ts.Check(errors.Join(err, s.controller.Faults()))
}
