package hostfirewall

// maxSteps bounds the rules that one check evaluates.
const maxSteps = 100_000

// action is what a rule does to a packet that it matches.
type action int

const (
	goOn action = iota
	accept
	drop
	leave
	jump
	goTo
)

type verdict struct {
	action action
	// chain is the target of jump and goTo.
	chain string
}

// rule returns whether it matches a packet, and its verdict if it does.
type rule func(*Packet) (match, verdict)

// unread stands for rules that could not be read. They may accept any packet.
func unread(*Packet) (match, verdict) { return maybe, verdict{action: accept} }

// baseChain is a chain that a hook runs.
type baseChain struct {
	family      byte
	table, name string
	hook        Hook
	policyDrops bool
	// legacy is true for a chain of iptables-legacy.
	legacy bool
}

// walk follows a packet through the chains of one table.
type walk struct {
	packet *Packet
	rules  func(chain string) []rule
	steps  *int
	// entered has the chains that the packet may pass.
	entered map[string]bool
}

// drops reports whether a base chain is certain to drop the packet.
func (w walk) drops(base baseChain) bool {
	mayAccept, mayReturn := w.run(base.name)
	return !mayAccept && (!mayReturn || base.policyDrops)
}

// run returns how a packet can leave a chain other than by being dropped.
func (w walk) run(chain string) (mayAccept, mayReturn bool) {
	w.entered[chain] = true
	for _, r := range w.rules(chain) {
		if *w.steps++; *w.steps > maxSteps {
			return true, true
		}
		m, v := r(w.packet)
		if m == no || v.action == goOn {
			continue
		}
		accepts, returns := v.action == accept, v.action == leave
		if v.action == jump || v.action == goTo {
			accepts, returns = w.run(v.chain)
		}
		if accepts {
			return true, true
		}
		if v.action == jump && returns {
			continue
		}
		if mayReturn = mayReturn || returns; m == yes {
			return false, mayReturn
		}
	}
	return false, true
}
