package zedagent

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/internal/store/journal"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestOnlyChangesOfContactAreEvents(t *testing.T) {
	// The process has restarted while the controller was lost.
	before := time.Unix(1000, 0)
	events := contactEvents{last: journal.ControllerLost, inherited: before}
	for i, step := range []struct {
		contact       time.Time
		failure, want string
	}{
		{before, "", "[]"},
		{before, "no answer", "[]"},
		{before.Add(time.Second), "", "[{controller/fleet.example controller-reached the controller answers}]"},
		{before.Add(time.Minute), "", "[]"},
		{before.Add(time.Minute), "no answer", "[{controller/fleet.example controller-lost no answer}]"},
		{before.Add(time.Minute), "refused", "[]"},
	} {
		got := events.next(status.Controller{URL: "https://user:secret@fleet.example:8443", LastContact: step.contact, Error: step.failure})
		if fmt.Sprint(got) != step.want {
			t.Errorf("step %d: got %v, want %s", i, got, step.want)
		}
	}
}
