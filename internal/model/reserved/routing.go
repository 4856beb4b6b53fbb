package reserved

// The protocol of a route or policy routing rule says which service made it.
const (
	RouterProtocol = 104 // zedrouter
	PortProtocol   = 105 // nim
)

// The node's routing tables.
const (
	// AppsTable has a route to every local network. AppsTable plus a network's number is that
	// network's own table, which has its routes to the ports.
	AppsTable = 104_000
	// FirstPortTable plus a number below PortTables is the table for traffic from a port's own addresses.
	FirstPortTable = 110_000
	PortTables     = 9973
	// FirstReturnTable plus a port's route number (see [RouteMark]) is the table for replies from its published ports.
	FirstReturnTable = 120_000
)

// The priorities of the node's policy routing rules.
const (
	// RouterAppPriority sends traffic for another network through a router app.
	RouterAppPriority = 1039
	// AppsPriority looks up AppsTable.
	AppsPriority = 1040
	// ReturnPriority sends a reply out by the port that its fwmark names.
	ReturnPriority = 1041
	// NetworkPriority looks up the table of the network that a packet comes from, on a node with few networks.
	NetworkPriority = 1042
	// BehindRouterPriority sends traffic from a port to the hosts behind a router app.
	BehindRouterPriority = 1043
	// PortPriority is the first of three rules for each address of a port. They come shortly before
	// the main table's rule, so that other programs' rules go first.
	PortPriority = 32000
)

// On a node with many networks, the rules with these priorities replace the rules with [NetworkPriority]. They form a search
// tree of goto rules, by source address.
const (
	// OwnTrafficPriority sends the node's own traffic to TreeEndPriority.
	OwnTrafficPriority = 1044
	// TreeRootPriority is the priority of the tree's root.
	TreeRootPriority = 1045
	// RouterNetworkPriority looks up the table of a network with a router app, whose packets may have any source.
	RouterNetworkPriority = 1046
	// TreeMissPriority sends what the root has not matched to AllNetworksPriority.
	TreeMissPriority = 1047
	// FirstBranchPriority to LastBranchPriority are for the other nodes of the tree, one for each.
	FirstBranchPriority = 1048
	LastBranchPriority  = 1197
	// AllNetworksPriority looks up the table of the network that a packet comes from, if no rule of the tree has done so.
	AllNetworksPriority = 1198
	// TreeEndPriority is the priority of a rule that does nothing. The rule exists because a goto needs a target.
	TreeEndPriority = 1199
)

// The metrics in the tables of networks and of replies.
const (
	// ConfiguredMetric is for a route from the config, which wins over a port's own subnet.
	ConfiguredMetric = 1
	// ConnectedMetric is the lowest for a port's own routes: its subnets, its gateway and those from DHCP.
	ConnectedMetric = 2
	// UnreachableMetric is for the unreachable default route that keeps a network out of the main table.
	UnreachableMetric = 1 << 20
)

// The metrics in the main table. They are high, so that a route which another program makes on
// purpose, such as a VPN's, is preferred.
const (
	// FailoverMetric is for the extra default route through a port that takes over. The ports' own routes keep their metrics, as
	// the kernel updates a route from a router advertisement only when the next advertisement arrives.
	FailoverMetric = FirstPortMetric - 1
	// FirstPortMetric is the lowest for a port's routes. Each step in cost adds MetricsPerCost.
	FirstPortMetric = 100_000
	MetricsPerCost  = 1000
	// NoCarrierMetric is added to put a port's routes behind those of all ports that have a carrier.
	NoCarrierMetric = 600_000
)

// The numbers inside an app's network namespace.
const (
	// InAppBase plus an interface's index is its route metric, its routing table and its first rule's priority.
	InAppBase = 1040
	// InAppRuleStride is the distance in priority between the rules of one interface.
	InAppRuleStride = 10000
)

// Conntrack zones. A network's zone is the first zone of its back end plus the network's number.
const (
	FirstLinuxZone = 0x6800
	FirstOVSZone   = 0x7000
	// Zones is the size of either range.
	Zones = 0x800
)
