package eveapi

import "time"

// ItemField begins the field of a problem with a config item. Its key follows.
const ItemField = "configItems."

// The config items that set a node's timers, in seconds.
const (
	ConfigInterval  = "timer.config.interval"
	MetricsInterval = "timer.metric.interval"
	InfoInterval    = "timer.deviceinfo.interval"
	TrialLength     = "timer.port.testduration"
	TrialRetry      = "timer.port.testbetterinterval"
)

// Timers has the default of each.
var Timers = map[string]time.Duration{
	ConfigInterval: time.Minute, MetricsInterval: time.Minute, InfoInterval: 10 * time.Minute, TrialLength: 40 * time.Second, TrialRetry: 5 * time.Minute,
}

// AnyEthernet is the config item that lets a stranded node try DHCP on every Ethernet interface.
const AnyEthernet = "network.fallback.any.eth"

// IsNodeItem reports whether a config item is one that the node follows, although no object of a config has it.
func IsNodeItem(key string) bool { return Timers[key] != 0 || key == AnyEthernet }
