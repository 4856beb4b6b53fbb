package kernel

import (
	"maps"
	"testing"
)

func TestChangeOfAMemberMakesItsBondStale(t *testing.T) {
	const bond, bridge, member, port, spare = 1, 2, 3, 4, 5
	links := Links{ByIndex: map[int]*Link{
		bond: {Index: bond, Bond: &BondSettings{}}, bridge: {Index: bridge},
		member: {Index: member, Master: bond}, port: {Index: port, Master: bridge}, spare: {Index: spare},
	}}
	theBond := map[linkKey]bool{{index: bond}: true}
	for name, test := range map[string]struct {
		changed map[int]*Link
		want    map[linkKey]bool
	}{
		"a member changes":        {map[int]*Link{member: {Index: member, Master: bond}}, theBond},
		"a member leaves":         {map[int]*Link{member: {Index: member}}, theBond},
		"a member is deleted":     {map[int]*Link{member: nil}, theBond},
		"a link joins":            {map[int]*Link{spare: {Index: spare, Master: bond}}, theBond},
		"a bridge's port changes": {map[int]*Link{port: {Index: port, Master: bridge}}, nil},
	} {
		if got := links.bondsOf(test.changed); !maps.Equal(got, test.want) {
			t.Errorf("%s: stale bonds are %v, want %v", name, got, test.want)
		}
	}
}
