package ipam

import (
	"maps"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// Table holds allocations, and can update those of some apps in a time that does not depend on the number of other apps.
type Table struct {
	Allocations
	// numbers has the link numbers of all interfaces.
	numbers map[int]bool
	// departed has the IDs of the apps that have left the config.
	departed map[string]bool
}

// NewTable returns a table with a copy of a, the allocations for config c.
func NewTable(a Allocations, c config.Config) *Table {
	t := &Table{Allocations: Allocations{}.Clone(), numbers: map[int]bool{}, departed: map[string]bool{}}
	t.Replace(Allocations{}, a.Clone(), c)
	return t
}

// Narrow returns from with Stored set to the allocations of the given apps, or of all apps if apps is nil. It adds the apps
// that have left the config, as their addresses are the last to go to other apps. apps must include every app on those apps'
// networks.
func (t *Table) Narrow(from Sources, apps map[string]bool) Sources {
	if from.Stored = (Allocations{Networks: t.Networks, Apps: map[string]App{}, Former: t.Former}); apps == nil {
		from.Stored.Apps = maps.Clone(t.Apps)
		return from
	}
	for _, ids := range []map[string]bool{apps, t.departed} {
		for id := range ids {
			if app, exists := t.Apps[id]; exists {
				from.Stored.Apps[id] = app
			}
		}
	}
	from.OthersNumbers = t.numbers
	return from
}

// Replace updates the table after [Allocate] has run for config c. It removes before, the stored input, and adds after, the result.
func (t *Table) Replace(before, after Allocations, c config.Config) {
	for id := range before.Apps {
		t.release(id)
	}
	for id, app := range after.Apps {
		t.Apps[id], t.departed[id] = app, true
		for _, i := range app.Interfaces {
			t.numbers[i.Number] = true
		}
	}
	for i := range c.Apps {
		delete(t.departed, c.Apps[i].ID)
	}
	t.Networks, t.Former = after.Networks, after.Former
	// A map keeps its size after deletions, and so does its clone. A new one is quick to iterate over in each later pass.
	t.departed = maps.Collect(maps.All(t.departed))
}

// Departed returns the IDs of the apps that have left the config and still have an allocation.
func (t *Table) Departed() map[string]bool { return maps.Clone(t.departed) }

func (t *Table) release(id string) {
	for _, i := range t.Apps[id].Interfaces {
		delete(t.numbers, i.Number)
	}
	delete(t.Apps, id)
	delete(t.departed, id)
}
