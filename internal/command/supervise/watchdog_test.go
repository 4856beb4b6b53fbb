package supervise

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

func listen(t *testing.T) watchdog {
	dog, err := newWatchdog()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(dog.close)
	name, value, _ := strings.Cut(dog.variable(), "=")
	t.Setenv(name, value)
	return dog
}

func TestNotifyingNeverWaitsForTheSupervisor(t *testing.T) {
	dog, notify := listen(t), Notifier(t.Context())
	for range 100_000 { // This is more than any queue holds.
		notify(false)
	}
	notify(true)
	_ = dog.socket.SetReadDeadline(time.Now().Add(time.Minute))
	for message := make([]byte, 64); ; {
		size, err := dog.socket.Read(message)
		if err != nil {
			t.Fatalf("readiness has not arrived: %v", err)
		}
		if strings.Contains(string(message[:size]), daemon.SdNotifyReady) {
			return
		}
	}
}

func TestOnlyTheChildsMessagesCount(t *testing.T) {
	dog := listen(t)
	awaitMessageOf := func(child int, timeout time.Duration) error {
		if _, err := daemon.SdNotify(false, daemon.SdNotifyWatchdog); err != nil {
			t.Fatal(err)
		}
		return dog.await(child, timeout)
	}
	if err := awaitMessageOf(os.Getpid(), time.Minute); err != nil {
		t.Errorf("the child's message: %v", err)
	}
	if err := awaitMessageOf(os.Getpid()+1, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("another process's message: %v", err)
	}
}
