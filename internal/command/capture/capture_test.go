package capture

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"golang.org/x/net/bpf"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestASharedUplinkGivesEachNetworkItsOwnVLAN(t *testing.T) {
	running := config.Config{Ports: []config.Port{{Object: config.Object{ID: "p", Name: "p"}}}}
	var now status.Node
	for i, vlan := range []uint16{100, 200, 0} {
		id := []string{"red", "blue", "rest"}[i]
		running.Networks = append(running.Networks, config.Network{Object: config.Object{ID: id}, Type: config.Switch, Backend: config.OVS, Port: "p", VLAN: vlan})
		now.Networks = append(now.Networks, status.Network{Object: status.Object{ID: id}, Backend: config.OVS, Bridge: "hfovs", Number: i + 1})
	}
	// The lists have the tags that the frames are written with.
	for id, want := range map[string][]uint16{"red": {0}, "blue": {0}, "rest": {0, 7}} {
		var got []uint16
		for _, vlan := range []byte{0, 7, 100, 200} {
			if f, taken := (Target{config.KindNetwork, id}).taps(now, running)[0].take(frame{tag: [4]byte{0x81, 0, 0, vlan}}); taken {
				got = append(got, f.vlan())
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gets the VLANs %v", id, got)
		}
	}
}

func TestTheFilterPassesEveryLinkOfALargeNetwork(t *testing.T) {
	var indexes []int
	for index := 10; index < 10000; index += 2 {
		indexes = append(indexes, index)
	}
	program := passLinks(indexes)
	// The library's machine has no interfaces, so the index comes from the packet.
	program[0] = bpf.LoadAbsolute{Size: 2}
	machine, err := bpf.NewVM(program)
	if err != nil || len(program) > 500 {
		t.Fatal(len(program), err)
	}
	for _, index := range append(indexes, 9, 11, 10000) {
		if size, _ := machine.Run([]byte{byte(index >> 8), byte(index)}); (size > 0) != slices.Contains(indexes, index) {
			t.Errorf("link %d: the filter passes %d bytes", index, size)
		}
	}
}

func TestSSHConnectionReadsBothIPVersions(t *testing.T) {
	for variable, want := range map[string]string{
		"192.0.2.1 50000 192.0.2.2 22": "192.0.2.1:50000", "fe80::1%eth0 50000 fe80::2%eth0 22": "[fe80::1]:50000", "": "invalid AddrPort", "a b c d": "invalid AddrPort",
	} {
		if got := SSHConnection(variable).Client.String(); got != want {
			t.Errorf("%q gives %s", variable, got)
		}
	}
}

func FuzzFrame(f *testing.F) {
	vxlan, _ := hex.DecodeString("0200000000010200000000020800" + "4500003200000000401100" + "00c0000201c0000202" + "c00012b5001e0000" + "0800000000138900" +
		"ffffffffffff0200000000030806")
	if inner, found := (frame{data: vxlan}).decapsulated(5001); !found || len(inner.data) != ethernetSize {
		f.Fatal("the sample is not decapsulated")
	}
	f.Add(vxlan, false)
	ssh := SSHConnection("192.0.2.1 50000 192.0.2.2 22")
	f.Fuzz(func(t *testing.T, data []byte, bareIP bool) {
		outer := frame{data: data, bareIP: bareIP}
		inner, found := outer.decapsulated(5001)
		if found && (!bytes.HasSuffix(data, inner.data) || ssh.carries(outer)) {
			t.Errorf("%x is not inside a UDP packet", inner.data)
		}
		if outer.tag = [4]byte{0x81, 0, 0, 7}; len(appendRecord(nil, outer)) != 16+len(data)+tagSize {
			t.Error("the record has the wrong length")
		}
	})
}
