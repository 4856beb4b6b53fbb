package devicemgr

import (
	"maps"
	"sync"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// custodyTopic is keyed by PCI address.
const custodyTopic pubsub.Topic[custody] = "custody"

// custody stands in for an owner mark on a card: it says how the card was found, and what has been
// done to it. Each change is noted before it is made. Nothing here says what is expected.
type custody struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Card is what was at the address when the device was first seen.
	Card string `json:"card"`
	// Driver, which may be "none", and VFs are how the card was before they were changed.
	Driver string `json:"driver,omitempty"`
	VFs    *int   `json:"vfs,omitempty"`
	// Switchdev and Raised are true once we have changed the mode, or brought the PF's interface up.
	Switchdev bool `json:"switchdev,omitempty"`
	Raised    bool `json:"raised,omitempty"`
	// WasSwitchdev is true once we have taken a card out of that mode in which it was found. It goes before Switchdev.
	WasSwitchdev bool `json:"was_switchdev,omitempty"`
	// Programmed and Table are the receipt of the last run of pf_bb_config that the card still has.
	Programmed string           `json:"programmed,omitempty"`
	Table      string           `json:"fft_table,omitempty"`
	Functions  map[int]function `json:"functions,omitempty"`
	// NoAutoprobe is true while we have that switched off.
	NoAutoprobe bool `json:"no_autoprobe,omitempty"`
	// Refused is by the goal of a step.
	Refused map[string]refusal `json:"refused,omitempty"`
}

// refusal is a lasting failure. It holds for one boot.
type refusal struct {
	Boot   string `json:"boot"`
	Reason string `json:"reason"`
}

// function is what has been done to one VF.
type function struct {
	// Holder is an app's ID.
	Holder string `json:"holder,omitempty"`
	// Set has the settings that we have changed.
	Set settings `json:"set,omitempty"`
	// SpoofCheckWasOff and MTU are how the VF was before we changed those. Drivers differ in both.
	SpoofCheckWasOff bool `json:"spoofchk_was_off,omitempty"`
	MTU              int  `json:"mtu,omitempty"`
	// Rebind is the driver to return to, while the VF is on its way through being unbound.
	Rebind string `json:"rebind,omitempty"`
	// Bound is true once we have chosen its driver.
	Bound bool `json:"bound,omitempty"`
	// OwnKey is true while its driver is from its own key in vf, and not from vf_driver.
	OwnKey bool `json:"own_key,omitempty"`
}

// book holds the custody of all cards. Any goroutine may use it.
type book struct {
	state *pubsub.Publisher
	mutex sync.Mutex
	cards map[string]custody
}

func openBook(state *pubsub.Publisher) (*book, error) {
	cards, err := custodyTopic.Published(state)
	return &book{state: state, cards: cards}, err
}

func (b *book) all() map[string]custody {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return maps.Clone(b.cards)
}

// edit changes one card's custody, and drops it if that leaves no Card. The change holds even if
// it cannot be stored: a full disk must not keep a card from being restored.
func (b *book) edit(pci string, change func(*custody)) {
	b.mutex.Lock()
	c := b.cards[pci]
	c.Functions, c.Refused = maps.Collect(maps.All(c.Functions)), maps.Collect(maps.All(c.Refused))
	change(&c)
	maps.DeleteFunc(c.Functions, func(_ int, f function) bool { return f == function{} })
	if b.cards[pci] = c; c.Card == "" {
		delete(b.cards, pci)
	}
	b.mutex.Unlock()
	_ = b.store() // Tried again, and reported, after each pass.
}

func (b *book) editVF(pci string, index int, change func(*function)) {
	b.edit(pci, func(c *custody) {
		f := c.Functions[index]
		change(&f)
		c.Functions[index] = f
	})
}

func (b *book) store() error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	var batch pubsub.Batch
	custodyTopic.Replace(&batch, b.cards)
	return b.state.Commit(&batch)
}
