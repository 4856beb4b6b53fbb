package upload

import (
	"testing"

	"github.com/holdfast-edge/holdfast/internal/proto/reach"
	"github.com/holdfast-edge/holdfast/pkg/status"
	"github.com/holdfast-edge/holdfast/zedagent/internal/controller"
)

func TestOnlyAChangeOfItsOwnPortCancelsAnUpload(t *testing.T) {
	through := func(name string) Contact {
		return Contact{Route: controller.Route{UUID: "id", Uplink: &reach.Uplink{Port: status.Port{Interface: name}}}}
	}
	s, cancelled := newSender(nil, nil, "", ""), false
	s.SetContact(through("eth0"))
	s.cancel = func() { cancelled = true }
	if s.SetContact(through("eth0")); cancelled {
		t.Error("the upload is cancelled although its port is the same, so the controller may get it twice")
	}
	if s.SetContact(through("eth1")); !cancelled {
		t.Error("the upload goes on through a port that is no longer used")
	}
}
