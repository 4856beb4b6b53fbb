package ovs

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	of "github.com/digitalocean/go-openvswitch/ovs"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/model/site"
)

// Drops counts the packets that one interface's ACL has dropped.
type Drops struct{ FromApp, ToApp uint64 }

// The priorities of the two flows that count an interface's drops.
const countsToApp, countsFromApp = 1, 2

var dropsText = regexp.MustCompile(fmt.Sprintf(`n_packets=([1-9]\d*),.*\bpriority=(\d+),.*\breg%d=(0x[[:xdigit:]]+)`, droppedBy))

// deny drops a packet on behalf of one side's ACL.
func (s side) deny() actions {
	return actions{of.Move(s.own.short(), droppedBy.short()), denied.next()}
}

// countDrops adds flows that do not change with the interface's rules, and so keep their counters.
func (p *Pipeline) countDrops(i *site.Interface) {
	own := matches{droppedBy.is(appPort(i))}
	for _, f := range []*flow{p.compile(drops, countsToApp, own), p.compile(drops, countsFromApp, own.and(sender.is(appPort(i))))} {
		// The next interface with this number gets other flows, which start from zero.
		f.cookie ^= reserved.Hash(i.Allocation.MAC[:]) & (learntBit - 1)
		p.include(f)
	}
}

// Drops counts the packets that ACLs have dropped, in all and by an interface's number. The map must not be changed.
func (s *Switch) Drops() (total uint64, byNumber map[int]Drops, err error) {
	if err := s.flowMonitor.err(); err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if total, err = s.aggregate(ctx, fmt.Sprint("table=", denied), "packet_count="); err != nil || total == 0 {
		return total, nil, err
	}
	// An idle node lists no flows.
	byNumber, err = s.drops.Get(total+s.flowMonitor.version.Load()+s.pipeline.version(), func() (map[int]Drops, error) {
		output, err := s.ofctl(ctx, nil, "dump-flows", fmt.Sprint("table=", drops))
		return parseDrops(string(output)), err
	})
	return total, byNumber, err
}

func parseDrops(listing string) map[int]Drops {
	byNumber := map[int]Drops{}
	for _, parts := range dropsText.FindAllStringSubmatch(listing, -1) {
		packets, _ := strconv.ParseUint(parts[1], 10, 64)
		port, _ := strconv.ParseInt(parts[3], 0, 32)
		number := int(port) &^ kindOfPort
		counts := byNumber[number]
		if parts[2] == strconv.Itoa(countsFromApp) {
			counts.FromApp += packets
		} else {
			counts.ToApp += packets
		}
		byNumber[number] = counts
	}
	return byNumber
}
