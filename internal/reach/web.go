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
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// trust returns the system's roots and further ones, each as PEM text or the path of a file.
func trust(further ...string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, source := range further {
		pem := []byte(source)
		if path.IsAbs(source) {
			if pem, err = os.ReadFile(source); err != nil {
				return nil, fail(status.StageTLS, "ca: %w", err)
			}
		}
		if source != "" && !roots.AppendCertsFromPEM(pem) {
			return nil, fail(status.StageTLS, "ca %.80q holds no certificate", source)
		}
	}
	return roots, nil
}

// Get asks for a URL on a new connection, through the proxy if there is one. Connecting may take
// patience, and the rest as long again. A redirection fails, as a captive portal answers so.
func (w Way) Get(ctx context.Context, location, ca string, proxy *config.Proxy, patience time.Duration) error {
	if proxy == nil {
		proxy = &config.Proxy{}
	}
	roots, err := trust(ca, proxy.CA)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	var shaking atomic.Bool
	request, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeStart: func() { shaking.Store(true) },
		TLSHandshakeDone:  func(_ tls.ConnectionState, err error) { shaking.Store(err != nil) },
	}), http.MethodGet, location, nil)
	if err != nil {
		return err
	}
	if password, given := request.URL.User.Password(); given {
		request.SetBasicAuth(request.URL.User.Username(), password)
	}
	through, err := (&httpproxy.Config{HTTPProxy: proxy.HTTP, HTTPSProxy: proxy.HTTPS, NoProxy: strings.Join(proxy.Except, ",")}).ProxyFunc()(request.URL)
	if err != nil {
		return err
	}
	transport := &http.Transport{
		Proxy: http.ProxyURL(through), TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, TLSHandshakeTimeout: 2 * patience,
		DialContext: func(_ context.Context, _, endpoint string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			return w.Dial(ctx, endpoint)
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return explain(err, request.URL, through, shaking.Load())
	}
	_ = response.Body.Close()
	switch code := response.StatusCode; {
	case code/100 == 2, code/100 == 4 && through == nil:
		return nil
	case code/100 == 4 && code != http.StatusForbidden && code != http.StatusProxyAuthRequired:
		return nil
	default:
		return explain(fmt.Errorf("the answer is %d %s", code, http.StatusText(code)), request.URL, through, false)
	}
}

func explain(err error, target, proxy *url.URL, shaking bool) error {
	subject := target.Host
	if proxy != nil {
		subject += " through proxy " + proxy.Host
	}
	if failure, known := errors.AsType[*Failure](err); known {
		return failure
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fail(status.StageTLS, "%s is reached, but either the node's clock or the certificate is wrong: that is valid from %s to %s",
			subject, invalid.Cert.NotBefore.Format(time.DateOnly), invalid.Cert.NotAfter.Format(time.DateOnly))
	}
	if shaking {
		return fail(status.StageTLS, "%s: %w", subject, cause(err))
	}
	return fail(status.StageServer, "%s: %w", subject, cause(err))
}
