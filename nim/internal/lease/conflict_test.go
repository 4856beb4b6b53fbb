package lease

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

func TestConflictOnAStaticAddressLastsWhileTheOtherHostAnswers(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		l.own("192.0.2.10", strangerMAC)
		w := Watch(l.ctx, l.link(), ip("192.0.2.10"), false, func() {})
		time.Sleep(time.Minute)
		if c := w.Conflict(); c == nil || c.MAC != strangerMAC {
			t.Fatalf("the conflict is %v", c)
		}
		l.own("192.0.2.10", config.MAC{})
		time.Sleep(firstSilence + recheckInterval)
		if sent := l.take(unix.ETH_P_ARP); w.Conflict() != nil || len(sent) != countProbes(sent) {
			t.Fatalf("the conflict is %v, or the address was announced", w.Conflict())
		}
		l.claim(ip("192.0.2.10"), siblingMAC)
		l.claim(ip("192.0.2.11"), strangerMAC)
		time.Sleep(time.Hour)
		if sent := l.take(unix.ETH_P_ARP); w.Conflict() != nil || len(sent) > 0 {
			t.Fatalf("without a conflict, %d packets were sent", len(sent))
		}
	})
}

func TestLeasedAddressIsAnnouncedAndDefendedSparingly(t *testing.T) {
	simulate(t, func(t *testing.T, l *simulatedLAN) {
		changes := 0
		Watch(l.ctx, l.link(), ip("192.0.2.50"), true, func() { l.locked(func() { changes++ }) })
		time.Sleep(time.Minute)
		if sent := l.take(unix.ETH_P_ARP); len(sent) != announcements || countProbes(sent) > 0 {
			t.Fatalf("%d packets at the start", len(sent))
		}
		for range 100 {
			l.claim(ip("192.0.2.50"), strangerMAC)
			time.Sleep(7 * time.Second)
		}
		sent := l.take(unix.ETH_P_ARP)
		defences := len(sent) - countProbes(sent)
		l.locked(func() {
			if defences != 50 || changes > 3 {
				t.Errorf("%d defences and %d changes for a host that speaks every 7 s", defences, changes)
			}
		})
	})
}
