// Package docker is a network driver and an IPAM driver for Docker. It translates libnetwork's remote driver protocol, which is JSON over
// HTTP on a Unix socket, into calls of package attach.
//
// A Docker network is stored as its options. An endpoint is an attachment whose link is handed over: Docker moves the container's end
// into the container and configures it. Nothing that a running container needs is kept only in memory.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/internal/store"
)

const (
	socketName = "holdfast.sock"
	// maxMessage has room for a container that exposes every port, and publishes as many of them as it may.
	maxMessage  = 8 * bounded.MiB
	readTimeout = 30 * time.Second
)

// Server serves both drivers on one socket. Its own methods are not safe for concurrent use.
type Server struct {
	dirs store.Dirs
	dir  string
	log  logrus.FieldLogger

	// http is nil while the server does not listen. socket is the file that it has bound.
	http   *http.Server
	socket fs.FileInfo
	// lifetime ends with the service.
	lifetime context.Context
	// revising is held while an attachment is revised or removed, and while free ports are chosen for it.
	revising sync.Mutex
	offers   offers
}

// NewServer returns a server for Docker's plugin directory dir. It works until ctx ends.
func NewServer(ctx context.Context, dirs store.Dirs, dir string, log logrus.FieldLogger) *Server {
	return &Server{dirs: dirs, dir: dir, log: log, lifetime: ctx}
}

// Listen starts to serve, unless the server's socket is in place already. Call it from time to time, so that it also replaces a socket
// that has been removed.
func (s *Server) Listen() error {
	if s.hasSocket() {
		return nil
	}
	s.Close()
	path := s.path()
	listener, err := listen(path)
	if err != nil {
		return fmt.Errorf("cannot serve Docker on %s: %w", path, err)
	}
	s.socket, _ = os.Lstat(path)
	s.http = &http.Server{Handler: s.handler(), ReadTimeout: readTimeout}
	// Docker repeats a call that has failed on a kept connection, but without the call's body.
	s.http.SetKeepAlivesEnabled(false)
	go func(server *http.Server) { _ = server.Serve(listener) }(s.http)
	s.nameUnnamed()
	return nil
}

func (s *Server) path() string { return filepath.Join(s.dir, socketName) }

func (s *Server) hasSocket() bool {
	if s.http == nil {
		return false
	}
	now, err := os.Lstat(s.path())
	return err == nil && os.SameFile(now, s.socket)
}

// Close stops serving, and removes the socket unless another process has replaced it.
func (s *Server) Close() {
	if s.hasSocket() {
		_ = os.Remove(s.path()) // The next server replaces a socket that is left.
	}
	if s.http != nil {
		_ = s.http.Close()
		s.http = nil
	}
}

// listen binds a socket that only its owner can use. It replaces a socket on which no process listens.
func listen(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, errors.New("a file that is no socket is in the way")
		}
		other, err := net.Dial("unix", path)
		if err == nil {
			_ = other.Close()
			return nil, errors.New("another process listens there")
		}
		if errors.Is(err, unix.ECONNREFUSED) {
			err = os.Remove(path)
		}
		if err != nil {
			return nil, err
		}
	}
	// The file gets the mode that the socket has when it is bound.
	private := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		return errors.Join(socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := private.Listen(context.Background(), "unix", path)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
	}
	return listener, err
}

type empty struct{}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	constant := func(method, reply string) {
		mux.HandleFunc("POST /"+method, func(w http.ResponseWriter, _ *http.Request) { respond(w, json.RawMessage(reply)) })
	}
	constant("Plugin.Activate", `{"Implements": ["NetworkDriver", "IpamDriver"]}`)
	constant("NetworkDriver.GetCapabilities", `{"Scope": "local", "ConnectivityScope": "local"}`)
	constant("NetworkDriver.DiscoverNew", `{}`)
	constant("NetworkDriver.DiscoverDelete", `{}`)
	handle(mux, "NetworkDriver.CreateNetwork", s.createNetwork)
	handle(mux, "NetworkDriver.DeleteNetwork", s.deleteNetwork)
	handle(mux, "NetworkDriver.CreateEndpoint", onEndpoint(s, s.createEndpoint))
	handle(mux, "NetworkDriver.Join", onEndpoint(s, s.join))
	handle(mux, "NetworkDriver.ProgramExternalConnectivity", onEndpoint(s, s.publish))
	handle(mux, "NetworkDriver.EndpointOperInfo", onEndpoint(s, s.describe))
	handle(mux, "NetworkDriver.RevokeExternalConnectivity", onEndpoint(s, s.unpublish))
	handle(mux, "NetworkDriver.Leave", onEndpoint(s, s.leave))
	handle(mux, "NetworkDriver.DeleteEndpoint", onEndpoint(s, s.deleteEndpoint))
	constant("IpamDriver.GetCapabilities", `{"RequiresMACAddress": true}`)
	constant("IpamDriver.GetDefaultAddressSpaces", `{"LocalDefaultAddressSpace": "holdfast", "GlobalDefaultAddressSpace": "holdfast-global"}`)
	constant("IpamDriver.ReleasePool", `{}`)
	handle(mux, "IpamDriver.RequestPool", s.requestPool)
	handle(mux, "IpamDriver.RequestAddress", s.requestAddress)
	handle(mux, "IpamDriver.ReleaseAddress", s.releaseAddress)
	return mux
}

// handle registers a method. A network driver gives its error as Err, and an IPAM driver as Error.
func handle[Call, Reply any](mux *http.ServeMux, method string, serve func(context.Context, Call) (Reply, error)) {
	errorKey := "Err"
	if strings.HasPrefix(method, "IpamDriver.") {
		errorKey = "Error"
	}
	mux.HandleFunc("POST /"+method, func(w http.ResponseWriter, r *http.Request) {
		var call Call
		var reply Reply
		err := json.NewDecoder(bounded.NewReader(r.Body, maxMessage)).Decode(&call)
		if err != nil {
			err = fmt.Errorf("cannot read the request for %s: %.300s", method, err.Error())
		} else {
			reply, err = serve(r.Context(), call)
		}
		if err != nil {
			respond(w, map[string]string{errorKey: err.Error()})
		} else {
			respond(w, reply)
		}
	})
}

func respond[Reply any](w http.ResponseWriter, reply Reply) {
	w.Header().Set("Content-Type", "application/vnd.docker.plugins.v1.2+json")
	_ = json.NewEncoder(w).Encode(reply) // A caller that has gone cannot be told.
}

// checkID validates the ID of a network or an endpoint, which becomes part of names and of a link's alias.
func checkID(field, id string) error {
	const longest = 64
	if id == "" || len(id) > longest || strings.Trim(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") != "" {
		return fmt.Errorf("%s %.80q is not 1 to %d letters and digits", field, id, longest)
	}
	return nil
}
