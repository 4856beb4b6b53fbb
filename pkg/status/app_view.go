package status

import (
	"bytes"
	"encoding/json"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// appView follows the statuses of apps in one store.
type appView interface {
	// listed returns the apps to show. It must be called once after each update of the store.
	listed() map[string]App
	// get returns the app with this ID, even if listed leaves it out.
	get(id string) (App, bool)
}

func newAppView(s *pubsub.Subscriber, brief bool) appView {
	if brief {
		return unfinishedApps{pubsub.Topic[json.RawMessage](Apps).Table(s), map[string]App{}}
	}
	return allApps{Apps.Table(s)}
}

type allApps struct{ table *pubsub.Table[App] }

func (v allApps) listed() map[string]App { return v.table.Items() }

func (v allApps) get(id string) (App, bool) {
	app, exists := v.table.Items()[id]
	return app, exists
}

// unfinishedApps lists the apps that are not done, and does not decode those that are online.
type unfinishedApps struct {
	table *pubsub.Table[json.RawMessage]
	apps  map[string]App
}

func (v unfinishedApps) listed() map[string]App {
	for _, id := range v.table.Changed() {
		if delete(v.apps, id); isOnline(v.table.Items()[id]) {
			continue
		}
		if app, exists := v.get(id); exists && !app.Done() {
			v.apps[id] = app
		}
	}
	return v.apps
}

func (v unfinishedApps) get(id string) (app App, exists bool) {
	data, exists := v.table.Items()[id]
	if !exists {
		return app, false
	}
	if err := json.Unmarshal(data, &app); err != nil {
		app.Object = Object{ID: id, Name: id, Condition: Condition{State: Error, Code: "store-unreadable", Reason: err.Error()}}
	}
	return app, true
}

// isOnline reports, without decoding, whether data is the JSON of an online object.
// True is always right. False may be wrong, so the caller must then decode the object.
func isOnline(data []byte) bool {
	// Quotes within a JSON string are escaped, so a match is a real key. It is a top-level key if only the first brace precedes it.
	before, _, found := bytes.Cut(data, []byte(`,"state":"online"`))
	return found && bytes.LastIndexByte(before, '{') == 0
}
