package quota

import (
	"slices"
	"testing"
	"time"
)

func TestRateOfOneOwnerLeavesOthersTheirs(t *testing.T) {
	rate, now := Rate[string]{PerSecond: 10, Burst: 5}, time.Now()
	allowed := func(owner string, after time.Duration) (count int) {
		for range 100 {
			if rate.Allow(owner, now.Add(after)) {
				count++
			}
		}
		return count
	}
	got := []int{allowed("greedy", 0), allowed("other", 0), allowed("greedy", 300*time.Millisecond), allowed("greedy", time.Hour)}
	if want := []int{5, 5, 3, 5}; !slices.Equal(got, want) || len(rate.full) != 1 {
		t.Errorf("allowed %v, want %v; %d owners are remembered, want 1", got, want, len(rate.full))
	}
}

func TestTableEvictsFromTheOwnerThatHoldsMost(t *testing.T) {
	var evicted []string
	table := Table[string, bool]{Total: 5, PerOwner: 3, Evicted: func(key string, _ bool) { evicted = append(evicted, key) }}
	put := func(keys ...string) {
		for _, key := range keys {
			table.Put(key[:1], key, true, 1)
		}
	}
	put("a1", "b1", "b2", "b3")
	table.Get("b1")
	put("b4", "c1", "d1")
	if want := []string{"b2", "b3"}; !slices.Equal(evicted, want) {
		t.Errorf("evicted %v, want %v", evicted, want)
	}
	table.Put("e", "too heavy", true, 4)
	if _, found := table.Get("too heavy"); found || table.weight != 5 || len(table.owners) != 4 {
		t.Errorf("an entry above the bound left a weight of %d and %d owners", table.weight, len(table.owners))
	}
}

func TestAdmitRefusesTheGreedyAndMakesRoomForOthers(t *testing.T) {
	var evicted, refused []string
	table := Table[string, bool]{Total: 4, PerOwner: 3, Evicted: func(key string, _ bool) { evicted = append(evicted, key) }}
	for _, key := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "b3", "a5"} {
		if !table.Admit(key[:1], key, true) {
			refused = append(refused, key)
		}
	}
	if !slices.Equal(evicted, []string{"a1"}) || !slices.Equal(refused, []string{"a4", "b3", "a5"}) {
		t.Errorf("evicted %v, refused %v", evicted, refused)
	}
}
