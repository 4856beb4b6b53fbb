package report

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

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

// Metrics builds the metrics message. The kernel's counters restart when a link is made again.
func Metrics(n Node, uuid string, sample counters.Sample, contacts []controller.RequestCounts) *eveapi.ZMetricMsg {
	b := newBuilder(n)
	m := &eveapi.ZMetricMsg{DevID: uuid, AtTimeStamp: timestamppb.Now(), Dm: b.deviceMetric(contacts)}
	for _, port := range n.Status.Ports {
		if c, exists := sample.Ports[port.ID]; exists {
			m.Dm.Network = append(m.Dm.Network, linkMetric(port.Name, port.Interface, c))
		}
	}
	for _, app := range n.Config.Apps {
		for _, i := range app.Interfaces {
			m.Dm.Acl.TotalRuleCount += uint64(len(i.ACL) + len(i.Publish))
		}
	}
	for _, network := range n.Status.Networks {
		if version, asked := n.Versions[controller.ObjectKey(config.KindNetwork, network.ID)]; asked {
			m.Nm = append(m.Nm, &eveapi.ZMetricNetworkInstance{
				NetworkID: network.ID, NetworkVersion: version, InstType: b.instanceType(network.ID), Displayname: network.Name,
				Activated: network.Bridge != "", NetworkStats: networkStats(sample.Networks[network.ID]),
			})
		}
	}
	for _, app := range n.Status.Apps {
		version, asked := n.Versions[controller.ObjectKey(config.KindApp, app.ID)]
		// holdfast does not know an app's use of CPU and memory, but eden, EVE's test harness, needs the fields.
		metric := &eveapi.AppMetric{AppID: app.ID, AppName: app.Name, AppVersion: version, Cpu: &eveapi.AppCpuMetric{}, Memory: &eveapi.MemoryMetric{}}
		for index, i := range app.Interfaces {
			if c, exists := sample.Interfaces[counters.Interface{AppID: app.ID, Link: i.HostInterface}]; exists {
				metric.Network = append(metric.Network, linkMetric(interfaceName(i, index), i.HostInterface, c))
			}
		}
		if asked {
			m.Am = append(m.Am, metric)
		}
	}
	return m
}

// networkStats has the point of view of the network's bridge, which receives what the apps send.
func networkStats(c counters.Counters) *eveapi.ZMetricNetworkStats {
	stats := func(t counters.Traffic) *eveapi.NetworkStats {
		return &eveapi.NetworkStats{TotalPackets: t.Packets, TotalBytes: t.Bytes, Errors: t.Errors, Drops: t.Drops()}
	}
	return &eveapi.ZMetricNetworkStats{Rx: stats(c.Sent), Tx: stats(c.Received)}
}

func linkMetric(name, link string, c counters.Counters) *eveapi.NetworkMetric {
	rx, tx := c.Received, c.Sent
	return &eveapi.NetworkMetric{
		IName: name, LocalName: validUTF8(link),
		RxPkts: rx.Packets, RxBytes: rx.Bytes, RxErrors: rx.Errors, RxDrops: rx.LinkDrops, RxAclDrops: rx.ACLDrops, RxAclRateLimitDrops: rx.LimitDrops,
		TxPkts: tx.Packets, TxBytes: tx.Bytes, TxErrors: tx.Errors, TxDrops: tx.LinkDrops, TxAclDrops: tx.ACLDrops, TxAclRateLimitDrops: tx.LimitDrops,
	}
}
