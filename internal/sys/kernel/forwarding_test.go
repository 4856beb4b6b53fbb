package kernel

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestInterruptedForwardingIsUndoneOnNewLinksAndSparesLaterSettings(t *testing.T) {
	note := filepath.Join(t.TempDir(), "note")
	err := InScratchNamespace(func() error {
		h, err := OpenHost(func() {}, ZedrouterInterest)
		if err != nil {
			return err
		}
		defer h.Close()
		add := func(name string) error { return h.AddLink(name, KindAttr(BridgeKind)) }
		err = errors.Join(WriteSysctl(rolePath(AllLinks), "0"), WriteSysctl(listeningPath(newLinks), listensAsHost),
			add("host"), add("router"), add("deaf"), WriteSysctl(rolePath("router"), "1"))
		data, _ := json.Marshal(foreseeEffects(Links{}, AllLinks, "1"))
		err = errors.Join(err, os.WriteFile(note, data, 0o600), WriteSysctl(listeningPath("host"), listensAlways), WriteSysctl(rolePath(AllLinks), "1"))

		// The process is killed here, and other programs go on.
		err = errors.Join(err, add("late"), WriteSysctl(listeningPath("deaf"), "0"))

		_, openErr := OpenIPv6Forwarder(note)
		for path, want := range map[string]string{
			rolePath(AllLinks): "1", rolePath(newLinks): "0", rolePath("host"): "0", rolePath("router"): "1", rolePath("late"): "0",
			listeningPath("host"): listensAsHost, listeningPath("deaf"): "0",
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
