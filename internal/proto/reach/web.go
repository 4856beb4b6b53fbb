package reach

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// rootCAs returns the system's roots and further ones, each as PEM text or the path of a file.
func rootCAs(further ...string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, source := range further {
		pem := []byte(source)
		if path.IsAbs(source) {
			if pem, _, err = identity.ReadCertificates(source); err != nil {
				return nil, fail(status.StageTLS, "ca: %w", err)
			}
		}
		if source != "" && !roots.AppendCertsFromPEM(pem) {
			return nil, fail(status.StageTLS, "ca %.80q holds no certificate", source)
		}
	}
	return roots, nil
}

// Web makes requests to one server through one port, and its proxy if it has one. It follows no redirection.
type Web struct {
	*http.Transport
	server, proxy *url.URL
}

// Web returns a client that trusts ca in addition to the system's roots. Connecting may take timeout, and the TLS handshake
// twice that.
func (s Sender) Web(server *url.URL, ca string, proxy *config.Proxy, timeout time.Duration) (*Web, error) {
	if proxy == nil {
		proxy = &config.Proxy{}
	}
	roots, err := rootCAs(ca, proxy.CA)
	if err != nil {
		return nil, err
	}
	through, err := (&httpproxy.Config{HTTPProxy: proxy.HTTP, HTTPSProxy: proxy.HTTPS, NoProxy: strings.Join(proxy.Except, ",")}).ProxyFunc()(server)
	return &Web{server: server, proxy: through, Transport: &http.Transport{
		Proxy: http.ProxyURL(through), TLSClientConfig: &tls.Config{RootCAs: roots}, TLSHandshakeTimeout: 2 * timeout, MaxResponseHeaderBytes: 64 << 10,
		DialContext: func(ctx context.Context, _, endpoint string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return s.Dial(ctx, endpoint)
		},
	}}, err
}

// Do sends a request, and returns the response or a [Failure].
func (w *Web) Do(request *http.Request) (*http.Response, error) {
	var inHandshake atomic.Bool
	response, err := w.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		TLSHandshakeStart: func() { inHandshake.Store(true) },
		TLSHandshakeDone:  func(_ tls.ConnectionState, err error) { inHandshake.Store(err != nil) },
	})))
	if err == nil {
		return response, nil
	}
	if failure, known := errors.AsType[*Failure](err); known {
		return nil, failure
	}
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		chain := refused.UnverifiedCertificates
		wrong := identity.Verify(chain[0], chain[1:], x509.VerifyOptions{Roots: w.TLSClientConfig.RootCAs, DNSName: w.server.Hostname()})
		if _, onlyDates := errors.AsType[identity.DateError](wrong); onlyDates {
			return nil, fail(status.StageTLS, "%s is reached, but %w", w.subject(), wrong)
		}
	}
	return nil, fail(map[bool]status.Stage{true: status.StageTLS, false: status.StageServer}[inHandshake.Load()], "%s: %w", w.subject(), cause(err))
}

func (w *Web) subject() string {
	if w.proxy != nil {
		return w.server.Host + " through proxy " + w.proxy.Host
	}
	return w.server.Host
}

// Get requests a probe's URL on a new connection. Connecting may take timeout, and the rest as long again. A redirection
// counts as a failure, as that is how a captive portal answers.
func (s Sender) Get(ctx context.Context, probe config.Probe, proxy *config.Proxy, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, probe.URL, nil)
	if err != nil {
		return err
	}
	if password, given := request.URL.User.Password(); given {
		request.SetBasicAuth(request.URL.User.Username(), password)
	}
	web, err := s.Web(request.URL, probe.CA, proxy, timeout)
	if err != nil {
		return err
	}
	web.DisableKeepAlives = true
	response, err := web.Do(request)
	if _, onlyDates := errors.AsType[identity.DateError](err); onlyDates && probe.Controller {
		return nil
	} else if err != nil {
		return err
	}
	_ = response.Body.Close()
	switch code := response.StatusCode; {
	// A proxy that intercepts TLS can answer in the server's name.
	case probe.Controller && (web.proxy == nil || proxy.CA == ""):
	case code/100 == 2, code/100 == 4 && web.proxy == nil:
	case code/100 == 4 && code != http.StatusForbidden && code != http.StatusProxyAuthRequired:
	case code/100 == 5 && web.proxy == nil:
		return &Failure{status.StageServer, serverFault{fmt.Errorf("%s: the answer is %d %s", web.subject(), code, http.StatusText(code))}}
	default:
		return fail(status.StageServer, "%s: the answer is %d %s", web.subject(), code, http.StatusText(code))
	}
	return nil
}

type serverFault struct{ error }

// ServerIsAtFault reports whether an error of [Sender.Get] shows that packets get to the server and
// back: it has refused the connection, or has answered with an error of its own.
func ServerIsAtFault(err error, proxy *config.Proxy) bool {
	failure, staged := errors.AsType[*Failure](err)
	_, answered := errors.AsType[serverFault](err)
	return answered || staged && failure.Stage == status.StageServer && proxy == nil && errors.Is(err, syscall.ECONNREFUSED)
}
