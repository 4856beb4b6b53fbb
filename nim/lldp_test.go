package nim

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestANeighbourCausesFewEvents(t *testing.T) {
	r, now := (&lldpWatch{recorded: map[string]*recordedNeighbour{}}).recordedFor("eth0"), time.Now()
	inAnHour := func(name func(second int) string) (events int) {
		for second := range 3600 {
			now = now.Add(time.Second)
			if _, changed := r.change("port/wan", "eth0", &status.Neighbour{System: name(second), Others: second % 2}, now); changed {
				events++
			}
		}
		return events
	}
	if events := inAnHour(func(int) string { return "core" }); events != 1 {
		t.Errorf("a steady neighbour has caused %d events", events)
	}
	if events := inAnHour(func(second int) string { return fmt.Sprint(second) }); events > 22 {
		t.Errorf("a neighbour that keeps changing its name has caused %d events", events)
	}
	if events := inAnHour(func(int) string { return "core" }); events != 1 {
		t.Errorf("the end of the changes has caused %d events", events)
	}
}
