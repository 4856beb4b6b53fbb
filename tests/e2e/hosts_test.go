package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

func init() { commandSets = append(commandSets, addHostCommands) }

func addHostCommands(add func(string, int, command)) {
	add("host", 1, (*script).host)
	add("spawn", 3, (*script).spawn)
	add("https", 3, (*script).https)
	add("proxy", 2, (*script).proxy)
}

// host PATH [INTERFACE...] makes a namespace, and leads these interfaces of the node there in
// place of the outside. It sets $far_INTERFACE to the name of each one's other end.
func (s *script) host(_ bool, args []string) {
	place := s.place(args[0])
	if _, err := os.Stat(string(place)); err != nil {
		s.ts.Check(place.Create())
		s.ts.Defer(func() { _ = kernel.RemoveNamespace(string(place)) })
	}
	for _, name := range args[1:] {
		far, err := s.Connect(name, place)
		s.ts.Check(err)
		s.ts.Setenv("far_"+name, far)
	}
}

// spawn NAME PLACE COMMAND... starts a program, whose output goes to NAME.log. Its finish ends it.
func (s *script) spawn(_ bool, args []string) {
	out, err := os.Create(s.ts.MkAbs(args[0] + ".log"))
	s.ts.Check(err)
	defer out.Close()
	program := s.command(args[2:])
	program.Stdout, program.Stderr = out, out
	s.ts.Check(s.launcher(args[1]).Start(program))
	end := func() string {
		_, _ = program.Process.Signal(syscall.SIGKILL), program.Wait()
		return s.ts.ReadFile(out.Name())
	}
	s.streams[args[0]] = end
	s.ts.Defer(func() { _, _ = program.Process.Kill(), program.Wait() })
}

func (s *script) serveWeb(place lab.Place, address string, wrap func(net.Listener) net.Listener, handler http.HandlerFunc) {
	var listener net.Listener
	s.ts.Check(place.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	s.ts.Defer(func() { _ = server.Close() })
	go func() { _ = server.Serve(wrap(listener)) }()
}

// https ADDRESS NAME FILE [from=YEAR] makes the outside answer for a name, and writes its certificate to a file.
func (s *script) https(_ bool, args []string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.ts.Check(err)
	template := &x509.Certificate{
		DNSNames: []string{args[1]}, IsCA: true, BasicConstraintsValid: true, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(500, 0, 0),
	}
	if year := option(args, "from"); year != "" {
		template.NotBefore, err = time.Parse("2006", year)
		s.ts.Check(err)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	s.ts.Check(err)
	s.ts.Check(os.WriteFile(s.ts.MkAbs(args[2]), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	secure := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	s.serveWeb(s.Outside, args[0], func(l net.Listener) net.Listener { return tls.NewListener(l, secure) }, func(http.ResponseWriter, *http.Request) {})
}

// proxy ADDRESS FILE makes the outside a web proxy to its own servers, which notes each request in a file.
func (s *script) proxy(_ bool, args []string) {
	notes, err := os.Create(s.ts.MkAbs(args[1]))
	s.ts.Check(err)
	s.ts.Defer(func() { _ = notes.Close() })
	s.serveWeb(s.Outside, args[0], func(l net.Listener) net.Listener { return l }, func(w http.ResponseWriter, r *http.Request) {
		if fmt.Fprintln(notes, r.Method, r.RequestURI); r.Method != http.MethodConnect {
			return
		}
		var server net.Conn
		if err := s.Outside.Do(func() (err error) {
			server, err = net.Dial("tcp", "127.0.0.1"+r.Host[strings.LastIndex(r.Host, ":"):])
			return err
		}); err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, server)
	})
}

// kernelHas is the condition [kernel:KIND], for a kind of link.
func kernelHas(condition string) (bool, error) {
	kind, known := strings.CutPrefix(condition, "kernel:")
	if !known {
		return false, fmt.Errorf("unknown condition %q", condition)
	}
	conn, err := kernel.Dial()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	name := rand.Text()[:15]
	err = kernel.NeedsOption(kind, conn.AddLink(name, kernel.KindAttr(kind)))
	_ = conn.DeleteLink(name)
	return !errors.Is(err, kernel.MissingOption(kind)), nil
}
