// Package fleet is the lab's controller. It serves one node as LF Edge's Adam does, and can fail in
// the ways that a controller, or the way to it, may. It checks reports as EVE's tools read them.
// It is for rehearsals, and stores nothing.
package fleet

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// How the node knows the controller, and the controller the node.
const (
	Host   = "controller.example"
	Serial = "LAB-1"
	UUID   = "6c0b0d1e-0000-4000-8000-00000000d001"
)

// Controller may be used by any goroutine.
type Controller struct {
	// Flags are those with which "holdfast run" finds it.
	Flags []string

	server                                          *http.Server
	root, middle, onboarding, web, early, elsewhere keyPair

	mutex   sync.Mutex
	signing keyPair
	device  *x509.Certificate
	token   []byte
	config  *eveapi.EdgeDevConfig
	fault   Fault
	heard   Heard
	checker checker
}

// Heard is what the node has said.
type Heard struct {
	// Infos has the last of each object by its ID, and that of the device under "".
	Infos   map[string]*eveapi.ZInfoMsg
	Metrics *eveapi.ZMetricMsg
	// States has those that each app has gone through, by its name.
	States map[string][]eveapi.ZSwState
	// Requests counts by the last step of the path, and again by that and the answer, like "config 304".
	Requests map[string]int
	// Client is the address of the last request.
	Client string
}

// Start serves on every address of a place, and writes the node's files to dir. With useRSA, it
// signs and the node registers by RSA.
func Start(place lab.Place, dir string, useRSA bool) (*Controller, error) {
	c := &Controller{root: issue("root", nil, keyOptions{authority: true}), checker: checker{faults: map[string]bool{}}}
	c.Heard(true)
	c.middle = issue("intermediate", &c.root, keyOptions{authority: true})
	c.signing, c.onboarding = issue("signing", &c.middle, keyOptions{rsa: useRSA}), issue("onboarding", nil, keyOptions{rsa: useRSA})
	webRoot := issue("tls", nil, keyOptions{authority: true})
	c.web, c.elsewhere = issue(Host, &webRoot, keyOptions{}), issue(Host, nil, keyOptions{})
	c.early = issue(Host, &webRoot, keyOptions{from: time.Date(2400, 1, 1, 0, 0, 0, 0, time.UTC)})
	c.Flags = []string{"--controller=https://" + Host, "--serial=" + Serial}
	var err error
	for flag, text := range map[string][]byte{"root-cert": c.root.text(), "tls-ca": webRoot.text(), "onboard-cert": c.onboarding.text(), "onboard-key": c.onboarding.keyText()} {
		path := filepath.Join(dir, flag+".pem")
		c.Flags, err = append(c.Flags, "--"+flag+"="+path), errors.Join(err, os.WriteFile(path, text, 0o600))
	}
	var listener net.Listener
	if err = errors.Join(err, place.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":443")
		return err
	})); err != nil {
		return nil, err
	}
	c.server = &http.Server{Handler: c, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = c.server.Serve(tls.NewListener(listener, &tls.Config{GetCertificate: c.certificate})) }()
	return c, nil
}

// Close makes the controller refuse all connections.
func (c *Controller) Close() { _ = c.server.Close() }

func (c *Controller) locked(work func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	work()
}

// Set makes a config the node's. One that names no device is given the node's UUID.
func (c *Controller) Set(config *eveapi.EdgeDevConfig) {
	config = proto.CloneOf(config)
	if config.GetId().GetUuid() == "" {
		config.Id = &eveapi.UUIDandVersion{Uuid: UUID, Version: config.GetId().GetVersion()}
	}
	c.locked(func() { c.config = config })
}

// Rotate signs with a new certificate from now on.
func (c *Controller) Rotate(useRSA bool) {
	next := issue("signing", &c.middle, keyOptions{rsa: useRSA})
	c.locked(func() { c.signing = next })
}

// RemoveDevice forgets the node, which may then register again.
func (c *Controller) RemoveDevice() { c.locked(func() { c.device, c.token = nil, nil }) }

// RevokeToken makes the node attest again.
func (c *Controller) RevokeToken() { c.locked(func() { c.token = nil }) }

// Heard returns what the node has said. With forget, that is from now on.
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

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.URLEncoding.EncodeToString(sum[:])
}
