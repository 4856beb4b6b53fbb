package metrics

import "github.com/prometheus/client_golang/prometheus"

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, labels, nil)
}

func gauge(name, help string, labels ...string) metric {
	return metric{describe(name, help, labels...), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{describe(name, help, labels...), prometheus.CounterValue}
}

// No label names an app, a MAC or an address, so that the number of time series does not grow with the workload.
var (
	converged      = gauge("converged", "1 while the node matches its config.")
	generation     = gauge("generation", "The generation of the config.")
	warnings       = gauge("warnings", "The warnings that the status shows.")
	fallback       = gauge("fallback", "1 while the ports run on an earlier config.")
	onBackup       = gauge("on_backup", "1 while the node's default route has left an unhealthy port for a more costly one.")
	unhealthyPorts = gauge("unhealthy_ports", "Ports whose link, gateway or health test fails, other than optional ones without a link.")
	lastContact    = gauge("controller_last_contact_timestamp_seconds", "When the controller last answered, or 0 if it has not since boot.")
	objects        = gauge("objects", "Ports, networks, apps and devices.", "kind", "state")
	mismatches     = gauge("device_mismatches", "Devices that are not as their config asks.")
	running        = gauge("service_running", "1 while the service runs.", "service")
	stale          = gauge("service_stale", "1 while the service's status is not current: it is stopped, starting, frozen or hangs.", "service")
	lag            = gauge("generation_lag", "How many generations the service is behind.", "service")
	freeAddresses  = gauge("free_addresses", "IPv4 addresses left in the pool of a local network.", "network")
	repairs        = counter("repairs_total", "Changes by other programs that the service has undone since boot.", "service")
	restarts       = counter("restarts_total", "Starts of the service since boot, after the first.", "service")
	aclDrops       = counter("acl_drops_total", "Packets that an ACL has refused.", "backend")
	reconciling    = describe("reconcile_seconds", "The time from reading a config to having carried it out.", "service")
)
