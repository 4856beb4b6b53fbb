package eveapi

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// ItemField is the prefix of the field name in a problem report about a config item. The item's key follows the prefix.
const ItemField = "configItems."

// The config items that set a node's timers, in seconds.
const (
	ConfigInterval  = "timer.config.interval"
	MetricsInterval = "timer.metric.interval"
	InfoInterval    = "timer.deviceinfo.interval"
	TrialLength     = "timer.port.testduration"
	TrialRetry      = "timer.port.testbetterinterval"
	FlowLogInterval = "ext.flowlog.interval"
)

// Timers has the default of each timer.
var Timers = map[string]time.Duration{
	ConfigInterval: time.Minute, MetricsInterval: time.Minute, InfoInterval: 10 * time.Minute, TrialLength: 40 * time.Second, TrialRetry: 5 * time.Minute,
	FlowLogInterval: 2 * time.Minute,
}

// AnyEthernet is the config item that lets a node that has lost its controller try DHCP on every Ethernet interface.
const AnyEthernet = "network.fallback.any.eth"

// The config items that say which device logs are sent, and how soon.
const (
	RemoteLogLevel = "debug.default.remote.loglevel"
	FastLogUpload  = "newlog.allow.fastupload"
)

// IsNodeItem reports whether a config item sets something for the node itself, and not for an object of the config.
func IsNodeItem(key string) bool {
	return Timers[key] != 0 || key == AnyEthernet || key == RemoteLogLevel || key == FastLogUpload
}

// The config items that switch something on or off for all objects of a config.
const (
	Maintenance = "maintenance.mode"
	MSSClamping = "app.enable.tcp.mss.clamping"
	VendorClass = "dhcp.enable.vendorclassid"
)

// ParseSwitch reads the value of an item that is on or off, in EVE's words or as a boolean. It returns
// defaultValue for "none", for an empty value, and together with an error for any unknown value.
func ParseSwitch(text string, defaultValue bool) (bool, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "enabled", "enable", "on":
		return true, nil
	case "disabled", "disable", "off":
		return false, nil
	case "none", "":
		return defaultValue, nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return defaultValue, errors.New("it is not enabled or disabled; the default is used")
	}
	return on, nil
}

// SwitchItem returns the setting of an on/off config item. As in EVE, the last entry with its key counts.
func (c *EdgeDevConfig) SwitchItem(key string, defaultValue bool) (bool, error) {
	var text string
	for _, item := range c.GetConfigItems() {
		if item.GetKey() == key {
			text = item.GetValue()
		}
	}
	return ParseSwitch(text, defaultValue)
}

// InMaintenance reports whether all apps are to be inactive. The config item overrides the maintenance_mode field.
func InMaintenance(c *EdgeDevConfig) bool {
	on, _ := c.SwitchItem(Maintenance, c.GetMaintenanceMode())
	return on
}

// IsSwitch reports whether a config item is one of those that [EdgeDevConfig.SwitchItem] reads.
func IsSwitch(key string) bool { return key == Maintenance || key == MSSClamping || key == VendorClass }
