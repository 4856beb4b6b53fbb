package main

import (
	"errors"
	"fmt"

	"github.com/holdfast-edge/holdfast/internal/lab"
	"github.com/holdfast-edge/holdfast/tests/internal/labtest"
)

// twoAppsOnOVS is a format that takes the value of flow_log.
const twoAppsOnOVS = onlyPort + `networks: [{name: lan, backend: ovs, subnet: 198.18.0.0/24, gateway: 198.18.0.254, flow_log: %t}]
apps:
- {name: client, interfaces: [{network: lan, ip: 198.18.0.2, acl: [action: allow]}]}
- {name: server, interfaces: [{network: lan, ip: 198.18.0.1, acl: [action: allow]}]}
`

func connectionsOnOVS(s *stage) (sides, error) {
	between := func(logs bool) (side, error) {
		b, err := s.runningBox(fmt.Sprintf(twoAppsOnOVS, logs))
		if err != nil {
			return nil, err
		}
		client, err := labtest.App(b.Lab, "client")
		server, serverErr := labtest.App(b.Lab, "server")
		p, pathErr := s.newPath(lab.Place(client.Netns), lab.Place(server.Netns))
		return p.connect, errors.Join(err, serverErr, pathErr)
	}
	work, err := between(true)
	baseline, baselineErr := between(false)
	return sides{work, baseline}, errors.Join(err, baselineErr)
}
