package ovsdb_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/ovsdb"
)

func TestAnAnswerPastTheLimitIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db.sock")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = conn.Write([]byte(`{"result":"`))
		for range 65 {
			_, _ = conn.Write(bytes.Repeat([]byte("a"), 1<<20))
		}
	}()
	var rows []struct{}
	err = ovsdb.Client("unix:"+path).Transact(t.Context(), ovsdb.Select("Bridge", &rows, nil))
	if !strings.Contains(fmt.Sprint(err), "past the limit of 64 MiB") {
		t.Errorf("the error is %v", err)
	}
}

func TestARefusalReadsTheSameAtEachTry(t *testing.T) {
	refusal := func(uuid string) string {
		return ovsdb.Refusal{Kind: ovsdb.ConstraintViolation, Details: "First row, with UUID " + uuid + ", was inserted by this transaction."}.Error()
	}
	if first, second := refusal("0b0f7a52-6a0e-4b0c-9d55-0c4f5a6b7c8d"), refusal("9e1d3c2b-1111-4222-8333-444455556666"); first != second {
		t.Errorf("%q, and then %q", first, second)
	}
}

// pastDeadline has a deadline that has passed but is never done, so that a test chooses the error that comes after it.
type pastDeadline struct {
	context.Context
	passed *atomic.Bool
}

func (c pastDeadline) Deadline() (time.Time, bool) { return time.Unix(1, 0), c.passed.Load() }

func TestOnlyATimeoutOfTheWaitIsBlamedOnVswitchd(t *testing.T) {
	for name, c := range map[string]struct{ answerToWait, want string }{
		"the wait times out":      {`{"result":[{"error":"timed out"}]}`, "ovs-vswitchd has not applied the change in time"},
		"the server refuses":      {`{"result":[{"error":"syntax error"}]}`, "OVSDB refuses: syntax error"},
		"the server goes away":    {"", "ovsdb-server does not answer"},
		"the change is just done": {`{"result":[{}]}`, "<nil>"},
	} {
		path := filepath.Join(t.TempDir(), "db.sock")
		listener, err := net.Listen("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		ctx := pastDeadline{t.Context(), new(atomic.Bool)}
		go func() {
			defer func() { _ = listener.Close() }()
			for i, answer := range []string{`{"result":[{},{"rows":[{"next_cfg":1}]}]}`, c.answerToWait} {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_ = json.NewDecoder(conn).Decode(new(json.RawMessage))
				ctx.passed.Store(i == 1)
				_, _ = conn.Write([]byte(answer))
				_ = conn.Close()
			}
		}()
		if got := fmt.Sprint(ovsdb.Client("unix:" + path).Reconfigure(ctx)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: the error is %s, not %s", name, got, c.want)
		}
	}
}
