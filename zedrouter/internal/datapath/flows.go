package datapath

import (
	"errors"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/internal/model/site"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pubsub"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/firewall"
	"github.com/holdfast-edge/holdfast/zedrouter/internal/flows"
)

var errNoFlowLog = errors.New("the kernel lacks CONFIG_NFT_LIMIT, so nftables records no connections for the flow log; set flow_log: false on the networks")

// openFlows makes the collector of the flow log, with its sources.
func (b *Backend) openFlows(store pubsub.Store) {
	b.Flows = flows.New(store)
	b.Flows.AddSource("netfilter", &b.netfilterFlows)
	b.Flows.AddSource("ovs", b.ovs.FlowSource())
	b.drivers.Listeners.OnAnswer(b.Flows.Answered)
	b.kernelLacksFlowLog = sync.OnceValue(func() bool { return nft.KernelLacks(firewall.FlowLogTrial()...) })
}

// lacksFlowLog reports whether a site asks for flow logging in nftables, and the kernel cannot do it.
func (b *Backend) lacksFlowLog(s *site.Site) bool {
	return slices.ContainsFunc(s.Networks, func(n *site.Network) bool { return n.Exists() && firewall.Host{}.LogsFlows(n) }) && b.kernelLacksFlowLog()
}

// FlowLogErrors returns why the flow log lacks connections, other than for its limits. Either error may be nil.
func (b *Backend) FlowLogErrors() []error {
	if b.site != nil && b.lacksFlowLog(b.site) {
		return []error{errNoFlowLog, b.Flows.Err()}
	}
	return []error{b.Flows.Err()}
}
