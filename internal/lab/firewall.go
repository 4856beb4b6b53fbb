package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// CutISP makes the outside drop every IP packet from one of the node's interfaces. The carrier stays, and the IPv4
// gateway still answers ARP, as with a modem whose line is dead. Calling restore ends the outage.
func (l *Lab) CutISP(name string) (restore func() error, err error) {
	i := slices.IndexFunc(l.cables, func(c *cable) bool { return c.nodeEnd() == name })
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
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(l.cables[i].peer() + "\x00")},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
}

// FlushFirewall does what "nft flush ruleset" does, and waits until someone has made a table again.
func (p Place) FlushFirewall(ctx context.Context) error {
	if err := p.changeFirewall((*nftables.Conn).FlushRuleset); err != nil {
		return err
	}
	return p.Do(func() error {
		return Eventually(ctx, func() error {
			tables, err := new(nftables.Conn).ListTables()
			if err == nil && len(tables) == 0 {
				err = errors.New("the ruleset stays empty")
			}
			return err
		})
	})
}

// changeFirewall commits what change asks for as one transaction.
func (p Place) changeFirewall(change func(*nftables.Conn)) error {
	var conn nftables.Conn
	change(&conn)
	return p.Do(conn.Flush)
}
