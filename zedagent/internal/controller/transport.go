package controller

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
)

const (
	// connectTimeout limits connecting. It is longer than the kernel takes to give up on an unreachable gateway.
	connectTimeout = 5 * time.Second
	// idleTimeout ends a request that makes no progress, and requestTimeout one that is too slow overall.
	idleTimeout, requestTimeout = 15 * time.Second, 5 * time.Minute
	// slowestUpload is the lowest upload rate that is allowed for, in bytes a second. The progress of an upload cannot be seen,
	// so the time to send the body at this rate is added to the first idleTimeout.
	slowestUpload = 2000
	// demotionTime is how long a port that has failed is tried after all others.
	demotionTime = time.Minute
)

// uplink is a network port through which the controller is reached, with its open connections.
type uplink struct {
	reach.Uplink
	web    *reach.Web
	failed time.Time
	counts RequestCounts
}

// RequestCounts counts the requests through one interface that the controller has answered, and those that it has not.
type RequestCounts struct {
	Interface                string
	Successes, Failures      uint64
	LastSuccess, LastFailure time.Time
}

// RequestCounts returns the counts of each port in use.
func (t *transport) RequestCounts() []RequestCounts {
	return lists.Map(t.uplinks, func(w *uplink) RequestCounts { return w.counts })
}

// transport sends each request through the cheapest port that works.
type transport struct {
	server  *url.URL
	ca      string
	uplinks []*uplink
	// answered is the port through which the controller has last answered, unless a request has since failed on all ports, or that port has changed.
	answered *reach.Uplink
	// Unanswered, if set, is called with the name of each port through which a request gets no answer.
	Unanswered func(port string)
}

// SetUplinks replaces the ports. Connections are not kept, as their routes may have changed.
func (t *transport) SetUplinks(uplinks []reach.Uplink) {
	byPort := map[string]RequestCounts{}
	for _, w := range t.uplinks {
		if byPort[w.Port.Name] = w.counts; w.web != nil {
			w.web.CloseIdleConnections()
		}
	}
	answered := t.answered
	t.uplinks, t.answered = nil, nil
	if address, _ := netip.ParseAddr(t.server.Hostname()); address.IsLoopback() || t.server.Hostname() == "localhost" {
		uplinks = []reach.Uplink{{}}
		uplinks[0].Port.Name = "lo"
	}
	for _, u := range uplinks {
		counts := byPort[u.Port.Name]
		counts.Interface = cmp.Or(u.Port.Interface, u.Port.Name)
		if t.uplinks = append(t.uplinks, &uplink{Uplink: u, counts: counts}); answered != nil && reflect.DeepEqual(*answered, u) {
			t.answered = answered
		}
	}
}

type reply struct {
	code int
	body []byte
}

// refusal turns a reply with an unexpected status code into an error of one short line.
func (r reply) refusal() error {
	said := strings.Join(strings.Fields(string(r.body[:min(len(r.body), 120)])), " ")
	if said == "" || strings.EqualFold(said, http.StatusText(r.code)) {
		return fmt.Errorf("the answer is %d %s", r.code, http.StatusText(r.code))
	}
	return fmt.Errorf("the answer is %d %s: %q", r.code, http.StatusText(r.code), said)
}

// send makes a POST, or a GET if body is nil. It tries the ports in turn until the controller gives a complete reply.
func (t *transport) send(ctx context.Context, path string, body []byte, limit int64) (reply, error) {
	var reasons []string
	var badReply reply
	var badReplyErr error
	demoted := func(w *uplink) int { return map[bool]int{true: 1}[time.Since(w.failed) < demotionTime] }
	for _, w := range slices.SortedStableFunc(slices.Values(t.uplinks), func(a, b *uplink) int { return demoted(a) - demoted(b) }) {
		answer, err := t.sendThrough(ctx, w, path, body, limit)
		fromProxy := w.Proxy != nil && slices.Contains([]int{http.StatusProxyAuthRequired, http.StatusBadGateway, http.StatusGatewayTimeout}, answer.code)
		if ctx.Err() != nil {
			return answer, err
		}
		if answer.code != 0 && !errors.Is(err, errCutOff) && !fromProxy {
			w.counts.Successes, w.counts.LastSuccess = w.counts.Successes+1, time.Now()
			t.answered = &w.Uplink
			return answer, err
		}
		w.counts.Failures, w.counts.LastFailure = w.counts.Failures+1, time.Now()
		if answer.code != 0 {
			badReply, badReplyErr = answer, err
		}
		if t.Unanswered != nil && w.Unready == "" {
			t.Unanswered(w.Port.Name)
		}
		w.failed, reasons = time.Now(), append(reasons, fmt.Sprintf("port %q: %v", w.Port.Name, err))
	}
	if t.answered = nil; badReply.code != 0 {
		return badReply, badReplyErr
	}
	if len(reasons) == 0 {
		reasons = []string{"nim has reported no management port"}
	}
	slices.Sort(reasons)
	return reply{}, fmt.Errorf("%w: %s", ErrUnreachable, strings.Join(reasons, "; "))
}

// ErrUnreachable is wrapped in the error of a request that has had no answer through any port.
var ErrUnreachable = errors.New("no contact")

var (
	errTimeout  = errors.New("no answer in time")
	errCutOff   = errors.New("the reply is cut off")
	errTooLarge = errors.New("the reply is past the limit")
)

func (t *transport) sendThrough(ctx context.Context, w *uplink, path string, body []byte, limit int64) (_ reply, err error) {
	if w.Unready != "" {
		return reply{}, errors.New(w.Unready)
	}
	if w.web == nil {
		if w.web, err = (reach.Sender{Port: w.Port}).Web(t.server, t.ca, w.Proxy, connectTimeout); err != nil {
			return reply{}, err
		}
		w.web.IdleConnTimeout, w.web.DisableCompression = 20*time.Second, true
	}
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errTimeout)
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	watchdog := time.AfterFunc(idleTimeout+time.Duration(len(body))*time.Second/slowestUpload, func() { abort(errTimeout) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == nil], t.server.String()+identity.APIPath+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/x-proto-binary")
	// This lets net/http retry if the server has closed an idle connection. The header itself is not sent.
	request.Header["Idempotency-Key"] = nil
	response, err := w.web.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	answer := reply{code: response.StatusCode}
	answer.body, err = io.ReadAll(io.LimitReader(progressReader{response.Body, func() { watchdog.Reset(idleTimeout) }}, limit+1))
	switch {
	case err != nil:
		return answer, fmt.Errorf("%w: %w", errCutOff, err)
	case int64(len(answer.body)) > limit:
		return answer, fmt.Errorf("%w of %d MiB", errTooLarge, limit>>20)
	}
	return answer, nil
}

// progressReader calls onRead after each read.
type progressReader struct {
	io.Reader
	onRead func()
}

func (p progressReader) Read(buffer []byte) (int, error) {
	defer p.onRead()
	return p.Reader.Read(buffer)
}
