package ovs

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/openflow"
	"github.com/holdfast-edge/holdfast/pkg/config"
	flowsource "github.com/holdfast-edge/holdfast/zedrouter/internal/flows"
)

func TestOnlyALostConnectionCountsAsUnavailable(t *testing.T) {
	logging := &site.Site{Networks: []*site.Network{{Network: config.Network{Backend: config.OVS}, Number: 1}}}
	for name, test := range map[string]struct {
		reply       []byte
		unavailable bool
	}{
		"no reply":            {nil, true},
		"a refusal":           {[]byte{1, 1, 0, 12, 0, 0, 0, 1, 0, 1, 0, 2}, false},
		"a malformed message": {[]byte{1, 17, 0, 4, 0, 0, 0, 1}, false},
	} {
		socket := filepath.Join(t.TempDir(), "s")
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			defer func() { _ = listener.Close() }()
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.ReadAtLeast(conn, make([]byte, 256), 1)
				_, _ = conn.Write(test.reply)
				_ = conn.Close()
			}
		}()
		// As for OVS's own tools, the directory's path may be too long for a socket address.
		longDir := filepath.Join(t.TempDir(), strings.Repeat("d", 120))
		if err := os.Symlink(filepath.Dir(socket), longDir); err != nil {
			t.Fatal(err)
		}
		_, err = (&source{bridge: openflow.Bridge(filepath.Join(longDir, filepath.Base(socket)))}).read(logging)
		if err == nil || errors.Is(err, flowsource.ErrUnavailable) != test.unavailable {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}
