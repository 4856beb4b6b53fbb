package ovsdb_test

import (
	"bytes"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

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
