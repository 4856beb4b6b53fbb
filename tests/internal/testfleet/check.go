package testfleet

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// checker reads reports as eden and EVE's test suite do, and keeps what would crash or mislead them.
// Adam stores any report, so a fault does not change the answer.
type checker struct {
	faults map[string]bool
	// timestamps has the config_timestamp of each config that has been served, and unstamped is true if one had none.
	timestamps     []time.Time
	lacksTimestamp bool
	// delivered is true while the node's polls say that it has a config.
	delivered bool
}

// Faults says what has been wrong with the node's reports so far, if anything.
func (c *Controller) Faults() (err error) {
	c.locked(func() {
		for _, fault := range slices.Sorted(maps.Keys(c.checker.faults)) {
			err = errors.Join(err, errors.New("a report is not as EVE's tools need it: "+fault))
		}
	})
	return err
}

func (c *checker) require(holds bool, format string, args ...any) {
	if !holds {
		c.faults[fmt.Sprintf(format, args...)] = true
	}
}

func (c *checker) noteServed(config *eveapi.EdgeDevConfig) {
	if timestamp := config.GetConfigTimestamp(); timestamp.GetSeconds() <= 0 {
		c.lacksTimestamp = true
	} else if !slices.ContainsFunc(c.timestamps, timestamp.AsTime().Equal) {
		c.timestamps = append(c.timestamps, timestamp.AsTime())
	}
}

func (c *checker) addresses(field string, list []string) {
	for _, text := range list {
		_, err := netip.ParseAddr(text)
		c.require(err == nil, "%s has %q, which is not a bare address", field, text)
	}
}

func (c *checker) info(m *eveapi.ZInfoMsg) {
	c.require(m.GetAtTimeStamp().GetSeconds() > 0, "an info message has no atTimeStamp")
	switch kind := m.GetZtype(); {
	case kind == eveapi.ZInfoTypes_ZiDevice && m.GetDinfo() != nil:
		c.device(m.GetDinfo())
	case kind == eveapi.ZInfoTypes_ZiNetworkInstance && m.GetNiinfo().GetNetworkID() != "":
		c.network(m.GetNiinfo())
	case kind == eveapi.ZInfoTypes_ZiApp && m.GetAinfo().GetAppID() != "":
		for _, i := range m.GetAinfo().GetNetwork() {
			c.addresses("an app's IPAddrs", i.GetIPAddrs())
			c.require(len(i.GetDefaultRouters()) > 0, "an app's interface has no entry in defaultRouters")
		}
	default:
		c.require(false, "an info message of type %s lacks its object", kind)
	}
}

func (c *checker) device(d *eveapi.ZInfoDevice) {
	c.require(d.GetMachineArch() != "" && d.GetCpuArch() != "", "the device lacks machineArch or cpuArch")
	c.require(d.GetMemory() > 0 && d.GetNcpu() > 0, "the device lacks memory or ncpu")
	c.require(d.GetBootTime() != nil && d.GetLastRebootTime() != nil, "the device lacks bootTime or lastRebootTime")
	c.require(d.GetCapabilities() != nil, "the device has no capabilities")
	c.require(len(d.GetSwList()) > 0 && d.GetSwList()[0].GetActivated(), "swList does not begin with the running software")
	c.require(d.GetMaintenanceMode() == (d.GetState() == eveapi.ZDeviceState_ZDEVICE_STATE_MAINTENANCE_MODE), "maintenance_mode and state disagree")
	for _, i := range d.GetNetwork() {
		c.addresses("the device's IPAddrs", i.GetIPAddrs())
	}
	configs := d.GetSystemAdapter().GetStatus()
	c.require(int(d.GetSystemAdapter().GetCurrentIndex()) < len(configs), "currentIndex names no config of the ports")
	for _, ports := range configs {
		c.require(slices.Contains([]string{"zedagent", "bootstrap", "override", "lastresort"}, ports.GetKey()), "a config of the ports has the key %q", ports.GetKey())
		for _, port := range ports.GetPorts() {
			c.port(port)
		}
	}
}

func (c *checker) port(p *eveapi.DevicePort) {
	c.addresses("a port's IPAddrs", p.GetIPAddrs())
	c.addresses("a port's defaultRouters", p.GetDefaultRouters())
	c.require(len(p.GetIPAddrs()) == 0 || p.GetSubnet() != "", "port %q has addresses and no subnet", p.GetName())
	if bond := p.GetBondStatus(); bond != nil {
		c.require(bond.GetMiiMonitor() != nil && bond.GetArpMonitor() != nil, "bond %q lacks its monitors", p.GetName())
	}
}

func (c *checker) network(n *eveapi.ZInfoNetworkInstance) {
	hasGateway := false
	for _, entry := range n.GetIpAssignments() {
		c.addresses("ipAssignments", entry.GetIpAddress())
		_, err := net.ParseMAC(entry.GetMacAddress())
		c.require(err == nil, "ipAssignments has the MAC %q", entry.GetMacAddress())
		hasGateway = hasGateway || slices.Contains(entry.GetIpAddress(), n.GetBridgeIPAddr())
	}
	if n.GetActivated() {
		c.require(n.GetBridgeNum() > 0, "network %q has no bridgeNum", n.GetDisplayname())
		c.require(hasGateway || n.GetBridgeIPAddr() == "", "network %q lacks its gateway in ipAssignments", n.GetDisplayname())
	}
	for _, adapter := range n.GetAssignedAdapters() {
		c.require(slices.Contains(n.GetPorts(), adapter.GetName()), "network %q has adapter %q, which is none of its ports", n.GetDisplayname(), adapter.GetName())
	}
}

func (c *checker) metrics(m *eveapi.ZMetricMsg) {
	c.require(m.GetAtTimeStamp().GetSeconds() > 0, "the metrics have no atTimeStamp")
	for _, app := range m.GetAm() {
		c.require(app.GetCpu() != nil, "app %q has no appMetric.cpu, on which eden crashes", app.GetAppName())
	}
	if received := m.GetDm().GetLastReceivedConfig(); c.delivered {
		c.require(received != nil, "the metrics have no last_received_config")
		c.require(received == nil || c.lacksTimestamp || slices.ContainsFunc(c.timestamps, received.AsTime().Equal), "last_received_config is no config's config_timestamp")
	}
}
