package zedagent

import (
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func TestOnlyAPollWithoutAnAnswerLosesTheController(t *testing.T) {
	const reached = "{controller/fleet.example controller-reached the controller answers}"
	for _, c := range []struct {
		err      error
		answered bool
		want     string
	}{
		{nil, true, reached},
		{errors.New("the controller has no config"), true, reached},
		{errors.New("cannot read the device key"), false, "{  }"},
		{fmt.Errorf("%w: timeout", controller.ErrUnreachable), true, "{controller/fleet.example controller-lost no contact: timeout}"},
	} {
		if got := fmt.Sprint(contactEvent("https://user:secret@fleet.example:8443", c.err, c.answered)); got != c.want {
			t.Errorf("%v: got %s, want %s", c.err, got, c.want)
		}
	}
}
