package trial

import (
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

func TestAFailedConfigIsTriedAgainUnlessThatIsSwitchedOff(t *testing.T) {
	for noRetry, want := range map[bool]status.ProbeState{false: status.ProbeTrial, true: status.ProbeFallback} {
		probe := config.Probe{Timeout: time.Second, Retry: time.Minute, NoRetry: noRetry}
		failed := Begin(2, 1, probe, BootTime{}).Missed(status.StageGateway, "silent", probe, BootTime{Since: time.Second})
		if got := failed.Reached(probe, BootTime{Since: time.Second}).Wait(probe, BootTime{Since: 24 * time.Hour}).State; got != want {
			t.Errorf("with NoRetry %v the state is %s after a day, and should be %s", noRetry, got, want)
		}
	}
}
