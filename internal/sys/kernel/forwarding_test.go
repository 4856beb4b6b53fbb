package kernel

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestInterruptedForwardingIsUndoneOnNewLinksAndSparesLaterSettings(t *testing.T) {
	onEvent := filepath.Join(t.TempDir(), "note")
	err := InScratchNamespace(func() error {
		h, err := OpenHost(func() {}, ZedrouterSubscription)
		if err != nil {
			return err
		}
		defer h.Close()
		add := func(name string) error { return h.AddLink(name, KindAttr(BridgeKind)) }
		err = errors.Join(WriteSysctl(forwardingPath(AllLinks), "0"), WriteSysctl(acceptRAPath(newLinks), acceptRAUnlessRouter),
			add("host"), add("router"), add("deaf"), WriteSysctl(forwardingPath("router"), "1"))
		data, _ := json.Marshal(predictEffects(Links{}, AllLinks, "1"))
		err = errors.Join(err, os.WriteFile(onEvent, data, 0o600), WriteSysctl(acceptRAPath("host"), acceptRAAlways), WriteSysctl(forwardingPath(AllLinks), "1"))

		// The process is killed here, and other programs go on.
		err = errors.Join(err, add("late"), WriteSysctl(acceptRAPath("deaf"), "0"))

		_, openErr := OpenIPv6Forwarder(onEvent)
		for path, want := range map[string]string{
			forwardingPath(AllLinks): "1", forwardingPath(newLinks): "0", forwardingPath("host"): "0", forwardingPath("router"): "1", forwardingPath("late"): "0",
			acceptRAPath("host"): acceptRAUnlessRouter, acceptRAPath("deaf"): "0",
		} {
			if got := ReadSysctl(path); got != want {
				t.Errorf("%s is %q, want %q", path, got, want)
			}
		}
		return errors.Join(err, openErr)
	})
	if err != nil {
		t.Fatal(err)
	}
}
