package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// These commands stand in for Docker's daemon. They send what version 20.10 sends, in its order, to the socket in ./plugins.d.

func init() {
	commandSets = append(commandSets, func(add func(string, int, command)) {
		add("docker", 2, dockerCommand(func(s *script, args []string) error {
			_, err := s.callDriver(args[0], args[1])
			return err
		}))
		add("docker-start", 2, dockerCommand((*script).dockerStart))
		add("docker-stop", 2, dockerCommand((*script).dockerStop))
	})
}

func dockerCommand(run func(*script, []string) error) command {
	return func(s *script, negated bool, args []string) {
		if err := run(s, args); (err != nil) != negated {
			s.ts.Fatalf("unexpected result: %v", err)
		}
	}
}

// driverReply has the fields of all of a driver's replies.
type driverReply struct {
	Err, Error           string
	Interface            dockerInterface
	InterfaceName        struct{ SrcName, DstPrefix string }
	Gateway, GatewayIPv6 string
	StaticRoutes         []struct{ Destination, NextHop string }
}

type dockerInterface struct{ Address, AddressIPv6, MacAddress string }

// callDriver makes one call, and prints the reply.
func (s *script) callDriver(method, body string) (reply driverReply, err error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", s.ts.MkAbs("plugins.d/holdfast.sock"))
	}}}
	response, err := client.Post("http://plugin/"+method, "", strings.NewReader(body))
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.TeeReader(response.Body, s.ts.Stdout())).Decode(&reply); err != nil || response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("%s: %s: %w", method, response.Status, err)
	}
	failure := reply.Err
	if strings.HasPrefix(method, "IpamDriver.") {
		failure = reply.Error
	}
	if failure != "" {
		err = fmt.Errorf("%s: %s", method, failure)
	}
	return reply, err
}

// callAbout makes a call about the endpoint that has a container's name as its ID. more has further members of the call.
func (s *script) callAbout(network, name, method, more string) (driverReply, error) {
	return s.callDriver("NetworkDriver."+method, fmt.Sprintf(`{"NetworkID":%q,"EndpointID":%q%s}`, network, name, more))
}

// docker-start NETWORK CONTAINER [INTERFACE [PORTS]] starts a container in a new namespace ./CONTAINER. INTERFACE has what Docker has
// chosen, and PORTS the port bindings, both in the protocol's JSON.
func (s *script) dockerStart(args []string) error {
	args = append(args, "", "")
	network, name := args[0], args[1]
	var chosen dockerInterface
	s.ts.Check(json.Unmarshal([]byte(cmp.Or(args[2], "{}")), &chosen))
	sent, _ := json.Marshal(chosen)
	options := fmt.Sprintf(`,"Options":{"com.docker.network.endpoint.exposedports":[],"com.docker.network.portmap":%s}`, cmp.Or(args[3], "[]"))
	created, err := s.callAbout(network, name, "CreateEndpoint", `,"Interface":`+string(sent)+options)
	if err != nil {
		return err
	}
	merge := func(own, drivers string) string {
		if own != "" && drivers != "" {
			s.ts.Fatalf("the driver has answered %s with %s, which Docker refuses", own, drivers)
		}
		return own + drivers
	}
	given := created.Interface
	chosen = dockerInterface{merge(chosen.Address, given.Address), merge(chosen.AddressIPv6, given.AddressIPv6), merge(chosen.MacAddress, given.MacAddress)}
	joined, err := s.callAbout(network, name, "Join", fmt.Sprintf(`,"SandboxKey":%q`, s.ts.MkAbs(name))+options)
	if err == nil && joined.Gateway != "" {
		_, err = s.callAbout(network, name, "ProgramExternalConnectivity", options)
	}
	if err != nil {
		_, _ = s.callAbout(network, name, "Leave", "")
		_, _ = s.callAbout(network, name, "DeleteEndpoint", "")
		return err
	}
	_, err = s.callAbout(network, name, "EndpointOperInfo", "")
	s.takeLink(name, chosen, joined)
	return err
}

// takeLink makes a container's namespace, which Docker does only after Join, and moves the link there.
func (s *script) takeLink(name string, chosen dockerInterface, joined driverReply) {
	s.ts.Check(s.runtime().create(name))
	source := joined.InterfaceName.SrcName
	s.on(false, []string{"node", "ip", "link", "set", source, "netns", s.ts.MkAbs(name)})
	steps := []string{fmt.Sprintf("ip link set %s name eth0 address %s alias %s", source, chosen.MacAddress, source)}
	addIf := func(value, format string) {
		if value != "" {
			steps = append(steps, fmt.Sprintf(format, value))
		}
	}
	addIf(chosen.Address, "ip address add %s dev eth0")
	addIf(chosen.AddressIPv6, "ip address add %s dev eth0 nodad")
	steps = append(steps, "ip link set eth0 up")
	for _, route := range joined.StaticRoutes {
		steps = append(steps, "ip route add "+route.Destination+" via "+route.NextHop)
	}
	addIf(joined.Gateway, "ip route add default via %s")
	addIf(joined.GatewayIPv6, "ip -6 route add default via %s")
	s.on(false, []string{"./" + name, "sh", "-ec", strings.Join(steps, "\n")})
}

// docker-stop NETWORK CONTAINER stops a container. As Docker does, it goes on after a call that fails.
func (s *script) dockerStop(args []string) error {
	network, name := args[0], args[1]
	_, revokeErr := s.callAbout(network, name, "RevokeExternalConnectivity", "")
	_, leaveErr := s.callAbout(network, name, "Leave", "")
	const giveBack = `ip link set eth0 down; ip link set eth0 name "$1"; ip link set "$1" netns "$0"`
	s.on(false, []string{"./" + name, "sh", "-ec", `set -- $(ip link show eth0 | sed -n 's/^ *alias //p');` + giveBack, string(s.Node)})
	_, deleteErr := s.callAbout(network, name, "DeleteEndpoint", "")
	s.ts.Check(s.runtime().destroy(s.place("./" + name)))
	return cmp.Or(revokeErr, leaveErr, deleteErr)
}
