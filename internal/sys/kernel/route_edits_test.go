package kernel

import "testing"

func TestLostEventsCastDoubtOnlyOnTheNextListingOfRoutes(t *testing.T) {
	var edits routeEdits
	route := Route{Table: 9, To: AnyIPv4}
	edits.record(Event{}) // An event without a type stands for lost events.
	for listings, edited := range []bool{true, true, false} {
		if edits.contains(route) != edited {
			t.Errorf("%d listings after the loss, the route counts as edited: %v", listings, !edited)
		}
		edits.beginListing()
	}
}
