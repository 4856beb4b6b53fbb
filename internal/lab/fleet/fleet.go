// Package fleet is the lab's controller. It serves one node as LF Edge's Adam does, and stores nothing.
package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// The controller's host name, and the serial number and UUID of its one node.
const (
	Host   = "controller.example"
	Serial = "LAB-1"
	UUID   = "6c0b0d1e-0000-4000-8000-00000000d001"
)

// Controller is a simulated EVE controller for one node. It is safe for concurrent use.
type Controller struct {
	// Flags are the flags with which "holdfast run" finds the controller.
	Flags []string
	// Intermediate issues the signing certificates. TLS is the server's certificate, issued by TLSRoot. The node does not trust Untrusted.
	Intermediate, TLSRoot, TLS, Untrusted KeyPair

	onboarding KeyPair
	server     http.Server
	mutex      sync.Mutex
	state      State
}

// State is the part of a controller that changes.
type State struct {
	// Signing signs the replies. With Forge set, an untrusted key signs configs instead.
	Signing KeyPair
	Forge   bool
	// Device is the certificate that the node has registered, and Token is the result of its attestation.
	Device *x509.Certificate
	Token  []byte
	// DeviceInfo and AppInfos hold the node's last reports, the latter by app ID.
	DeviceInfo *eveapi.ZInfoDevice
	AppInfos   map[string]*eveapi.ZInfoApp

	config *eveapi.EdgeDevConfig
}

// New makes a controller's keys, and writes the files that the node needs to dir.
// With useRSA, the signing key and the onboarding key are RSA keys.
func New(dir string, useRSA bool) (c *Controller, err error) {
	root := Issue("root", nil, KeyOptions{CA: true})
	c = &Controller{
		Flags:        []string{"--controller=https://" + Host, "--serial=" + Serial},
		Intermediate: Issue("intermediate", &root, KeyOptions{CA: true}), TLSRoot: Issue("tls", nil, KeyOptions{CA: true}),
		Untrusted: Issue(Host, nil, KeyOptions{}), onboarding: Issue("onboarding", nil, KeyOptions{RSA: useRSA}),
	}
	c.TLS = Issue(Host, &c.TLSRoot, KeyOptions{})
	c.state = State{Signing: Issue("signing", &c.Intermediate, KeyOptions{RSA: useRSA}), AppInfos: map[string]*eveapi.ZInfoApp{}}
	for flag, text := range map[string][]byte{
		"root-cert": root.certificatePEM(), "tls-ca": c.TLSRoot.certificatePEM(),
		"onboard-cert": c.onboarding.certificatePEM(), "onboard-key": c.onboarding.keyPEM(),
	} {
		path := filepath.Join(dir, flag+".pem")
		c.Flags, err = append(c.Flags, "--"+flag+"="+path), errors.Join(err, os.WriteFile(path, text, 0o600))
	}
	return c, err
}

// Start returns a [New] controller that serves on every address of a place.
func Start(place lab.Place, dir string, useRSA bool) (*Controller, error) {
	c, err := New(dir, useRSA)
	if err != nil {
		return nil, err
	}
	return c, c.Serve(place, c, func() KeyPair { return c.TLS })
}

// Serve answers HTTPS with handler until [Controller.Close]. It asks for the server's key at each connection.
func (c *Controller) Serve(place lab.Place, handler http.Handler, serverKey func() KeyPair) error {
	listener, err := place.Listen("tcp", ":443")
	if err != nil {
		return err
	}
	c.server.Handler, c.server.ErrorLog = handler, log.New(io.Discard, "", 0)
	listener = tls.NewListener(listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair := serverKey()
		return &tls.Certificate{Certificate: [][]byte{pair.Raw}, PrivateKey: pair.Key}, nil
	}})
	go func() { _ = c.server.Serve(listener) }()
	return nil
}

// Close makes the controller refuse all connections.
func (c *Controller) Close() { _ = c.server.Close() }

// WithState lets work read or change the state, between two requests.
func (c *Controller) WithState(work func(*State)) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	work(&c.state)
}

// Set sets the config that the controller serves to the node. A config that names no device is given the node's UUID.
func (c *Controller) Set(config *eveapi.EdgeDevConfig) {
	config = proto.CloneOf(config)
	if config.GetId().GetUuid() == "" {
		config.Id = &eveapi.UUIDandVersion{Uuid: UUID, Version: config.GetId().GetVersion()}
	}
	c.WithState(func(s *State) { s.config = config })
}
