package nft_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/internal/sys/kernel"
	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// firewall is one process's driver, with a ruleset that has each kind of object.
type firewall struct {
	*testing.T
	*nft.Driver
	reconciler *reconcile.Reconciler
	intent     reconcile.Intent
	wakes      atomic.Int64
	// deaf, while it is locked, stops the reading of events at the next wake.
	deaf sync.Mutex
}

func startFirewall(t *testing.T, fingerprints string) *firewall {
	f := &firewall{T: t, reconciler: reconcile.New(reconcile.Options{Patience: time.Minute})}
	var err error
	if f.Driver, err = nft.NewDriver("holdfast", func() { f.wakes.Add(1); f.deaf.Lock(); defer f.deaf.Unlock() }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	f.KeepFingerprints(fingerprints)
	set := func(name string, values nft.Values) nft.Set {
		return nft.Set{Family: nft.Inet, Name: name, Key: []nft.Field{nft.IPv4.Source}, Values: values}
	}
	plain, jumps, marks, hosts := set("plain", nft.NoValues), set("jumps", nft.Chains), set("marks", nft.Marks), set(nft.LearntPrefix+"a", nft.NoValues)
	isIPv4, address := nft.IPVersion.Is(unix.NFPROTO_IPV4), []byte{10, 0, 0, 1}
	reconcile.Register[*nft.Object](f.reconciler, nft.Kind, f.Driver).Want(&f.intent,
		nft.Inet.Table(), plain.Object(), jumps.Object(), marks.Object(), hosts.Object(),
		plain.Element(address), jumps.Jump("acl", address), marks.Marking(7, address),
		nft.Inet.Chain("output", &nft.Hook{Number: unix.NF_INET_LOCAL_OUT}, nft.NewRule("dispatch", isIPv4, jumps.Dispatch(nft.IPv4.Source))),
		nft.Inet.Chain("acl", nil,
			nft.NewRule("limited", nft.Limit(5, time.Second, 5), nft.Accept),
			nft.NewRule("closed", nft.Transport.Is(unix.IPPROTO_TCP), nft.DestinationPort.Between(81, 81), nft.Drop)))
	return f
}

func (f *firewall) pass() *reconcile.Report {
	f.Helper()
	report := f.reconciler.Reconcile(f.Context(), &f.intent)
	if !report.Settled() {
		f.Fatalf("not settled: %v", report.Failed())
	}
	return report
}

func runNft(t *testing.T, script string) string {
	t.Helper()
	command := exec.Command("nft", "--handle", "-f", "-")
	command.Stdin = strings.NewReader(script + "\n")
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%.200s: %v: %s", script, err, out)
	}
	return string(out)
}

func newFirewall(t *testing.T) (f *firewall, fingerprints string) {
	runNft(t, "flush ruleset")
	t.Cleanup(func() { runNft(t, "flush ruleset") })
	fingerprints = filepath.Join(t.TempDir(), "fingerprints")
	f = startFirewall(t, fingerprints)
	f.pass()
	return f, fingerprints
}

// editRule replaces a part of a rule of the chain acl, and keeps its comment.
func editRule(t *testing.T, from, to string) {
	t.Helper()
	rule := regexp.MustCompile(`(.*` + from + `.*) # (handle \d+)`).FindStringSubmatch(runNft(t, "list chain inet holdfast acl"))
	runNft(t, fmt.Sprint("replace rule inet holdfast acl ", rule[2], strings.Replace(rule[1], from, to, 1)))
}

func sortedListing(t *testing.T) string {
	return strings.Join(slices.Sorted(strings.Lines(listing(t))), "")
}

func TestAnyEditIsRepairedOnce(t *testing.T) {
	f, _ := newFirewall(t)
	if err := f.LearnFor("app", nft.LearntPrefix+"a", []netip.Addr{netip.MustParseAddr("10.0.0.5")}, time.Hour); err != nil {
		t.Fatal(err)
	}
	want := sortedListing(t)
	check := func(edit string) {
		t.Helper()
		drifted := f.pass().Drifted
		if got := sortedListing(t); got != want || len(drifted) == 0 {
			t.Fatalf("after %s, drifted are %v, and the ruleset is\n%s", edit, drifted, listing(t))
		}
		// An edit that changes nothing makes the driver read everything again.
		runNft(t, "add chain inet holdfast stranger; delete chain inet holdfast stranger")
		if again := f.pass(); again.Changes > 0 || again.Drifted != nil {
			t.Fatalf("after the repair of %s, %d changes of %v", edit, again.Changes, again.Drifted)
		}
	}
	for from, to := range map[string]string{"drop": "accept", "dport 81": "dport 82", "tcp dport": "tcp sport", "5/second": "500/second"} {
		editRule(t, from, to)
		check(from + " to " + to)
	}
	for _, edit := range []string{
		"add element @ plain { 10.0.0.2 }",
		"delete set @ plain; add set @ plain { type ipv4_addr; limit rate 1/hour; elements = { 10.0.0.1 } }",
		"delete element @ jumps { 10.0.0.1 }; add element @ jumps { 10.0.0.1 : goto acl }",
		"delete element @ jumps { 10.0.0.1 }; add element @ jumps { 10.0.0.1 : accept }",
		"add element @ jumps { * : accept }",
		"delete element @ marks { 10.0.0.1 }; add element @ marks { 10.0.0.1 : 8 }",
		"add element @ host_a { 10.0.0.6 }",
		"delete element @ host_a { 10.0.0.5 }; add element @ host_a { 10.0.0.6 }",
		"delete set @ plain; add set @ plain { type ipv4_addr; flags interval; elements = { 10.0.0.0/8 } }",
		"delete set @ plain; add set @ plain { type ipv4_addr; size 1; elements = { 10.0.0.1 } }",
		"delete set @ plain; add set @ plain { type ipv4_addr; timeout 1h; elements = { 10.0.0.1 } }",
		"insert rule @ acl jump { accept; }",
		"rename chain @ acl other",
		"add chain @ output { policy drop; }",
		"delete chain @ output; add chain @ output { type filter hook output priority 5; }",
	} {
		runNft(t, strings.ReplaceAll(edit, "@", "inet holdfast"))
		check(edit)
	}
}

func TestNextProcessRewritesOnlyChainsThatItCannotVouchFor(t *testing.T) {
	first, fingerprints := newFirewall(t)
	first.Close()
	want := sortedListing(t)
	for _, step := range []struct {
		name    string
		prepare func()
		changes int
	}{
		{"a restart", func() {}, 0},
		{"an edit meanwhile", func() { editRule(t, "drop", "accept") }, 1},
		{"a release that keeps no fingerprints", func() { _ = os.Remove(fingerprints) }, 2},
		{"a damaged file", func() { _ = os.WriteFile(fingerprints, []byte("not fingerprints at all"), 0o600) }, 2},
		{"another restart", func() {}, 0},
	} {
		step.prepare()
		f := startFirewall(t, fingerprints)
		if report := f.pass(); report.Changes != step.changes || report.Drifted != nil || sortedListing(t) != want {
			t.Errorf("after %s, %d changes, want %d; drifted are %v\n%s", step.name, report.Changes, step.changes, report.Drifted, listing(t))
		}
		f.Close()
	}
}

func TestEditIsRepairedAlthoughItsEventWasLost(t *testing.T) {
	f, _ := newFirewall(t)
	f.OnForeignEvent(func(kernel.Event) bool { return true })
	want := sortedListing(t)
	func() {
		f.deaf.Lock()
		defer f.deaf.Unlock()
		runNft(t, "add table ip other; add chain ip other c { type filter hook forward priority 0; policy drop; }")
		for f.wakes.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		// The events of adding and deleting these rules are more than the queue holds.
		runNft(t, strings.Repeat(`add rule ip other c counter comment "`+strings.Repeat("x", 120)+"\"\n", 30_000))
		runNft(t, "delete table ip other")
		editRule(t, "drop", "accept")
	}()
	if drifted := f.pass().Drifted; len(drifted) != 1 || sortedListing(t) != want {
		t.Errorf("drifted are %v, and the ruleset is\n%s", drifted, listing(t))
	}
}

func TestOtherTablesCauseNoWakeAndNoReading(t *testing.T) {
	f, _ := newFirewall(t)
	generation := f.Generation()
	for _, table := range []string{"inet other", "ip holdfast", "bridge holdfast2"} {
		runNft(t, strings.ReplaceAll(`add table @; add set @ s { type ipv4_addr; }; add element @ s { 10.0.0.1 }
			add chain @ c { type filter hook forward priority 0; }; add rule @ c drop`, "@", table))
		runNft(t, "delete table "+table)
	}
	if f.pass(); f.wakes.Load() > 0 || f.Generation() != generation {
		t.Errorf("%d wakes and %d readings", f.wakes.Load(), f.Generation()-generation)
	}
}
