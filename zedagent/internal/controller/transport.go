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
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/identity"
	"github.com/holdfast-edge/holdfast/internal/proto/reach"
)

const (
	// connectTimeout is longer than the kernel takes to give up on a gateway.
	connectTimeout = 5 * time.Second
	// silenceTimeout ends a request that makes no progress, and wholeTimeout one that makes too little.
	silenceTimeout, wholeTimeout = 15 * time.Second, 5 * time.Minute
	// slowestUpload is in bytes a second. Nothing tells how far a request's body has come.
	slowestUpload = 2000
	// shunning is for how long a port that has failed is tried last.
	shunning = time.Minute
)

// way is an uplink with its open connections.
type way struct {
	reach.Uplink
	web    *reach.Web
	failed time.Time
	tally  Tally
}

// Tally counts the requests through one interface that the controller has answered, and those that it has not.
type Tally struct {
	Interface                string
	Successes, Failures      uint64
	LastSuccess, LastFailure time.Time
}

// Tallies has one for each port in use.
func (t *transport) Tallies() (tallies []Tally) {
	for _, w := range t.ways {
		tallies = append(tallies, w.tally)
	}
	return tallies
}

// transport sends each request through the cheapest port that works.
type transport struct {
	server *url.URL
	ca     string
	ways   []*way
	// Unanswered, if set, is told the name of each port through which a request gets no answer.
	Unanswered func(port string)
}

// Use replaces the ports. Connections are not kept, as their routes may have changed.
func (t *transport) Use(uplinks []reach.Uplink) {
	tallies := map[string]Tally{}
	for _, w := range t.ways {
		if tallies[w.Port.Name] = w.tally; w.web != nil {
			w.web.CloseIdleConnections()
		}
	}
	t.ways = nil
	if address, _ := netip.ParseAddr(t.server.Hostname()); address.IsLoopback() || t.server.Hostname() == "localhost" {
		uplinks = []reach.Uplink{{}}
		uplinks[0].Port.Name = "lo"
	}
	for _, u := range uplinks {
		tally := tallies[u.Port.Name]
		tally.Interface = cmp.Or(u.Port.Interface, u.Port.Name)
		t.ways = append(t.ways, &way{Uplink: u, tally: tally})
	}
}

type reply struct {
	code int
	body []byte
}

// refusal says what a reply with the wrong code has said, as one short line.
func (r reply) refusal() error {
	said := strings.Join(strings.Fields(string(r.body[:min(len(r.body), 120)])), " ")
	if said == "" || strings.EqualFold(said, http.StatusText(r.code)) {
		return fmt.Errorf("the answer is %d %s", r.code, http.StatusText(r.code))
	}
	return fmt.Errorf("the answer is %d %s: %q", r.code, http.StatusText(r.code), said)
}

// send is a GET without a body. Any whole answer of the controller's ends the search for a port.
func (t *transport) send(ctx context.Context, path string, body []byte, limit int64) (reply, error) {
	var reasons []string
	var poor reply
	var poorErr error
	shunned := func(w *way) int { return map[bool]int{true: 1}[time.Since(w.failed) < shunning] }
	for _, w := range slices.SortedStableFunc(slices.Values(t.ways), func(a, b *way) int { return shunned(a) - shunned(b) }) {
		answer, err := t.sendThrough(ctx, w, path, body, limit)
		ofProxy := w.Proxy != nil && slices.Contains([]int{http.StatusProxyAuthRequired, http.StatusBadGateway, http.StatusGatewayTimeout}, answer.code)
		if ctx.Err() != nil {
			return answer, err
		}
		if answer.code != 0 && !errors.Is(err, errCutOff) && !ofProxy {
			w.tally.Successes, w.tally.LastSuccess = w.tally.Successes+1, time.Now()
			return answer, err
		}
		w.tally.Failures, w.tally.LastFailure = w.tally.Failures+1, time.Now()
		if answer.code != 0 {
			poor, poorErr = answer, err
		}
		if t.Unanswered != nil && w.Unready == "" {
			t.Unanswered(w.Port.Name)
		}
		w.failed, reasons = time.Now(), append(reasons, fmt.Sprintf("port %q: %v", w.Port.Name, err))
	}
	if poor.code != 0 {
		return poor, poorErr
	}
	if len(reasons) == 0 {
		reasons = []string{"nim has reported no management port"}
	}
	slices.Sort(reasons)
	return reply{}, fmt.Errorf("%w: %s", ErrUnreachable, strings.Join(reasons, "; "))
}

// ErrUnreachable is in the error of a request that has had no answer through any port.
var ErrUnreachable = errors.New("no contact")

var (
	errSilence  = errors.New("no answer in time")
	errCutOff   = errors.New("the reply is cut off")
	errTooLarge = errors.New("the reply is past the limit")
)

func (t *transport) sendThrough(ctx context.Context, w *way, path string, body []byte, limit int64) (_ reply, err error) {
	if w.Unready != "" {
		return reply{}, errors.New(w.Unready)
	}
	if w.web == nil {
		if w.web, err = (reach.Sender{Port: w.Port}).Web(t.server, t.ca, w.Proxy, connectTimeout); err != nil {
			return reply{}, err
		}
		w.web.IdleConnTimeout, w.web.DisableCompression = 20*time.Second, true
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wholeTimeout, errSilence)
	defer cancel()
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	watchdog := time.AfterFunc(silenceTimeout+time.Duration(len(body))*time.Second/slowestUpload, func() { abandon(errSilence) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == nil], t.server.String()+identity.APIPath+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/x-proto-binary")
	// This lets it be sent again if the server has closed a kept connection. It is not sent itself.
	request.Header["Idempotency-Key"] = nil
	response, err := w.web.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	answer := reply{code: response.StatusCode}
	answer.body, err = io.ReadAll(io.LimitReader(progress{response.Body, func() { watchdog.Reset(silenceTimeout) }}, limit+1))
	switch {
	case err != nil:
		return answer, fmt.Errorf("%w: %w", errCutOff, err)
	case int64(len(answer.body)) > limit:
		return answer, fmt.Errorf("%w of %d MiB", errTooLarge, limit>>20)
	}
	return answer, nil
}

// progress tells of each read.
type progress struct {
	io.Reader
	made func()
}

func (p progress) Read(buffer []byte) (int, error) {
	defer p.made()
	return p.Reader.Read(buffer)
}
