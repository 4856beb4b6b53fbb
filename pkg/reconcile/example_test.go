package reconcile_test

import (
	"context"
	"fmt"
	"maps"
	"path"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/reconcile"
)

// folder needs the folder that it is in.
type folder string

func (f folder) Name() string  { return string(f) }
func (f folder) Owner() string { return "" }
func (f folder) Needs() []reconcile.Need {
	if parent := path.Dir(string(f)); parent != "." {
		return []reconcile.Need{{Key: reconcile.Key{Kind: "folder", Name: parent}, Why: "it lies in that"}}
	}
	return nil
}

type disk struct {
	sync.Mutex
	folders map[string]folder
}

func (d *disk) Compare(_, _ folder) reconcile.Difference { return reconcile.Same }

func (d *disk) Observe() (map[string]folder, error) {
	d.Lock()
	defer d.Unlock()
	return maps.Clone(d.folders), nil
}

func (d *disk) Apply(_ context.Context, change reconcile.Change[folder]) error {
	d.Lock()
	defer d.Unlock()
	if change.Want == nil {
		fmt.Println("remove", *change.Have)
		delete(d.folders, change.Have.Name())
	} else {
		fmt.Println("make", *change.Want)
		d.folders[change.Want.Name()] = *change.Want
	}
	return nil
}

func Example() {
	r := reconcile.New(reconcile.Options{})
	folders := reconcile.Register(r, "folder", &disk{folders: map[string]folder{"old": "old", "old/a": "old/a"}})

	var intent reconcile.Intent
	folders.Want(&intent, "new/b", "new")
	fmt.Println("settled:", r.Settle(context.Background(), &intent).Settled())
	// Output:
	// make new
	// make new/b
	// remove old/a
	// remove old
	// settled: true
}
