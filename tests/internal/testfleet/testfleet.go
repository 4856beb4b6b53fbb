// Package testfleet adds to the lab's controller what only tests need. It records all that the node says, checks
// reports as EVE's tools read them, and can fail in the ways that a controller, or the path to it, may fail.
package testfleet

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// Controller may be used by any goroutine.
type Controller struct {
	*fleet.Controller
	notYetValid fleet.KeyPair

	mutex   sync.Mutex
	fault   Fault
	heard   Heard
	checker checker
}

// Heard is what the node has said.
type Heard struct {
	// Infos has the last message on each object by its ID, and that on the device under "".
	Infos   map[string]*eveapi.ZInfoMsg
	Metrics *eveapi.ZMetricMsg
	// States has the states that each app has gone through, by its name.
	States map[string][]eveapi.ZSwState
	// Requests counts by the last element of the path, and again by that and the status code, like "config 304".
	// A request that is left hanging also counts as "config unanswered", and as "config abandoned" once the node gives up.
	Requests map[string]int
	// Logs and Flows have every entry of the device logs and every flow message, in the order of arrival.
	Logs  []*eveapi.LogEntry
	Flows []*eveapi.FlowMessage
	// Client is the address of the last request.
	Client string
}

// Start is like [fleet.Start].
func Start(place lab.Place, dir string, useRSA bool) (*Controller, error) {
	inner, err := fleet.New(dir, useRSA)
	if err != nil {
		return nil, err
	}
	c := &Controller{Controller: inner, checker: checker{faults: map[string]bool{}}}
	c.notYetValid = fleet.Issue(fleet.Host, &c.TLSRoot, fleet.KeyOptions{NotBefore: time.Date(2400, 1, 1, 0, 0, 0, 0, time.UTC)})
	c.Heard(true)
	return c, c.Serve(place, c, c.serverKey)
}

func (c *Controller) locked(work func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	work()
}

func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	verb, body := fleet.ReadRequest(r)
	var out response
	c.locked(func() {
		if out = c.fault.refuse(verb); out.code == 0 {
			out = c.spoil(verb, c.record(verb, body, c.Handle(verb, body)))
		}
		c.heard.Requests[verb]++
		c.heard.Requests[fmt.Sprint(verb, " ", out.code)]++
		c.heard.Client = r.RemoteAddr
		if out.transportFault == hang {
			c.heard.Requests[verb+" unanswered"]++
		}
	})
	if out.write(w, r); out.transportFault == hang {
		c.locked(func() { c.heard.Requests[verb+" abandoned"]++ })
	}
}

// record notes and checks an exchange. It returns the reply, or the refusal that a fault puts in its place.
func (c *Controller) record(verb string, body []byte, reply fleet.Reply) fleet.Reply {
	// The lab's controller has decoded all of this without an error wherever it is used below.
	var envelope eveapi.AuthContainer
	_ = proto.Unmarshal(body, &envelope)
	payload := envelope.GetProtectedPayload().GetPayload()
	switch fmt.Sprint(verb, " ", reply.Code) {
	case "uuid 200":
		c.checker.delivered = false // The node may have started anew.
	case "config 304":
		c.checker.delivered = true
	case "config 200":
		var served eveapi.EdgeDevConfig
		_ = proto.Unmarshal(reply.Message.(*eveapi.ConfigResponse).GetConfig(), &served)
		c.checker.noteServed(&served)
	case "metrics 201":
		c.heard.Metrics = &eveapi.ZMetricMsg{}
		_ = proto.Unmarshal(payload, c.heard.Metrics)
		c.checker.metrics(c.heard.Metrics)
	case "newlogs 201":
		c.heard.Logs = append(slices.Clip(c.heard.Logs), c.checker.deviceLogs(payload)...)
	case "flowlog 201":
		c.heard.Flows = append(slices.Clip(c.heard.Flows), c.checker.flowLog(payload))
	case "info 201":
		info := &eveapi.ZInfoMsg{}
		_ = proto.Unmarshal(payload, info)
		id := cmp.Or(info.GetNiinfo().GetNetworkID(), info.GetAinfo().GetAppID())
		if code := c.fault.refuse(cmp.Or(id, "device")).code; code != 0 {
			return fleet.Reply{Code: code}
		}
		c.checker.info(info)
		c.heard.Infos[id] = info
		if app := info.GetAinfo(); app.GetAppName() != "" {
			c.heard.States[app.GetAppName()] = slices.Compact(append(slices.Clone(c.heard.States[app.GetAppName()]), app.GetState()))
		}
	}
	return reply
}

// Rotate signs with a new certificate from now on.
func (c *Controller) Rotate(useRSA bool) {
	next := fleet.Issue("signing", &c.Intermediate, fleet.KeyOptions{RSA: useRSA})
	c.WithState(func(s *fleet.State) { s.Signing = next })
}

// RemoveDevice forgets the node, which may then register again.
func (c *Controller) RemoveDevice() {
	c.WithState(func(s *fleet.State) { s.Device, s.Token = nil, nil })
}

// RevokeToken makes the node attest again.
func (c *Controller) RevokeToken() { c.WithState(func(s *fleet.State) { s.Token = nil }) }

// Heard returns what the node has said. With forget, the record then starts again.
func (c *Controller) Heard(forget bool) (h Heard) {
	c.locked(func() {
		if h = c.heard; forget {
			c.heard = Heard{}
		}
		c.heard.Infos, c.heard.Requests = maps.Collect(maps.All(c.heard.Infos)), maps.Collect(maps.All(c.heard.Requests))
		c.heard.States = maps.Collect(maps.All(c.heard.States))
	})
	return h
}
