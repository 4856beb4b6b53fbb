package compat

import (
	"path"
	"slices"
	"testing"
)

// They use the types of packages kernel, ledger and nft, so only their own imports can be checked.
func TestZedrouterIntentAndFirewallImportNoWayToTheSystem(t *testing.T) {
	forbidden := []string{"os", "exec", "net", "syscall", "time", "rand", "netlink", "pubsub", "persist", "store", "service", "driver", "serve"}
	for _, dir := range []string{"zedrouter/internal/intent", "zedrouter/internal/firewall"} {
		if source(t)[dir] == nil {
			t.Fatalf("there is no package %s", dir)
		}
		for imported := range source(t)[dir].Imports {
			if slices.Contains(forbidden, path.Base(imported)) {
				t.Errorf("%s imports %s", dir, imported)
			}
		}
	}
}
