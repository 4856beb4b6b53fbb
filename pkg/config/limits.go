package config

import (
	"encoding/json"
	"fmt"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// The limits of app interfaces, which those of containers count towards.
const (
	MaxInterfaces           = 5000
	MaxInterfacesPerNetwork = 1000
)

const (
	maxDepth    = 64
	maxPorts    = 1000
	maxDevices  = 1000
	maxNetworks = 1000
	maxRules    = 100_000
	maxNameSize = 128
	// maxValues stops a small file whose aliases stand for a huge one.
	maxValues = 4_000_000
	// maxStoredSize leaves room for the key under which an object is stored.
	maxStoredSize = pubsub.MaxObjectSize - 2048
)

// pastLimits lists the limits that the config as a whole is past.
func pastLimits(c Config) []Problem {
	var problems []Problem
	check := func(at Place, count, limit int, what string) {
		if count > limit {
			problems = append(problems, at.problem("%d %s is past the limit of %d", count, what, limit))
		}
	}
	interfaces, rules, members := 0, 0, map[string]int{}
	for _, app := range c.Apps {
		interfaces += len(app.Interfaces)
		for _, iface := range app.Interfaces {
			rules += len(iface.ACL) + len(iface.Publish)
			members[iface.Network]++
		}
		check(placeOf(KindApp, app.Object), storedSize(app), maxStoredSize, "bytes in one object")
	}
	for _, network := range c.Networks {
		at := placeOf(KindNetwork, network.Object)
		check(at, members[network.ID], MaxInterfacesPerNetwork, "app interfaces on one network")
		check(at, storedSize(network), maxStoredSize, "bytes in one object")
	}
	for _, port := range c.Ports {
		check(placeOf(KindPort, port.Object), storedSize(port), maxStoredSize, "bytes in one object")
	}
	for _, device := range c.Devices {
		check(placeOf(KindDevice, device.Object), storedSize(device), maxStoredSize, "bytes in one object")
	}
	check(Place{}, len(c.Devices), maxDevices, "devices")
	check(Place{Field: "probe"}, storedSize(c.Probe), maxStoredSize, "bytes in one object")
	check(Place{}, len(c.Ports), maxPorts, "ports")
	check(Place{}, len(c.Networks), maxNetworks, "networks")
	check(Place{}, len(c.Apps), MaxInterfaces, "apps")
	check(Place{}, interfaces, MaxInterfaces, "app interfaces")
	check(Place{}, rules, maxRules, "ACL rules and published ports")
	return problems
}

func storedSize[T Probe | Port | Network | App | Device](object T) int {
	data, _ := json.Marshal(object)
	return len(data)
}

func tooDeep(line int) *Problem {
	return &Problem{Place: Place{Line: line}, Cause: fmt.Sprintf("nesting is past the limit of %d levels", maxDepth)}
}
