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

// The metrics of the node as a whole.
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

// trafficMetrics is the metrics that ports, networks and apps have in common.
type trafficMetrics struct{ bytes, packets, drops metric }

// The metrics of single objects, whose numbers are bounded: see [maxPorts]. A label with the name of a kind has the object's ID.
var (
	omitted            = gauge("omitted_objects", "Objects that have no time series of their own.", "kind")
	countersUnreadable = gauge("counters_unreadable", "1 if the counters of links or rules could not be read for this scrape.")
	flowLogLosses      = counter("flow_log_losses_total", "Connections, dropped packets and DNS answers of which the flow log has no record.", "kind")

	portHealth   = gauge("port_health", "1 for the port's present state of health, and 0 for the other states.", "port", "name", "state")
	portCarrier  = gauge("port_carrier", "1 while the port has a carrier.", "port", "name")
	portBackup   = gauge("port_backup", "1 while the node's default route uses the port because a preferred port fails.", "port", "name")
	portOptional = gauge("port_optional", "1 if the node converges without the port.", "port", "name")
	portErrors   = counter("port_errors_total", "Packets with errors on the port.", "port", "name", "direction")

	portTraffic = trafficMetrics{
		bytes:   counter("port_bytes_total", "Bytes that the port has sent or received.", "port", "name", "direction"),
		packets: counter("port_packets_total", "Packets that the port has sent or received.", "port", "name", "direction"),
		drops:   counter("port_drops_total", "Packets that the port has dropped.", "port", "name", "direction", "cause"),
	}
	networkTraffic = trafficMetrics{
		bytes:   counter("network_bytes_total", "Bytes that the network's apps have sent or received.", "network", "name", "direction"),
		packets: counter("network_packets_total", "Packets that the network's apps have sent or received.", "network", "name", "direction"),
		drops:   counter("network_drops_total", "Dropped packets from or to the network's apps.", "network", "name", "direction", "cause"),
	}
	appTraffic = trafficMetrics{
		bytes:   counter("app_bytes_total", "Bytes that the app has sent or received.", "app", "name", "interface", "direction"),
		packets: counter("app_packets_total", "Packets that the app has sent or received.", "app", "name", "interface", "direction"),
		drops:   counter("app_drops_total", "Dropped packets from or to the app.", "app", "name", "interface", "direction", "cause"),
	}

	ruleConnections = counter("rule_connections_total", "Connections that the rule has allowed.", "app", "name", "interface", "rule")
	rulePackets     = counter("rule_packets_total", "Packets of the connections that the rule has allowed.", "app", "name", "interface", "rule")
	ruleBytes       = counter("rule_bytes_total", "Bytes of the connections that the rule has allowed.", "app", "name", "interface", "rule")
	ruleDrops       = counter("rule_drops_total", "Packets that the rule has dropped.", "app", "name", "interface", "rule")
)
