package doctor

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

// linkKinds returns the kernel option for each kind of link that a config needs. Other kinds are not tried, because
// loading a module can create links, such as bond0.
func linkKinds(c config.Config) map[string]string {
	kinds := map[string]string{"bridge": "CONFIG_BRIDGE", "veth": "CONFIG_VETH"}
	for _, p := range c.Ports {
		if p.Bond != nil {
			kinds["bond"] = "CONFIG_BONDING"
		}
		if p.VLAN != nil {
			kinds["vlan"] = "CONFIG_VLAN_8021Q"
		}
	}
	for _, n := range c.Networks {
		if n.Backend == config.Linux && n.VLAN != 0 {
			kinds["vlan"] = "CONFIG_VLAN_8021Q"
		}
		if n.Backend == config.Linux && n.Type == config.Overlay {
			kinds["vxlan"] = "CONFIG_VXLAN"
		}
	}
	return kinds
}

var firewallTests = []struct {
	options string
	family  nftables.TableFamily
	step    expr.Any
}{
	{"CONFIG_NF_TABLES_INET", nftables.TableFamilyINet, &expr.Counter{}},
	{"CONFIG_NF_TABLES_BRIDGE", nftables.TableFamilyBridge, &expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}},
	{"CONFIG_NFT_CT or CONFIG_NF_CONNTRACK_MARK", nftables.TableFamilyINet, &expr.Ct{Key: expr.CtKeyMARK, Register: 1}},
	{"CONFIG_NFT_MASQ", nftables.TableFamilyINet, &expr.Masq{}},
}

func (e *Report) kernel() string {
	lacks := func(option string) {
		e.note(Error, kernel.MissingOption(option).Error(), "install the kernel's modules, or build it with that")
	}
	err := kernel.InScratchNamespace(func() error {
		conn, err := kernel.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		kinds := linkKinds(e.stored.Asked)
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			if errors.Is(conn.AddLink("try-"+kind, kernel.KindAttr(kind)), unix.EOPNOTSUPP) {
				lacks(kinds[kind])
			}
		}
		for _, trial := range firewallTests {
			var firewall nftables.Conn
			table := firewall.AddTable(&nftables.Table{Family: trial.family, Name: "try"})
			firewall.AddRule(&nftables.Rule{Table: table, Chain: firewall.AddChain(&nftables.Chain{Table: table, Name: "try"}), Exprs: []expr.Any{trial.step}})
			if firewall.Flush() != nil {
				lacks(trial.options)
			}
		}
		if !kernel.LoadBridgeFiltering() {
			lacks("CONFIG_BRIDGE_NETFILTER")
		}
		return nil
	})
	if err != nil {
		e.note(Warning, fmt.Sprint("it cannot be tried: ", err), "run doctor as root")
	}
	var name unix.Utsname
	_ = unix.Uname(&name)
	return "Linux " + unix.ByteSliceToString(name.Release[:]) + " makes the links and rules that were tried"
}
