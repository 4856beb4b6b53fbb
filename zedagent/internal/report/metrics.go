package report

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

// readCounters reads the link statistics of ports and apps. It asks for each link by name, and does not list all links, as
// other programs may have many more.
func readCounters(n Node) (map[string]*netlink.LinkStatistics, error) {
	counters := map[string]*netlink.LinkStatistics{}
	for _, port := range n.Status.Ports {
		counters[port.Interface] = nil
	}
	for _, app := range n.Status.Apps {
		for _, i := range app.Interfaces {
			counters[i.HostInterface] = nil
		}
	}
	delete(counters, "")
	return counters, kernel.WithConn(func(conn *kernel.Conn) error {
		for name := range counters {
			if link, err := conn.LinkByName(name); err == nil {
				counters[name] = link.Attrs().Statistics
			} else if !errors.As(err, &netlink.LinkNotFoundError{}) {
				return fmt.Errorf("read the counters of %s: %w", name, err)
			}
		}
		return nil
	})
}

func (b builder) deviceMetric(contacts []controller.RequestCounts) *eveapi.DeviceMetric {
	m := &eveapi.DeviceMetric{
		Acl: &eveapi.AclMetric{}, CpuMetric: processorUse(), BondMetrics: b.bondMetrics(),
		LastReceivedConfig: timestamp(b.Delivery.Received), LastProcessedConfig: timestamp(b.Delivery.Processed),
	}
	m.Memory, m.DeviceMemory = memoryUse()
	for _, t := range contacts {
		m.Zedcloud = append(m.Zedcloud, &eveapi.ZedcloudMetric{
			IfName: validUTF8(t.Interface), Success: t.Successes, Failures: t.Failures, LastSuccess: timestamp(t.LastSuccess), LastFailure: timestamp(t.LastFailure),
		})
	}
	return m
}

// Metrics builds the metrics message. The kernel's counters restart when a link is made again. aclDrops is [store.Usage.Drops].
func Metrics(n Node, uuid string, aclDrops map[string]store.ACLDrops, contacts []controller.RequestCounts) (*eveapi.ZMetricMsg, error) {
	counters, err := readCounters(n)
	b := newBuilder(n)
	m := &eveapi.ZMetricMsg{DevID: uuid, AtTimeStamp: timestamppb.Now(), Dm: b.deviceMetric(contacts)}
	for _, port := range n.Status.Ports {
		if c := counters[port.Interface]; c != nil {
			m.Dm.Network = append(m.Dm.Network, linkMetric(port.Name, port.Interface, received(c), sent(c)))
		}
	}
	for _, app := range n.Config.Apps {
		for _, i := range app.Interfaces {
			m.Dm.Acl.TotalRuleCount += uint64(len(i.ACL) + len(i.Publish))
		}
	}
	totals := map[string]*eveapi.ZMetricNetworkStats{}
	for _, network := range n.Status.Networks {
		totals[network.ID] = &eveapi.ZMetricNetworkStats{Rx: &eveapi.NetworkStats{}, Tx: &eveapi.NetworkStats{}}
		if version, asked := n.Versions[controller.ObjectKey(config.KindNetwork, network.ID)]; asked {
			m.Nm = append(m.Nm, &eveapi.ZMetricNetworkInstance{
				NetworkID: network.ID, NetworkVersion: version, InstType: b.instanceType(network.ID), Displayname: network.Name,
				Activated: network.Bridge != "", NetworkStats: totals[network.ID],
			})
		}
	}
	for _, app := range n.Status.Apps {
		version, asked := n.Versions[controller.ObjectKey(config.KindApp, app.ID)]
		// holdfast does not know an app's use of CPU and memory, but eden, EVE's test harness, needs the fields.
		metric := &eveapi.AppMetric{AppID: app.ID, AppName: app.Name, AppVersion: version, Cpu: &eveapi.AppCpuMetric{}, Memory: &eveapi.MemoryMetric{}}
		for index, i := range app.Interfaces {
			// What the node's end has sent, the app has received.
			if c, total := counters[i.HostInterface], totals[i.NetworkID]; c != nil && total != nil {
				link, drops := linkMetric(interfaceName(i, index), i.HostInterface, sent(c), received(c)), aclDrops[i.HostInterface]
				link.TxAclDrops, link.TxAclRateLimitDrops = drops.FromApp, drops.LimitedFromApp
				link.RxAclDrops, link.RxAclRateLimitDrops = drops.ToApp, drops.LimitedToApp
				metric.Network = append(metric.Network, link)
				total.Rx.Drops += drops.FromApp + drops.LimitedFromApp
				total.Tx.Drops += drops.ToApp + drops.LimitedToApp
				add(total.Rx, received(c))
				add(total.Tx, sent(c))
			}
		}
		if asked {
			m.Am = append(m.Am, metric)
		}
	}
	return m, err
}

func received(c *netlink.LinkStatistics) *eveapi.NetworkStats {
	return &eveapi.NetworkStats{TotalPackets: c.RxPackets, TotalBytes: c.RxBytes, Errors: c.RxErrors, Drops: c.RxDropped}
}

func sent(c *netlink.LinkStatistics) *eveapi.NetworkStats {
	return &eveapi.NetworkStats{TotalPackets: c.TxPackets, TotalBytes: c.TxBytes, Errors: c.TxErrors, Drops: c.TxDropped}
}

func add(sum, more *eveapi.NetworkStats) {
	sum.TotalPackets += more.TotalPackets
	sum.TotalBytes += more.TotalBytes
	sum.Errors += more.Errors
	sum.Drops += more.Drops
}

func linkMetric(name, link string, rx, tx *eveapi.NetworkStats) *eveapi.NetworkMetric {
	return &eveapi.NetworkMetric{
		IName: name, LocalName: validUTF8(link),
		RxPkts: rx.TotalPackets, RxBytes: rx.TotalBytes, RxErrors: rx.Errors, RxDrops: rx.Drops,
		TxPkts: tx.TotalPackets, TxBytes: tx.TotalBytes, TxErrors: tx.Errors, TxDrops: tx.Drops,
	}
}
