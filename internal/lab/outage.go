package lab

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
)

// CutISP makes the outside drop every IP packet from one of the node's interfaces. The carrier stays, and
// the IPv4 gateway still answers ARP, as with a modem whose line is dead. The function returned ends that.
func (l *Lab) CutISP(name string) (restore func() error, err error) {
	i := slices.IndexFunc(l.cables, func(c *cable) bool { return c.near() == name })
	if i < 0 {
		return nil, fmt.Errorf("no cable leads to %s", name)
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "outage-" + name}
	restore = func() error { return l.Outside.changeFirewall(func(conn *nftables.Conn) { conn.DelTable(table) }) }
	return restore, l.Outside.changeFirewall(func(conn *nftables.Conn) {
		chain := conn.AddChain(&nftables.Chain{
			Table: conn.AddTable(table), Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
		})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(l.cables[i].far() + "\x00")},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
}

// changeFirewall commits what change asks for as one transaction.
func (p Place) changeFirewall(change func(*nftables.Conn)) error {
	namespace, err := kernel.OpenNamespace(string(p))
	if err != nil {
		return err
	}
	defer namespace.Close()
	conn := &nftables.Conn{NetNS: int(namespace.Fd())}
	change(conn)
	return conn.Flush()
}
