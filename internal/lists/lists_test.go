package lists

import (
	"slices"
	"strconv"
	"testing"
)

func even(n int) bool { return n%2 == 0 }

func TestResultsKeepTheOrderAndLeaveTheArgument(t *testing.T) {
	items := []int{1, 4, 3, 2}
	if got := Map(items, strconv.Itoa); !slices.Equal(got, []string{"1", "4", "3", "2"}) {
		t.Errorf("Map gives %q", got)
	}
	if got := Filter(items, even); !slices.Equal(got, []int{4, 2}) {
		t.Errorf("Filter gives %v", got)
	}
	if got, found := Find(items, even); got != 4 || !found || First(items, even) != 4 {
		t.Errorf("Find gives %d, %t, and First %d", got, found, First(items, even))
	}
	if got := AppendNew(items, 3, 5, 5); !slices.Equal(got, []int{1, 4, 3, 2, 5}) {
		t.Errorf("AppendNew gives %v", got)
	}
}

// An empty list and nil differ in JSON.
func TestNoResultIsNil(t *testing.T) {
	odd := []int{1}
	if got, found := Find(odd, even); got != 0 || found || Filter(odd, even) != nil || Map([]int{}, strconv.Itoa) != nil {
		t.Error("a result is not the zero value")
	}
}
