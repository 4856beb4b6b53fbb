package lldp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func tlv(kind int, value string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(kind<<9|len(value)))) + value
}

var (
	chassis, port, ttl = tlv(1, "\x04\x02\x00\x00\x00\x00\x01"), tlv(2, "\x05Gi1/0/7"), tlv(3, "\x00\x78")
	mandatory          = chassis + port + ttl
	everything         = mandatory + tlv(4, "to the till") + tlv(5, "core-1\x00") + tlv(6, "OS 1\n2") + tlv(7, "\x00\x04\x00\x04") +
		tlv(8, "\x05\x01\xc0\x00\x02\x01\x02\x00\x00\x00\x01\x00") + tlv(127, "\x00\x80\xc2\x01\x00\x14") + tlv(0, "") + "\xff\xff"
)

func TestParseNamesTheSwitchPort(t *testing.T) {
	const mac = "02:00:00:00:00:01"
	bare := status.Neighbour{System: mac, Chassis: mac, Port: "Gi1/0/7", PortID: "Gi1/0/7"}
	for name, c := range map[string]struct {
		frame string
		want  status.Neighbour
	}{
		"no end TLV": {mandatory, bare},
		"everything": {everything, status.Neighbour{
			System: "core-1", Chassis: mac, Port: "Gi1/0/7", PortID: "Gi1/0/7", PortDescription: "to the till", SystemDescription: `OS 1\n2`,
			VLAN: 20, Management: []netip.Addr{netip.MustParseAddr("192.0.2.1")},
		}},
		"addresses as IDs": {tlv(1, "\x05\x01\xc0\x00\x02\x01") + tlv(2, "\x03\x02\x00\x00\x00\x00\x01") + ttl + tlv(4, "swp3"), status.Neighbour{
			System: "192.0.2.1", Chassis: "192.0.2.1", Port: "swp3", PortID: mac, PortDescription: "swp3",
		}},
		"binary IDs":             {tlv(1, "\x07\xff\x01") + tlv(2, "\x07\x00") + ttl, status.Neighbour{System: "ff01", Chassis: "ff01", Port: "00", PortID: "00"}},
		"unusable optional TLVs": {mandatory + tlv(8, "\x09\x01") + tlv(8, "") + tlv(127, "\x00\x80\xc2\x01\xff\xff") + tlv(127, "\x00\x80\xc2\x01") + tlv(99, "x"), bare},
	} {
		if got, err := parse([]byte(c.frame)); err != nil || !reflect.DeepEqual(got, advertisement{c.want, 2 * time.Minute}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestParseRefusesMalformedFrames(t *testing.T) {
	for _, frame := range []string{
		"", chassis + port, chassis + port + tlv(0, "") + ttl, port + chassis + ttl, chassis + port + tlv(5, "name") + ttl, mandatory + chassis,
		tlv(1, "\x04") + port + ttl, chassis + tlv(2, "") + ttl, chassis + port + tlv(3, "\x01"), mandatory + tlv(5, "name")[:4],
	} {
		if got, err := parse([]byte(frame)); err == nil {
			t.Errorf("%q gives %+v", frame, got)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(everything))
	f.Add([]byte(mandatory + tlv(5, "\x1b[2J\xc2\x9b\xff\u202e")))
	f.Fuzz(func(t *testing.T, frame []byte) {
		a, err := parse(frame)
		n := a.neighbour
		if err == nil && (n.System == "" || n.Port == "" || len(n.Management) > maxManagement) {
			t.Errorf("got %+v", n)
		}
		for _, text := range []string{n.System, n.Port, n.PortID, n.PortDescription, n.Chassis, n.SystemDescription} {
			if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) || len(text) > 4*maxText {
				t.Errorf("%q is not a short, printable line", text)
			}
		}
	})
}

func TestTableKeepsTheNewestLivingNeighbour(t *testing.T) {
	var tab table
	start := time.Now()
	for i, step := range []struct {
		at, carrierChanges int
		sender             string
		ttl                int
		want               string
	}{
		{0, 1, "a", 120, "a+0"},
		{1, 1, "b", 10, "b+1"},
		{2, 1, "a", 120, "b+1"}, // Two senders do not take turns.
		{11, 1, "", 0, "a+0"},   // b has expired.
		{12, 1, "b", 0, "a+0"},  // An unknown sender shuts down.
		{13, 3, "c", 120, "c+0"},
		{14, 1, "", 0, "c+0"}, // The service has yet to see the carrier's change.
		{15, 3, "", 0, "c+0"},
		{16, 3, "c", 0, ""},
		{17, 3, "d", 120, "d+0"},
		{18, 4, "", 0, ""},
	} {
		if now := start.Add(time.Duration(step.at) * time.Second); step.sender == "" {
			tab.expire(step.carrierChanges, now)
		} else {
			tab.hear(advertisement{status.Neighbour{Chassis: step.sender}, time.Duration(step.ttl) * time.Second}, step.carrierChanges, now)
		}
		got := ""
		if n, _ := tab.neighbour(); n != nil {
			got = fmt.Sprint(n.Chassis, "+", n.Others)
		}
		if got != step.want {
			t.Errorf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}
