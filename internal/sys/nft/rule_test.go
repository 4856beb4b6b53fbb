package nft

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRulesListTheirNeeds(t *testing.T) {
	s := Set{Family: Inet, Name: "s"}
	for _, c := range []struct {
		expr        Expr
		name, needs string
	}{
		{All(InLink.IsNot(Name("lo")...), Transport.Is(6), SourcePort.Between(80, 90), Accept), "iifname != lo meta l4proto == 6 th sport == 80-90 accept", ""},
		{All(SourceMAC.Is(2, 0, 0, 0, 0, 1), EtherType.Is(8, 6), nil, Drop), "ether saddr == 02:00:00:00:00:01 ether type == 08:06 counter drop", ""},
		{IPv4.Client.Within(netip.MustParsePrefix("10.1.0.0/16")), "ct original ip saddr & 255.255.0.0 == 10.1.0.0", "CONFIG_NFT_CT"},
		{All(State.HasAny(Word(8)...), Goto("a"), Jump("b"), Jump("a")), "ct state & 0x8 != 0x0 goto a jump b jump a", "inet chain a inet chain b CONFIG_NFT_CT"},
		{s.Has(InLink, IPv6.Server), "iifname . ct reply ip6 saddr == @s", "inet set s CONFIG_NFT_CT"},
		{All(s.Lacks(OutLink), s.Dispatch(Mark.Masked(Word(0xff)...))), "oifname != @s meta mark & 0xff vmap @s", "inet set s"},
		{All(s.MarkBy(InLink), ChangeMark(0xf0, 1)), "meta mark set iifname map @s meta mark set meta mark & 0xf0 ^ 0x1", "inet set s"},
		{All(s.Count(Mark), s.Metered(5, 9, InLink)), "update @s { meta mark counter } update @s { iifname limit rate 5/1s burst 9 }", "inet set s CONFIG_NFT_LIMIT"},
		{All(Limit(3, time.Minute, 5), SetZone(7)), "limit rate 3/1m0s burst 5 ct zone set 7", "CONFIG_NFT_LIMIT CONFIG_NFT_CT CONFIG_NF_CONNTRACK_ZONES"},
		{DNAT(netip.MustParseAddrPort("10.0.0.2:80")), "dnat to 10.0.0.2:80", "CONFIG_NFT_NAT"},
	} {
		rule := NewRule("note", c.expr)
		chain := Inet.Chain("c", nil, rule)
		var needs []string
		for _, need := range chain.Requires[1:] {
			needs = append(needs, need.Key.Name)
		}
		if got := strings.Join(append(needs, chain.KernelOptions()[1:]...), " "); got != c.needs {
			t.Errorf("%s needs %q, not %q", c.name, got, c.needs)
		}
		if listed := Inet.Chain("c", nil, Rule{term: term{needs: listedNeeds(rule.code)}}); !slices.Equal(listed.Requires, chain.Requires) {
			t.Errorf("%s lists %v, but its code uses %v", c.name, chain.Requires, listed.Requires)
		}
	}
}
