package e2e

import (
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// TestDHCPServers runs the same scenario against each server. It has the server's name in
// $SERVER, and in the condition [server:NAME].
func TestDHCPServers(t *testing.T) {
	for server, scenarios := range map[string][]string{
		"dnsmasq": {"testdata/dhcp/v4.txtar", "testdata/dhcp/v6.txtar"},
		"dhcpd":   {"testdata/dhcp/v4.txtar", "testdata/dhcp/v6.txtar"},
		"udhcpd":  {"testdata/dhcp/v4.txtar"},
	} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			params := scenarioParams(config.Linux, scenarios)
			setUp, holds := params.Setup, params.Condition
			params.Condition = func(condition string) (bool, error) {
				if name, asked := strings.CutPrefix(condition, "server:"); asked {
					return name == server, nil
				}
				return holds(condition)
			}
			params.Setup = func(env *testscript.Env) error {
				env.Setenv("SERVER", server)
				return setUp(env)
			}
			testscript.Run(t, params)
		})
	}
}
