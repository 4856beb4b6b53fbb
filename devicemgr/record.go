package devicemgr

import (
	"maps"
	"sync"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// recordTopic is keyed by PCI address.
const recordTopic pubsub.Topic[cardRecord] = "custody"

// cardRecord has a card's original state and what devicemgr has changed on it, since a card cannot carry an owner tag. Each
// change is recorded before it is made. The record says nothing of what the config expects.
type cardRecord struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Card is the vendor and device ID that was at the address when the device was first seen.
	Card string `json:"card"`
	// Driver, which may be "none", and VFs are the card's original driver and VF count, recorded before their first change.
	Driver string `json:"driver,omitempty"`
	VFs    *int   `json:"vfs,omitempty"`
	// Switchdev and BroughtUp are true once we have changed the mode, or brought the PF's interface up.
	Switchdev bool `json:"switchdev,omitempty"`
	BroughtUp bool `json:"raised,omitempty"`
	// WasSwitchdev is true if the card was originally in switchdev mode, and we have ended that mode. It overrides Switchdev.
	WasSwitchdev bool `json:"was_switchdev,omitempty"`
	// Programmed and Table are the [fec.Receipt] of the run of pf_bb_config whose queues the card still has.
	Programmed string `json:"programmed,omitempty"`
	Table      string `json:"fft_table,omitempty"`
	// Restarting identifies the job of a daemon that has died, until a new daemon runs. A retry of that job does not wait for pods.
	Restarting string           `json:"restarting,omitempty"`
	Functions  map[int]vfRecord `json:"functions,omitempty"`
	// NoAutoprobe is true while we have sriov_drivers_autoprobe switched off.
	NoAutoprobe bool `json:"no_autoprobe,omitempty"`
	// Refused has the permanent failures, keyed by the ID of the step that failed.
	Refused map[string]storedFailure `json:"refused,omitempty"`
}

// storedFailure is a [permanentError] in a card's record. It counts until the next reboot.
type storedFailure struct {
	Boot   string `json:"boot"`
	Reason string `json:"reason"`
}

// vfRecord is what devicemgr has changed on one VF.
type vfRecord struct {
	// App is the ID of the app to which the VF is assigned.
	App string `json:"holder,omitempty"`
	// Set has the settings that we have changed.
	Set settings `json:"set,omitempty"`
	// SpoofCheckWasOff and MTU are the VF's original values. They are recorded because each driver has its own defaults.
	SpoofCheckWasOff bool `json:"spoofchk_was_off,omitempty"`
	MTU              int  `json:"mtu,omitempty"`
	// Rebind is the driver to bind again, while the VF is temporarily unbound.
	Rebind string `json:"rebind,omitempty"`
	// Bound is true once we have bound the VF to a driver that the config names.
	Bound bool `json:"bound,omitempty"`
	// PerVFDriver is true while the VF's driver comes from its own entry in the config's vf list, and not from vf_driver.
	PerVFDriver bool `json:"own_key,omitempty"`
}

// recordStore keeps the records of all cards. Any goroutine may use it.
type recordStore struct {
	state *pubsub.Publisher
	mutex sync.Mutex
	cards map[string]cardRecord
}

func (r *recordStore) all() map[string]cardRecord {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return maps.Clone(r.cards)
}

// edit changes one card's record, and deletes the record if its Card is then empty. The change stays in memory even if it
// cannot be stored, because a full disk must not keep a card from being restored.
func (r *recordStore) edit(pci string, change func(*cardRecord)) {
	r.mutex.Lock()
	c := r.cards[pci]
	c.Functions, c.Refused = maps.Collect(maps.All(c.Functions)), maps.Collect(maps.All(c.Refused))
	change(&c)
	maps.DeleteFunc(c.Functions, func(_ int, f vfRecord) bool { return f == vfRecord{} })
	if r.cards[pci] = c; c.Card == "" {
		delete(r.cards, pci)
	}
	r.mutex.Unlock()
	_ = r.store() // Storing is tried again after each pass, which also reports the error.
}

func (r *recordStore) editVF(pci string, index int, change func(*vfRecord)) {
	r.edit(pci, func(c *cardRecord) {
		f := c.Functions[index]
		change(&f)
		c.Functions[index] = f
	})
}

func (r *recordStore) store() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var batch pubsub.Batch
	recordTopic.Replace(&batch, r.cards)
	return r.state.Commit(&batch)
}
