package explain

import (
	"github.com/holdfast-edge/holdfast/internal/lists"
	"github.com/holdfast-edge/holdfast/internal/model/acl"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// fromNode follows a connection that a program on the node opens.
func (t *tracer) fromNode() bool {
	if t.Remote == acl.Localhost {
		if server, p := t.publishedOnLocalhost(); server != nil {
			return t.forwardFromLocalhost(server, p)
		}
	}
	for _, port := range t.site.Ports {
		if port.Usable() && portHas(*port.Status, t.Remote) {
			if server, p := t.published(t.up, port, t.Remote, false); server != nil {
				return t.forward(server, p, port, t.Remote)
			}
		}
	}
	network := t.remoteNetwork()
	switch {
	case t.Remote.IsLoopback(), t.isPortAddress(t.Remote), network != nil && t.Remote == network.GatewayFor(t.Remote):
		return t.pass("%s is the node's own address", t.Remote)
	case network == nil:
		return t.fromNodeToOutside()
	}
	t.Route = network.SubnetFor(t.Remote).String()
	t.pass("leaves from %s on network %q", network.GatewayFor(t.Remote), network.Name)
	if server := t.ownerOf(network, t.Remote); server != nil {
		return t.asServer(server, network.GatewayFor(t.Remote))
	}
	return t.refuse("no app has address %s", t.Remote)
}

// fromNodeToOutside follows the node's own routes, which other programs may have added to.
func (t *tracer) fromNodeToOutside() bool {
	link := t.LinkTo(t.Remote)
	port := lists.First(t.site.Ports, func(p *site.Port) bool { return p.Status != nil && p.Status.Link() == link })
	switch {
	case link == "":
		return t.refuse("the node has no route to %s", t.Remote)
	case port == nil:
		return t.pass("leaves by interface %q, which is no port of the config", link)
	}
	t.Trace.Port = port.Name
	// The node reaches an app on a switch network through the network's port.
	server := lists.First(t.up, func(i *site.Interface) bool { return i.Net.Bridged() && t.hasAddress(i, t.Remote) })
	switch {
	case server != nil && port.InSubnet(t.Remote):
		return t.pass("leaves by port %q", port.Name) && t.asServer(server, port.AddressFor(t.Remote))
	case !port.Status.Carrier:
		return t.refuse("leaves by port %q, which has no carrier", port.Name)
	case port.Status.Health.Backup:
		return t.pass("leaves by port %q, which is a backup", port.Name)
	}
	return t.pass("leaves by port %q", port.Name)
}

// toNode follows a connection to one of the node's own addresses.
func (t *tracer) toNode() bool {
	if t.Remote.IsLoopback() || t.isPortAddress(t.Remote) {
		return t.fromNode()
	}
	if network := t.remoteNetwork(); network != nil && t.ArrivesOn == "" {
		client, gateway := t.ownerOf(network, t.Remote), network.GatewayFor(t.Remote)
		if client == nil {
			return t.refuse("no app has address %s", t.Remote)
		}
		return t.asClient(client, gateway) && t.pass("reaches the node itself at %s", gateway)
	}
	ports := t.arrivalPorts()
	for _, port := range ports {
		if server, p := t.published(t.up, port, t.Remote, false); server != nil {
			return t.forward(server, p, port, t.Remote) && t.routeBack(server.Net, port)
		}
	}
	port := lists.First(ports, func(p *site.Port) bool { return p.Carries(t.Remote) && p.Status.Carrier })
	if port == nil {
		return t.refuse("no port that it could arrive on has a carrier and an address")
	}
	t.Trace.Port = port.Name
	return t.pass("arrives on port %q", port.Name) && t.pass("reaches the node itself")
}
