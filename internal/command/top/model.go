// Package top shows who uses a node's bandwidth: its ports and apps by rate, with their drops and the latest events.
//
// A [Model] turns readings of the counters into rates, and [View.render] turns a model into lines. Both are pure.
package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store/counters"
	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

const (
	// maxHistory is the number of rates that a sparkline can show.
	maxHistory = 120
	// dropsRiseFor is how long drops count as rising. It is longer than the time between zedrouter's readings of the ACLs' drops.
	dropsRiseFor = 10 * time.Second
	maxEvents    = 10
)

// reading is all that is read from the node at one moment.
type reading struct {
	time     time.Time
	node     status.Node
	counters counters.Sample
	events   []journal.Event
	// problems says what could not be read.
	problems []string
}

// Model is the node as of the last reading. Its JSON is the output of "holdfast top --json".
type Model struct {
	Time time.Time `json:"time"`
	// Seconds is the time between the last two readings.
	Seconds    float64 `json:"seconds"`
	Generation uint64  `json:"generation"`
	Converged  bool    `json:"converged"`
	// Pending is the first reason why the node has not converged.
	Pending string `json:"pending,omitempty"`
	// Warnings has what top could not read, and then the node's warnings.
	Warnings []string        `json:"warnings"`
	Ports    []*Row          `json:"ports"`
	Apps     []*Row          `json:"apps"`
	Events   []journal.Event `json:"events"`
}

// Row is a port or an app.
type Row struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// State is the object's state. For a port it is a word for the port's carrier or health, if there is more to say.
	State    string   `json:"state"`
	Networks []string `json:"networks,omitempty"`
	// Sent and Received are from the object's own point of view.
	Sent     float64 `json:"sent_bits_per_second"`
	Received float64 `json:"received_bits_per_second"`
	// Drops counts the dropped packets of both directions since the object's links were made.
	Drops uint64 `json:"drops"`

	// links has the last counters of each link, by name. measured is true if a link was in both of the last two readings.
	links    map[string]counters.Counters
	measured bool
	// history has the sum of both rates at each reading, oldest first.
	history []float32
	// lastDrop is the time of the last reading at which Drops had risen.
	lastDrop time.Time
}

// update takes the next reading.
func (m *Model) update(r reading) {
	if !m.Time.IsZero() {
		m.Seconds = r.time.Sub(m.Time).Seconds()
	}
	m.Time, m.Generation, m.Converged, m.Pending = r.time, r.node.Generation, r.node.Converged, cmp.Or(r.node.Pending...)
	m.Warnings = append(append([]string{}, r.problems...), r.node.Warnings...)
	m.Events = append([]journal.Event{}, r.events[max(len(r.events)-maxEvents, 0):]...)
	ports, apps := byID(m.Ports), byID(m.Apps)
	m.Ports, m.Apps = make([]*Row, 0, len(r.node.Ports)), make([]*Row, 0, len(r.node.Apps))
	for _, port := range r.node.Ports {
		row, links := cmp.Or(ports[port.ID], &Row{ID: port.ID}), map[string]counters.Counters{}
		if counted, exists := r.counters.Ports[port.ID]; exists {
			links[port.Interface] = counted
		}
		row.Name, row.State = port.Name, portState(port)
		m.Ports = append(m.Ports, m.measure(row, links))
	}
	for _, app := range r.node.Apps {
		row, links := cmp.Or(apps[app.ID], &Row{ID: app.ID}), map[string]counters.Counters{}
		row.Name, row.State, row.Networks = app.Name, string(app.State), nil
		for _, i := range app.Interfaces {
			if counted, exists := r.counters.Interfaces[counters.Interface{AppID: app.ID, Link: i.HostInterface}]; exists {
				links[i.HostInterface] = counted
			}
			if !slices.Contains(row.Networks, i.Network) {
				row.Networks = append(row.Networks, i.Network)
			}
		}
		m.Apps = append(m.Apps, m.measure(row, links))
	}
}

func byID(rows []*Row) map[string]*Row {
	index := make(map[string]*Row, len(rows))
	for _, row := range rows {
		index[row.ID] = row
	}
	return index
}

// measure sets a row's rates from its links' counters. A link counts from its second reading on, as it may be much older than its first.
func (m *Model) measure(row *Row, links map[string]counters.Counters) *Row {
	var rise counters.Counters
	row.Sent, row.Received, row.Drops, row.measured = 0, 0, 0, false
	for name, now := range links {
		if before, known := row.links[name]; known && m.Seconds > 0 {
			rise, row.measured = rise.Plus(now.Since(before)), true
		}
		row.Drops += now.Sent.Drops() + now.Received.Drops()
	}
	if row.links = links; row.measured {
		row.Sent, row.Received = 8*float64(rise.Sent.Bytes)/m.Seconds, 8*float64(rise.Received.Bytes)/m.Seconds
	}
	if rise.Sent.Drops()+rise.Received.Drops() > 0 {
		row.lastDrop = m.Time
	}
	row.history = append(row.history[max(len(row.history)+1-maxHistory, 0):], float32(row.Sent+row.Received))
	return row
}

// The states of a port that are neither a [status.State] nor a [status.HealthState].
const noCarrier, backup = "no carrier", "backup"

func portState(p status.Port) string {
	switch {
	case p.Interface != "" && p.Up && !p.Carrier:
		return noCarrier
	case p.State != status.Online, p.Health.State == "":
		return string(p.State)
	case p.Health.Backup && p.Health.State == status.Healthy:
		return backup
	}
	return string(p.Health.State)
}

func (m *Model) dropsRise(row *Row) bool {
	return !row.lastDrop.IsZero() && m.Time.Sub(row.lastDrop) < dropsRiseFor
}

func (m *Model) summary() string {
	if m.Converged {
		return fmt.Sprintf("generation %d, converged", m.Generation)
	}
	return fmt.Sprintf("generation %d, not converged", m.Generation)
}

// notices returns why the node has not converged, and the warnings.
func (m *Model) notices() (notices []string) {
	if m.Pending != "" {
		notices = append(notices, m.Pending)
	}
	for _, warning := range m.Warnings {
		notices = append(notices, "warning: "+warning)
	}
	return notices
}

// order is what the rows are sorted by.
type order int

const (
	byRate order = iota
	bySent
	byReceived
	byDrops
	byName
	orders
)

func (o order) String() string { return [orders]string{"rate", "sent", "received", "drops", "name"}[o] }

// sorted returns the rows with the highest figure first, and by name among equals. Rising drops come before all other drops.
func (m *Model) sorted(rows []*Row, by order) []*Row {
	figure := func(r *Row) float64 {
		return [orders]float64{byRate: r.Sent + r.Received, bySent: r.Sent, byReceived: r.Received, byDrops: float64(r.Drops)}[by]
	}
	rows = slices.Clone(rows)
	slices.SortStableFunc(rows, func(a, b *Row) int {
		if by == byDrops && m.dropsRise(a) != m.dropsRise(b) {
			if m.dropsRise(a) {
				return -1
			}
			return 1
		}
		return cmp.Or(cmp.Compare(figure(b), figure(a)), strings.Compare(a.Name, b.Name))
	})
	return rows
}
