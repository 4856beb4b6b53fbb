package ovs

import (
	"fmt"
	"maps"
	"testing"
)

func TestDropsAreCountedByInterfaceAndDirection(t *testing.T) {
	got := parseDrops(`NXST_FLOW reply (xid=0x4):
 cookie=0x6866000000000001, duration=9.1s, table=66, n_packets=3, n_bytes=294, idle_age=1, priority=2,reg1=0x8001,reg8=0x8001 actions=drop
 cookie=0x6866000000000002, duration=9.1s, table=66, n_packets=10, n_bytes=980, idle_age=1, priority=1,reg8=0x8001 actions=drop
 cookie=0x6866000000000003, duration=9.1s, table=66, n_packets=0, n_bytes=0, idle_age=9, priority=1,reg8=0x8002 actions=drop
 cookie=0x6866000000000004, duration=9.1s, table=66, n_packets=5, n_bytes=490, idle_age=2, priority=0 actions=drop
`)
	if want := (map[int]Drops{1: {FromApp: 3, ToApp: 10}}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSeenAddressesAreListedLatestFirst(t *testing.T) {
	got := parseSeen(`NXST_FLOW reply (xid=0x4):
 cookie=0x6866800000000001, duration=10.5s, table=36, priority=1,arp,reg1=0x8001/0xffff,arp_spa=192.0.2.7 actions=load:0->NXM_NX_REG1[]
 cookie=0x6866800000000002, duration=9.25s, table=36, priority=1,ipv6,reg1=0x8001/0xffff,ipv6_src=fd00::7 actions=load:0->NXM_NX_REG1[]
 cookie=0x6866800000000003, duration=0.1s, table=36, priority=1,arp,reg1=0x8002/0xffff,arp_spa=0.0.0.0 actions=load:0->NXM_NX_REG1[]
`)
	if want := "map[32769:[fd00::7 192.0.2.7]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
