package nft_test

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
	"github.com/holdfast-edge/holdfast/internal/testkit/harness"
	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

func TestMain(m *testing.M) { harness.Main(m) }

func settle(t *testing.T, objects ...*nft.Object) (*nft.Driver, *reconcile.Report) {
	t.Helper()
	driver, err := nft.NewDriver("holdfast", func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(driver.Close)
	r := reconcile.New(reconcile.Options{})
	intent := &reconcile.Intent{}
	reconcile.Register[*nft.Object](r, nft.Kind, driver).Want(intent, append(objects, nft.Inet.Table())...)
	return driver, r.Settle(t.Context(), intent)
}

func listing(t *testing.T) string {
	t.Helper()
	out, err := exec.Command("nft", "list", "ruleset").Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestRefusedChainHoldsUpOnlyItself(t *testing.T) {
	jumps := nft.Set{Family: nft.Inet, Name: "jumps", Key: []nft.Field{nft.IPv4.Source}, Values: nft.Chains}
	_, report := settle(t, jumps.Object(),
		nft.Inet.Chain("good", nil, nft.NewRule("fine", nft.Accept)), jumps.Jump("good", []byte{10, 0, 0, 1}),
		nft.Inet.Chain("bad", nil, nft.NewRule("no such rate", nft.Limit(0, time.Second, 0))), jumps.Jump("bad", []byte{10, 0, 0, 2}))
	if failed, got := report.Failed(), listing(t); len(failed) != 1 || failed[0].Key.Name != "inet chain bad" ||
		!strings.Contains(got, "10.0.0.1 : jump good") || strings.Contains(got, "bad") {
		t.Errorf("failed: %v\n%s", failed, got)
	}
}

func TestLargeSetIsStoredWholeAndAdopted(t *testing.T) {
	set := nft.Set{Family: nft.Inet, Name: "many", Key: []nft.Field{nft.IPv4.Source}}
	objects := []*nft.Object{set.Object()}
	for i := range 5000 {
		objects = append(objects, set.Element([]byte{10, 9, byte(i >> 8), byte(i)}))
	}
	settle(t, objects...)
	if _, again := settle(t, objects...); strings.Count(listing(t), "10.9.") != 5000 || again.Changes != 0 {
		t.Errorf("%d elements; %d changes by a second driver", strings.Count(listing(t), "10.9."), again.Changes)
	}
}

func TestLearntAddressesExpireUnlessInUse(t *testing.T) {
	set := nft.Set{Family: nft.Inet, Name: nft.LearntPrefix + "test", Key: []nft.Field{nft.IPv4.Source}}
	idle, used, lasting := netip.MustParseAddr("10.8.0.1"), netip.MustParseAddr("10.8.0.2"), netip.MustParseAddr("10.8.0.3")
	driver, _ := settle(t, set.Object())
	for _, err := range []error{
		driver.LearnFor("app", set.Name, []netip.Addr{idle, used}, time.Second),
		driver.LearnFor("app", set.Name, []netip.Addr{lasting}, 5*time.Hour),
		driver.ExpireUnused(time.Now().Add(2*time.Hour), func(visit func(netip.Addr)) error { visit(used); return nil }),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got := listing(t); !strings.Contains(got, "{ 10.8.0.2, 10.8.0.3 }") {
		t.Errorf("after the expiry:\n%s", got)
	}
}

func TestFullSetStillTakesTheLatestAddress(t *testing.T) {
	set := nft.Set{Family: nft.Inet, Name: nft.LearntPrefix + "full", Key: []nft.Field{nft.IPv4.Source}}
	driver, _ := settle(t, set.Object())
	for block := range 16 {
		var lasting []netip.Addr
		for host := range 256 {
			lasting = append(lasting, netip.AddrFrom4([4]byte{10, 7, byte(block), byte(host)}))
		}
		if err := driver.LearnFor("app", set.Name, lasting, 5*time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	err := driver.LearnFor("app", set.Name, []netip.Addr{netip.MustParseAddr("10.6.0.1")}, time.Second)
	if got := listing(t); err != nil || !strings.Contains(got, "10.6.0.1") || strings.Count(got, "10.7.") != 4095 {
		t.Errorf("%v; the latest is there: %v, with %d others", err, strings.Contains(got, "10.6.0.1"), strings.Count(got, "10.7."))
	}
}

func TestEachOwnerKeepsToItsOwnTables(t *testing.T) {
	first, _ := newFirewall(t)
	want, generation := runNft(t, "list table inet holdfast"), first.Generation()
	second, err := nft.NewDriver("second", func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	r, intent := reconcile.New(reconcile.Options{}), &reconcile.Intent{}
	reconcile.Register[*nft.Object](r, nft.Kind, second).Want(intent, nft.Inet.Table(), nft.Inet.Chain("acl", nil, nft.NewRule("the second owner's", nft.Accept)))
	r.Settle(t.Context(), intent)
	if first.pass(); !strings.Contains(runNft(t, "list table inet second"), "the second owner's") {
		t.Errorf("the second owner's rule is missing:\n%s", listing(t))
	}
	r.Settle(t.Context(), &reconcile.Intent{})
	if first.pass(); runNft(t, "list ruleset") != want || first.Generation() != generation {
		t.Errorf("after the second owner's teardown and %d readings by the first:\n%s", first.Generation()-generation, listing(t))
	}
}

func TestRefusalNamesTheKernelOptionsOfTheChain(t *testing.T) {
	// The kernel refuses masquerading in a filter chain with the same error as an expression that it lacks.
	_, report := settle(t, nft.Inet.Chain("nat", &nft.Hook{}, nft.NewRule("out", nft.Masquerade)))
	if failed := report.Failed(); len(failed) != 1 || !strings.HasSuffix(failed[0].Err.Error(), "the kernel needs CONFIG_NF_TABLES_INET, CONFIG_NFT_MASQ") {
		t.Errorf("failed: %v", failed)
	}
}
