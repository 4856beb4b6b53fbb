package store

import "github.com/holdfast-edge/holdfast/internal/lists"

// The names of the services.
const (
	Zedagent  = "zedagent"
	Nim       = "nim"
	Zedrouter = "zedrouter"
	Devicemgr = "devicemgr"
)

type service struct {
	name         string
	statusTopics []string
	// statusEndsWithBoot keeps the status in the runtime directory instead of under persist.
	statusEndsWithBoot bool
}

// services lists the services, in the order in which a config reaches them.
var services = []service{
	{name: Zedagent},
	{name: Nim, statusTopics: []string{PortStatus, ProbeStatus}},
	{name: Zedrouter, statusTopics: []string{NetworkStatus, AppStatus}},
	// After a reboot, a VF's address or IOMMU group may be another device's.
	{name: Devicemgr, statusTopics: []string{DeviceStatus, ClaimStatus}, statusEndsWithBoot: true},
}

// Services lists the names of all services, in the order in which a config reaches them.
var Services = lists.Map(services, func(s service) string { return s.name })
