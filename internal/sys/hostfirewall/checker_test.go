package hostfirewall

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/model/reserved"
	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func run(t *testing.T, input string, command ...string) {
	t.Helper()
	program := exec.Command(command[0], command[1:]...)
	program.Stdin = strings.NewReader(input + "\n")
	if out, err := program.CombinedOutput(); err != nil {
		t.Fatalf("%v: %.300s: %v: %s", command, input, err, out)
	}
}

func runNft(t *testing.T, script string) { t.Helper(); run(t, script, "nft", "-f", "-") }

// samples returns an app's HTTPS connection to the outside.
func samples(app string) func() []Packet {
	source := netip.MustParseAddr(app)
	p := Packet{
		Traffic: "the outside", Hook: Forward, In: Link{"hf1", 10, reserved.AppGroup}, Out: Link{"eth0", 11, 0}, IPv6: source.Is6(),
		Protocol: unix.IPPROTO_TCP, Source: source, SourcePort: 49152, DestinationPort: 443,
	}
	return func() []Packet { return []Packet{p, p.Answer()} }
}

func warningsFor(app string) []string { return new(Checker).Warnings(samples(app)) }

func TestNftablesChainIsNamedOnlyIfItIsCertainToDrop(t *testing.T) {
	t.Cleanup(func() { runNft(t, "flush ruleset") })
	const replies = "ct state { established, related } accept; "
	for rules, drops := range map[string]bool{
		"":                          false,
		"policy drop":               true,
		"reject":                    true,
		"log; counter drop":         true,
		"limit rate 5/second drop":  false,
		"ct state invalid drop":     false,
		"ip daddr 10.0.0.0/8 drop":  true, // The reply.
		"ip daddr 192.0.0.0/4 drop": false,
		"ip saddr != { 10.1.0.0/24, 10.9.0.0/24 } ct state new drop":           false,
		"ip saddr != { 10.2.0.0/24, 10.0.0.0/24 } ct state new drop":           true,
		"policy drop; iifname hf* accept":                                      true,
		"policy drop; " + replies + "iifname hf* accept":                       false,
		"policy drop; " + replies + "iifname hf accept":                        true,
		"policy drop; " + replies + "iif lo accept":                            true,
		"policy drop; " + replies + "iifgroup 0x68660001 accept":               false,
		"policy drop; " + replies + "tcp dport 400-500 accept":                 false,
		"policy drop; " + replies + "tcp dport { 22, 80 } accept":              true,
		"policy drop; " + replies + "udp dport 443 accept":                     true,
		"policy drop; " + replies + "iifname . tcp dport { hf1 . 443 } accept": false,
		"policy drop; " + replies + "meta mark 0x4000 accept":                  true,
		"policy drop; " + replies + "fib daddr type unicast accept":            false,
		"policy drop; " + replies + "iifname vmap { hf1 : jump open }":         false,
		"policy drop; " + replies + "iifname vmap { hf2 : jump open }":         true,
		"jump empty; drop":                      true,
		"goto empty; drop":                      false,
		"limit rate 5/second return; drop":      false,
		"meta nfproto ipv6 drop":                false,
		"tcp flags & (syn | ack) == syn reject": true,
	} {
		runNft(t, "flush ruleset; table inet os { chain open { accept; }; chain empty { }; chain c { type filter hook forward priority 0; "+
			strings.ReplaceAll(rules, "hf*", `"hf*"`)+"\n}; }")
		if warnings := warningsFor("10.1.0.2"); (len(warnings) > 0) != drops {
			t.Errorf("%s: the warnings are %q", rules, warnings)
		}
	}
	runNft(t, "flush ruleset; table inet os { flags dormant; chain c { type filter hook forward priority 0; policy drop; }; }")
	if warnings := warningsFor("10.1.0.2"); len(warnings) > 0 {
		t.Errorf("a dormant table: %q", warnings)
	}
}

func TestIptablesChainIsNamedOnlyIfItIsCertainToDrop(t *testing.T) {
	const replies = "-P FORWARD DROP; -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; -A FORWARD "
	for _, program := range []string{"iptables-nft", "iptables-legacy", "ip6tables-nft", "ip6tables-legacy"} {
		app, subnet := "10.1.0.2", "10.1.0.0/24"
		if strings.HasPrefix(program, "ip6") {
			app, subnet = "fd00:1::2", "fd00:1::/64"
		}
		for rules, drops := range map[string]bool{
			"-A FORWARD":                            false,
			"-P FORWARD DROP":                       true,
			"-P FORWARD DROP; -A FORWARD -j RETURN": true,
			"-P INPUT DROP":                         false,
			"-A FORWARD -m comment --comment last -j REJECT":              true,
			"-A FORWARD -m conntrack --ctstate INVALID -j DROP":           false,
			"-A FORWARD -m state --state NEW -j DROP":                     true,
			"-A FORWARD -m conntrack ! --ctstate DNAT -j DROP":            true,
			"-A FORWARD -m limit --limit 5/s -j DROP":                     false,
			"-A FORWARD -p tcp --syn -j DROP":                             true,
			"-N a; -A FORWARD -j a; -A FORWARD -j DROP":                   true,
			"-N a; -A FORWARD -g a; -A FORWARD -j DROP":                   false,
			"-N a; -A a -i hf+ -j ACCEPT; " + replies + "-j a":            false,
			replies + "-i docker0 -j ACCEPT":                              true,
			replies + "! -i hf1 -j ACCEPT":                                true,
			replies + "-o eth0 -s " + subnet + " -j ACCEPT":               false,
			replies + "-d " + subnet + " -j ACCEPT":                       true,
			replies + "-p udp -j ACCEPT":                                  true,
			replies + "-p tcp --dport 443 -j ACCEPT":                      false,
			replies + "-p tcp ! --dport 443 -j ACCEPT":                    true,
			replies + "-m mark --mark 0x4000/0x4000 -j ACCEPT":            true,
			replies + "-m physdev --physdev-is-bridged -j ACCEPT":         true,
			replies + "-m devgroup --src-group 0x68660001 -j ACCEPT":      false,
			replies + "-m devgroup --dst-group 0x68660001 -j ACCEPT":      true,
			replies + "-p tcp -m multiport --dports 22,400:500 -j ACCEPT": false,
			replies + "-p tcp -m multiport --dports 22:80,500 -j ACCEPT":  true,
		} {
			restore := func(rules string) {
				run(t, "*filter\n:INPUT ACCEPT\n:FORWARD ACCEPT\n"+strings.ReplaceAll(rules, "; ", "\n")+"\nCOMMIT", program+"-restore")
			}
			restore(rules)
			if warnings := warningsFor(app); (len(warnings) > 0) != drops {
				t.Errorf("%s %s: the warnings are %q", program, rules, warnings)
			}
			restore("")
		}
	}
	runNft(t, "flush ruleset")
}

func TestNoCommandQuotesAStrangeName(t *testing.T) {
	b := blocker{baseChain: baseChain{family: unix.NFPROTO_INET, table: "os", name: "a;b", hook: Input}, traffic: []string{"DNS"}, atApps: true}
	if warning := b.warning(); strings.Contains(warning, "run:") {
		t.Error(warning)
	}
}

func TestCureNamesEachBridgeOfPorts(t *testing.T) {
	for _, firewall := range []struct{ table, chain, entered, want string }{
		{"os", "c", "", "iifname hfsB oifname hfsB accept"},
		{"filter", "FORWARD", "DOCKER-USER", "-I DOCKER-USER -i hfsB -o hfsB -j ACCEPT"},
		{"filter", "FORWARD", "ufw-user-forward", "allow in on hfsB out on hfsB"},
		{"firewalld", "filter_FORWARD", "", "--add-interface=hfsB"},
	} {
		b := blocker{
			baseChain: baseChain{family: unix.NFPROTO_IPV4, table: firewall.table, name: firewall.chain, hook: Forward},
			entered:   map[string]bool{firewall.entered: true},
		}
		for _, bridge := range []string{"hfsA", "hfsB", "hfsB"} {
			b.add(Packet{Traffic: "the LAN", In: Link{Name: bridge}, Out: Link{Name: bridge}})
		}
		if warning := b.warning(); strings.Count(warning, firewall.want) != 1 || !strings.Contains(warning, "hfsA") || strings.ContainsAny(warning, "+*") {
			t.Error(warning)
		}
	}
}

func TestOnlyChangesOnAPacketsWayCauseACheck(t *testing.T) {
	t.Cleanup(func() { runNft(t, "flush ruleset") })
	var wakes atomic.Int64
	driver, err := nft.NewDriver("holdfast", func() { wakes.Add(1) })
	if err != nil {
		t.Fatal(err)
	}
	defer driver.Close()
	c := &Checker{OwnTable: "holdfast"}
	driver.OnForeignEvent(c.Note)
	c.Warnings(samples("10.1.0.2"))
	for _, step := range []struct {
		script        string
		checks, drops bool
	}{
		{"table ip os { chain aside { }; chain sub { }; set s { type ipv4_addr; }; set unused { type ipv4_addr; }; }", false, false},
		{"add chain ip os nat { type nat hook output priority 0; }; add rule ip os nat drop", false, false},
		{"add chain ip os c { type filter hook forward priority 0; policy drop; }; add rule ip os c jump sub", true, true},
		{"add rule ip os aside accept; add element ip os unused { 10.1.0.2 }", false, true},
		{"add rule ip os sub ip saddr @s accept; add rule ip os sub ip daddr @s accept", true, true},
		{"add element ip os s { 10.1.0.2 }", true, false},
		{"flush chain ip os sub", true, true},
		{"add chain ip os c { policy accept; }", true, false},
		{"add chain ip os c { policy drop; }", true, true},
		{"rename chain ip os c renamed", true, true},
		{"delete table ip os", true, false},
	} {
		runNft(t, step.script)
		driver.CatchUp()
		if c.limiter = (kernel.EventLimiter{}); !c.basesKnown {
			t.Errorf("after %s, all chains are listed", step.script)
		}
		if woken, warnings := wakes.Swap(0) > 0, c.Warnings(samples("10.1.0.2")); woken != step.checks || (len(warnings) > 0) != step.drops {
			t.Errorf("after %s, woken is %v, and the warnings are %q", step.script, woken, warnings)
		}
	}
}

func TestLargeChainIsReadInPartAndHidesNoOtherChain(t *testing.T) {
	t.Cleanup(func() { runNft(t, "flush ruleset") })
	var script strings.Builder
	script.WriteString("add table ip big; add chain ip big c { type filter hook forward priority 0; policy drop; }\n")
	for i := range 30_000 {
		fmt.Fprintf(&script, "add rule ip big c ip saddr 172.16.%d.%d accept\n", i/256, i%256)
	}
	runNft(t, script.String()+"add table ip small; add chain ip small c { type filter hook forward priority 0; policy drop; }")
	began := time.Now()
	warnings := warningsFor("10.1.0.2")
	if t.Log("the check took ", time.Since(began)); len(warnings) != 1 || !strings.Contains(warnings[0], `table ip "small"`) {
		t.Errorf("the warnings are %q", warnings)
	}
}
