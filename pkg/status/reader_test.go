package status

import (
	"reflect"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/internal/store"
	"github.com/holdfast-edge/holdfast/pubsub"
)

func TestABriefReaderLeavesOutOnlyTheAppsThatAreDone(t *testing.T) {
	dirs := store.Dirs{Persist: t.TempDir(), Runtime: t.TempDir()}
	if err := dirs.EnsureBootID(); err != nil {
		t.Fatal(err)
	}
	publishers := map[string]*pubsub.Publisher{}
	for _, name := range []string{store.Zedrouter, store.Devicemgr} {
		p, err := pubsub.OpenPublisher(t.Context(), dirs.Status(name))
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		publishers[name] = p
	}
	full, brief := NewReader(dirs.Persist, dirs.Runtime), NewBriefReader(dirs.Persist, dirs.Runtime)
	const awkward = `a,"state":"online"`
	for _, step := range []struct {
		apps   map[string]State
		claims map[string][]Claim
		listed []string
	}{
		{map[string]State{"a": Online, "b": Pending, "c": Inactive, "{d": Online, awkward: Error}, nil, []string{awkward, "b"}},
		{map[string]State{"a": Deleting, "b": Online}, nil, []string{"a"}},
		{map[string]State{"b": Online}, map[string][]Claim{"b": {{Condition: Condition{State: Pending}}}}, []string{"b"}},
		{map[string]State{"b": Online}, nil, nil},
	} {
		apps := map[string]App{}
		for id, state := range step.apps {
			apps[id] = App{Object: Object{ID: id, Name: id, Condition: Condition{State: state}}, Interfaces: []Interface{{Name: "eth0", Condition: Condition{State: Online}}}}
		}
		var ofApps, ofClaims pubsub.Batch
		Apps.Replace(&ofApps, apps)
		claims.Replace(&ofClaims, step.claims)
		if publishers[store.Zedrouter].Commit(&ofApps) != nil || publishers[store.Devicemgr].Commit(&ofClaims) != nil {
			t.Fatal("cannot publish")
		}
		want, got := full.Read(), brief.Read()
		want.Apps = slices.DeleteFunc(want.Apps, func(a App) bool { return !slices.Contains(step.listed, a.ID) })
		if len(want.Apps) != len(step.listed) || !reflect.DeepEqual(got, want) {
			t.Errorf("with %v the brief status is\n%+v, not\n%+v", step.apps, got, want)
		}
	}
}
