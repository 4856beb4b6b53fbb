package docker

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/holdfast-edge/holdfast/internal/model/ipam"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/store/container"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var (
	prefix, address = netip.MustParsePrefix, netip.MustParseAddr
	lan             = config.Network{
		Object: config.Object{Name: "lan"}, Type: config.Local, Subnet: prefix("10.1.0.0/29"), Gateway: address("10.1.0.6"), Subnet6: prefix("fd00:1::/64"),
	}
)

func newServer(t *testing.T, dir string) *Server {
	s := NewServer(t.Context(), store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}, dir, logrus.New())
	t.Cleanup(s.Close)
	return s
}

func TestBadCallsGetTheirDriversError(t *testing.T) {
	handler := newServer(t, t.TempDir()).handler()
	create := func(options string) string { return `{"NetworkID": "n", "Options": {` + options + `}}` }
	for _, c := range []struct{ method, body, want string }{
		{"NetworkDriver.Join", "", `{"Err":"cannot read the request for NetworkDriver.Join: EOF"}`},
		{"IpamDriver.RequestPool", `{"Pool": "ten"}`, `{"Error":"cannot read the request for IpamDriver.RequestPool: `},
		{"NetworkDriver.Join", `{"NetworkID": "` + strings.Repeat("n", int(maxMessage)), "past the limit of 8 MiB"},
		{"NetworkDriver.Join", `{"NetworkID": "n", "EndpointID": "a b"}`, `EndpointID \"a b\" is not`},
		{"NetworkDriver.Join", `{"NetworkID": "n", "EndpointID": "e", "SandboxKey": "here"}`, `SandboxKey \"here\" is not`},
		{"NetworkDriver.DeleteNetwork", `{}`, `NetworkID \"\" is not`},
		{"NetworkDriver.CreateEndpoint", `{"NetworkID": "n", "EndpointID": "e"}`, "no record of Docker's network n"},
		{"NetworkDriver.CreateNetwork", create(""), "the option network is missing"},
		{"NetworkDriver.CreateNetwork", create(`"com.docker.network.internal": true`), "--internal is not supported"},
		{"NetworkDriver.CreateNetwork", create(`"com.docker.network.generic": {"network": "lan", "mtu": "9000"}`), `unknown option \"mtu\"`},
		{"NetworkDriver.CreateNetwork", create(`"com.docker.network.generic": {"network": "lan"}`), "has no config"},
		{"IpamDriver.RequestPool", `{"Pool": ""}`, "needs the network's subnet as --subnet"},
		{"IpamDriver.RequestPool", `{"Pool": "10.1.0.0/24", "SubPool": "10.1.0.0/25"}`, "takes no --ip-range"},
		{"IpamDriver.RequestAddress", `{"PoolID": "10.1.0.0/24"}`, `{"Error":"no local network of the node has the subnet 10.1.0.0/24`},
		{"NetworkDriver.AllocateNetwork", `{}`, "404"},
	} {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/"+c.method, strings.NewReader(c.body)))
		if !strings.Contains(reply.Body.String(), c.want) {
			t.Errorf("%s of %.80s gives %.300s, not %s", c.method, c.body, reply.Body, c.want)
		}
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	dir := t.TempDir()
	path, s := filepath.Join(dir, socketName), newServer(t, dir)
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(s.Listen()); !strings.HasSuffix(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	_ = os.WriteFile(path, nil, 0o600)
	expect("a file that is no socket is in the way")
	_ = os.Remove(path)
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	expect("another process listens there")
	other.SetUnlinkOnClose(false)
	_ = other.Close()
	expect("<nil>")
	_ = os.Remove(path)
	expect("<nil>")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v: %v", info, err)
	}
	s.Close()
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket is left")
	}
}

func TestDockersSubnetMustBeTheNetworks(t *testing.T) {
	options := map[string]string{"network": "lan", "acl": "[{action: allow, host: 'a.example'}]"}
	for chosen, want := range map[subnet]string{
		{prefix("10.1.0.0/29"), prefix("10.1.0.6/29")}:  "<nil>",
		{prefix("fd00:1::/64"), prefix("fd00:1::1/64")}: "<nil>",
		{Pool: prefix("10.1.0.0/29")}:                   "<nil>",
		{prefix("10.1.0.0/29"), prefix("10.1.0.1/29")}:  "give --gateway 10.1.0.6",
		{Pool: prefix("10.1.0.0/24")}:                   `--ipam-driver null -o 'acl=[{action: allow, host: '\''a.example'\''}]' -o network=lan NAME`,
	} {
		if got := fmt.Sprint(checkSubnet(chosen, lan, options)); !strings.HasSuffix(got, want) {
			t.Errorf("%v gives %s, not %s", chosen, got, want)
		}
	}
}

func TestAPortThatIsLeftToChooseIsTheLowestFree(t *testing.T) {
	const tcp, udp = 6, 17
	free := func(p hostPort) bool {
		return p != hostPort{tcp, firstEphemeralPort} && p.number != 80 && p.number != 65535
	}
	binding := func(protocol uint8, first, last uint16) portBinding {
		return portBinding{Proto: protocol, Port: 1, HostPort: first, HostPortEnd: last}
	}
	for want, bindings := range map[string][]portBinding{
		"tcp 49153, tcp 49154, udp 49152,":                 {binding(tcp, 0, 0), binding(tcp, 0, 0), binding(udp, 0, 0)},
		"tcp 82, tcp 81, tcp 80,":                          {binding(tcp, 80, 90), binding(tcp, 81, 81), binding(tcp, 80, 0)},
		"no udp port from 65534 to 65535 is free":          {binding(udp, 65534, 65535), binding(udp, 65534, 65535)},
		"the container is past the limit of 10000":         make([]portBinding, 10_001),
		"port 1 has IP protocol 1, which is not TCP, UDP ": {binding(1, 80, 80)},
	} {
		mappings, err := choosePorts(bindings, free)
		got := ""
		for _, m := range mappings {
			got += fmt.Sprintf("%s %d, ", m.Protocol, m.HostPort)
		}
		if got += fmt.Sprint(err); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheIPAMDriverOffersTheHighestFreeAddressOnce(t *testing.T) {
	given := ipam.Allocations{Apps: map[string]ipam.App{"web": {Interfaces: []ipam.Interface{{IP: address("10.1.0.1")}, {IP: address("10.1.0.4")}}}}}
	offered := map[netip.Addr]time.Time{}
	for _, want := range []string{"10.1.0.5", "10.1.0.3", "10.1.0.2", "invalid IP"} {
		got := highestFree(lan, given, offered)
		if offered[got] = time.Now(); got.String() != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestJoinGivesDefaultRoutesAsGateways(t *testing.T) {
	reply := replyToJoin(container.Answer{Link: "hfv7", Routes: []container.Route{
		{To: prefix("10.9.0.0/16"), Via: address("10.1.0.3")}, {To: prefix("0.0.0.0/0"), Via: lan.Gateway}, {To: prefix("::/0"), Via: address("fd00:1::1")},
	}})
	if got, want := fmt.Sprint(reply), "{{hfp7 eth} 10.1.0.6 fd00:1::1 [{10.9.0.0/16 0 10.1.0.3}] true}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNamesAreReadOnlyFromTheDaemonOfThePluginDirectory(t *testing.T) {
	if got := apiSocket("/run/docker/plugins/") + "," + apiSocket("/run/other/plugins"); got != "/run/docker.sock," {
		t.Errorf("the sockets are %s", got)
	}
	socket := filepath.Join(t.TempDir(), "api")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, map[string]string{
				"/networks/n":        `{"Containers": {"c": {"EndpointID": "joined"}, "ep-new": {"EndpointID": "new"}}}`,
				"/containers/c/json": `{"Name": "/db", "NetworkSettings": {"Networks": {"a": {"EndpointID": "joined", "Aliases": ["store"]}, "b": {"Aliases": ["x"]}}}}`,
			}[r.URL.Path])
		}))
	}()
	for id, want := range map[string]string{"joined": "db [store] <nil>", "new": " [] " + errNotJoined.Error()} {
		if name, aliases, err := lookUp(t.Context(), socket, "n", id); fmt.Sprintf("%s %v %v", name, aliases, err) != want {
			t.Errorf("%s: got %s, %v, %v; want %s", id, name, aliases, err, want)
		}
	}
}
