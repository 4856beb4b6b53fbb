package dnsclient

import (
	"slices"
	"time"
)

const (
	// The next resolver is asked after twice the last round-trip time of the one before, within these bounds.
	minStagger, maxStagger = 300 * time.Millisecond, time.Second
	// retryInterval is the least time until a query is repeated.
	retryInterval = time.Second
	// nxdomainWait is how long an NXDOMAIN reply is held back to wait for a preferred resolver, which may know private names.
	nxdomainWait = 2 * time.Second
	// maxMisses is how many queries in a row a resolver may leave unanswered before NXDOMAIN replies stop being held back for it.
	maxMisses = 3
	// betterReplyWait is how long to wait for a better reply than one that is not conclusive. The C library gives up after 5 s.
	betterReplyWait = 4 * time.Second
	// timeout bounds an exchange.
	timeout = 10 * time.Second
	// tcpMemory is how long a resolver is asked over TCP first, after it has answered over TCP but not over UDP.
	tcpMemory = 5 * time.Minute
	// maxRepeated is how many resolvers, counted from the first, get the query a second time and then over TCP.
	maxRepeated = 2
)

// MaxSockets is the most sockets that one exchange has open at a time.
const MaxSockets = 6

// candidate is a resolver with its place in the caller's list, and its history when the exchange began.
type candidate struct {
	server Server
	rank   int
	history
}

type stepKind int

const (
	overUDP stepKind = iota
	overTCP
	// repeat sends a query again on its socket, in case it was lost.
	repeat
	// ping asks another question, to tell a resolver that fails for one name from one that fails for all.
	ping
)

// step is something to send. The next step follows after pause, or as soon as this one has failed.
type step struct {
	*candidate
	kind  stepKind
	pause time.Duration
}

// mayOverrule reports whether the step may bring an answer that overrules NXDOMAIN from the resolver of the given rank.
func (s step) mayOverrule(rank int) bool {
	return s.rank < rank && s.kind != ping && s.misses < maxMisses
}

func (c *candidate) firstStep() step {
	s := step{c, overUDP, min(max(2*c.roundTrip, minStagger), maxStagger)}
	if c.isSlow() {
		s.pause = 0
	}
	if !c.tcpSince.IsZero() && !c.silent {
		s.kind = overTCP
	}
	return s
}

// plan returns the steps of an exchange. Each resolver is asked in turn. Then the first maxRepeated resolvers are asked again,
// and then over TCP. The last-resort resolvers come last, or sooner if all others are known to be silent.
func plan(candidates []candidate) []step {
	var usual, lastResorts []step
	allSilent, slowest := true, time.Duration(0)
	for i := range candidates {
		if c := &candidates[i]; c.server.LastResort {
			lastResorts = append(lastResorts, c.firstStep())
		} else {
			usual, allSilent, slowest = append(usual, c.firstStep()), allSilent && c.silent, max(slowest, c.roundTrip)
		}
	}
	expected := min(slowest+slowest/2, betterReplyWait)
	steps := make([]step, 0, len(candidates)+3*maxRepeated)
	// round adds a step of one kind for each of the first resolvers, after a pause.
	round := func(pause time.Duration, of []step, kind func(step) stepKind) {
		for i, s := range of[:min(len(of), maxRepeated)] {
			if last := len(steps) - 1; i == 0 && last >= 0 {
				steps[last].pause = pause
			}
			steps = append(steps, step{s.candidate, kind(s), 0})
		}
	}
	again := func(step) stepKind { return repeat }
	otherTransport := func(s step) stepKind { return overUDP + overTCP - s.kind }
	addLastResorts := func(pause time.Duration) {
		if len(steps) > 0 && len(lastResorts) > 0 {
			steps[len(steps)-1].pause = pause
		}
		steps = append(steps, lastResorts...)
	}
	steps = append(steps, usual...)
	if allSilent {
		addLastResorts(max(expected, minStagger))
		usual, lastResorts = slices.Concat(lastResorts, usual), nil
	}
	round(max(expected, retryInterval), usual, again)
	if len(lastResorts) > 0 {
		round(0, usual, func(step) stepKind { return ping })
	}
	round(retryInterval, usual, otherTransport)
	addLastResorts(retryInterval)
	round(retryInterval, lastResorts, again)
	return steps
}
