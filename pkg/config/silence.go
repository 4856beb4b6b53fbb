package config

import (
	"fmt"
	"slices"
	"strings"
)

// warningCodes has the code of every warning. A test compares the list with docs/codes.md.
var warningCodes = []string{
	"address-conflict", "allocations-not-stored", "backup-port", "card-records-not-stored", "cdi-not-written", "config-not-taken",
	"contact-not-stored", "containers-not-stored", "docker-not-served", "flow-log-incomplete", "events-not-stored",
	"foreign-firewall", "foreign-setting", "host-sets-not-pruned",
	"kernel-unreadable", "kubelet-unreachable", "learnt-not-stored", "leases-not-stored", "ledger-not-stored", "lldp-unavailable",
	"mtu-too-large", "no-config", "no-default-route", "pci-unreadable", "persist-not-writable", "pod-allocations-not-stored", "port-unhealthy",
	"resolv-conf-not-written", "runtime-not-writable", "state-unreadable", "status-not-stored", "store-damaged", "store-not-repaired",
	"store-unreadable", "trial-not-stored", "usage-not-stored",
}

func (c *Config) silenceKey(m *mapping) {
	if listKey(m, "silence", &c.Silence, parseWarningCode); !m.writing() {
		slices.Sort(c.Silence)
		c.Silence = slices.Compact(c.Silence)
	}
}

func parseWarningCode(text string) (string, error) {
	if code := strings.ToLower(text); slices.Contains(warningCodes, code) {
		return code, nil
	}
	return "", fmt.Errorf("%.80q is not the code of a warning%s", text, suggest(text, warningCodes))
}
