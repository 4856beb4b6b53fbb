package vm

import (
	"errors"
	"math/rand/v2"
	"time"
)

// stream applies one numbered config after another. It owns its machine and ledger until it is cut.
type stream struct {
	machine *machine
	ended   chan error
}

// startStream returns at the moment to cut, after both kinds of apply have been acknowledged.
func startStream(m *machine, configs *ledger, round int, random *rand.Rand) (*stream, error) {
	// Every third apply waits. The others pile configs on a node that is still busy.
	const period = 3
	waits := func(i int) bool { return i%period == 0 }
	// The rounds take turns in which of the three they cut, so that no seed leaves one out.
	last := period + round%period
	// A late sync shows best straight after an acknowledgement, so a fifth of the cuts come then.
	fraction := max(0, 1.25*random.Float64()-0.25)

	s := &stream{machine: m, ended: make(chan error, 1)}
	moment := make(chan time.Duration, 1)
	go func() {
		// An apply is expected to take as long as the last of its kind.
		took := map[bool]time.Duration{}
		for i := 0; ; i++ {
			start := time.Now()
			if i == last {
				moment <- time.Duration(fraction * float64(took[waits(i)]))
			}
			if err := configs.applyNext(m, waits(i)); err != nil {
				s.ended <- err
				return
			}
			took[waits(i)] = time.Since(start)
		}
	}()
	select {
	case delay := <-moment:
		time.Sleep(delay)
		return s, nil
	case err := <-s.ended:
		return nil, err
	}
}

// cut cuts the power. It fails if anything else has ended the stream.
func (s *stream) cut() error {
	select {
	case err := <-s.ended:
		return err
	default:
	}
	s.machine.cutPower()
	if err := <-s.ended; !errors.Is(err, errNoAnswer) {
		return err
	}
	return nil
}
