package nft_test

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/sys/nft"
)

func TestATrialFindsWhatTheKernelLacksAndChangesNothing(t *testing.T) {
	trial := func(step nft.Expr) bool {
		return nft.KernelLacks(nft.Inet.Table(), nft.Inet.Chain("tried", nil, nft.NewRule("", step)))
	}
	if trial(nft.Limit(1, time.Second, 1)) {
		t.Error("the kernel seems to lack a limit")
	}
	// The kernel refuses a set that does not exist with the same error as an expression that it lacks.
	if !trial(nft.Set{Family: nft.Inet, Name: "absent"}.Has(nft.Mark)) {
		t.Error("the refusal is not noticed")
	}
	if got := listing(t); strings.Contains(got, "tried") {
		t.Errorf("a trial was committed:\n%s", got)
	}
}
