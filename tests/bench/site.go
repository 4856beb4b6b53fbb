package main

import (
	"fmt"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

const (
	appsPerNetwork = 5
	rulesPerApp    = 10
	// servedPort is allowed by the last rule of every app.
	servedPort = 5001

	onlyPort = "version: 1\nports: [{name: eth0, addresses: [192.0.2.10/24], gateway: 192.0.2.1}]\n"
)

// site describes local networks behind one port.
type site struct {
	apps int
	// variant sets two sites apart in every name, subnet and rule.
	variant int
	backend config.Backend
	// noFlowLog switches flow logging off, which is on by default.
	noFlowLog bool
}

var (
	large   = site{apps: 500, backend: config.Linux}
	tenth   = site{apps: 50, backend: config.Linux}
	oneApp  = site{apps: 1, backend: config.Linux}
	nothing = site{}
)

func (s site) on(backend config.Backend) site { s.backend = backend; return s }
func (s site) other() site                    { s.variant++; return s }
func (s site) withoutFlowLog() site           { s.noFlowLog = true; return s }

func (s site) text() string {
	var networks, apps strings.Builder
	more := ""
	if s.noFlowLog {
		more = ", flow_log: false"
	}
	for a := range s.apps {
		n := a / appsPerNetwork
		if a%appsPerNetwork == 0 {
			fmt.Fprintf(&networks, "- {name: net%d-%d, port: eth0, subnet: 10.%[1]d.%d.0/24, backend: %s%s}\n", s.variant, n, s.backend, more)
		}
		fmt.Fprintf(&apps, "- name: app%d-%d\n  interfaces:\n  - network: net%[1]d-%[3]d\n    acl:\n", s.variant, a, n)
		for r := 1; r < rulesPerApp; r++ {
			fmt.Fprintf(&apps, "    - {action: allow, protocol: tcp, remote: 198.19.%d.0/24, remote_port: %d}\n", 10*s.variant+r, 1000+a)
		}
		fmt.Fprintf(&apps, "    - {action: allow, protocol: tcp, remote: 198.18.%d.0/24, remote_port: %d}\n", s.variant, servedPort)
	}
	return onlyPort + "networks:\n" + networks.String() + "apps:\n" + apps.String()
}
