package reconcile

import (
	"fmt"
	"maps"
	"slices"
)

// Report is the result of a pass.
type Report struct {
	// Unsettled lists, by owner, the items that are not as intended.
	Unsettled map[string][]Unsettled
	// Drifted lists the items that were found changed by someone else since the last pass.
	// It leaves out those that a [Witness] calls a side effect.
	Drifted []Key
	// Changes counts the operations that succeeded.
	Changes int
	// Running counts the operations that are still running after the pass. [Options.Wake] is called when they end.
	Running int

	items     map[Key]Unsettled
	anyFailed bool
}

// Unsettled is an item that is not as intended.
type Unsettled struct {
	Key Key
	// Leaving is true of an item that is to go and not come back.
	Leaving bool
	// Err is why the last attempt failed, or why the item cannot be observed.
	Err error
	// Waits lists what must happen first.
	Waits []Need
}

// Settled reports whether the system is as intended.
func (r *Report) Settled() bool { return len(r.items) == 0 }

// Failed lists the items whose own last attempt failed.
func (r *Report) Failed() []Unsettled {
	var failed []Unsettled
	for _, item := range r.items {
		if item.Err != nil {
			failed = append(failed, item)
		}
	}
	slices.SortFunc(failed, func(a, b Unsettled) int { return compareKeys(a.Key, b.Key) })
	return failed
}

func (r *Report) fill(p *plan) {
	r.Unsettled, r.items = map[string][]Unsettled{}, map[Key]Unsettled{}
	for _, key := range slices.SortedFunc(maps.Keys(p.operations), compareKeys) {
		op, subject := p.operations[key], p.wanted(key)
		item := Unsettled{Key: key, Leaving: subject == nil, Err: p.kinds[key.Kind].observeError(), Waits: op.waits}
		if p.running[key] != nil {
			item.Waits = nil
		}
		slices.SortFunc(item.Waits, func(a, b Need) int { return compareKeys(a.Key, b.Key) })
		if a := p.attempts[key]; a != nil && item.Err == nil {
			item.Err = a.err
		}
		for _, candidate := range []Item{subject, op.have, op.want} {
			if candidate != nil {
				r.Unsettled[candidate.Owner()] = append(r.Unsettled[candidate.Owner()], item)
				break
			}
		}
		r.items[key], r.anyFailed = item, r.anyFailed || item.Err != nil
	}
}

// Explanation is the chain of dependencies from an owner's unsettled item to the item that blocks it.
type Explanation struct {
	// Steps has one sentence for each item on the way. The last is the cause.
	Steps []string
	// Cause is the item at the end of the chain.
	Cause Unsettled
}

// Explain says why an owner's items are not as intended, preferring a chain that ends in a
// failure. The result has no steps if all of the owner's items are as intended.
func (r *Report) Explain(owner string) Explanation {
	var first Explanation
	visited := map[Key]bool{}
	for _, item := range r.Unsettled[owner] {
		chain := r.follow(item, visited)
		if chain.Cause.Err != nil || !r.anyFailed {
			return chain
		}
		if first.Steps == nil {
			first = chain
		}
	}
	return first
}

func (r *Report) follow(item Unsettled, visited map[Key]bool) Explanation {
	subject := item.Key.String()
	if item.Leaving {
		subject = "removing " + subject
	}
	if item.Err != nil {
		return Explanation{[]string{fmt.Sprintf("%s failed: %v", subject, item.Err)}, item}
	}
	best := Explanation{[]string{subject + " is under way"}, item}
	if visited[item.Key] {
		return best
	}
	visited[item.Key] = true
	for i, wait := range item.Waits {
		rest := Explanation{[]string{wait.Key.String() + " is missing"}, Unsettled{Key: wait.Key}}
		if next, unsettled := r.items[wait.Key]; unsettled {
			rest = r.follow(next, visited)
		}
		if i == 0 || rest.Cause.Err != nil {
			step := fmt.Sprintf("%s waits for %s, because %s", subject, wait.Key, wait.Why)
			best = Explanation{append([]string{step}, rest.Steps...), rest.Cause}
		}
		if rest.Cause.Err != nil || !r.anyFailed {
			break
		}
	}
	return best
}

// drifted lists the items that matched the intent after the last pass and now differ, although their intent has not changed.
func (p *plan) drifted() []Key {
	var keys []Key
	for key, op := range p.operations {
		k := p.kinds[key.Kind]
		if p.last == nil || p.last.operations[key] != nil || k.observeError() != nil {
			continue
		}
		before, changed := p.wantedBefore[key]
		now := p.wanted(key)
		switch {
		case now == nil && p.intentChanged, changed && !k.same(before, now):
			continue
		case now != nil && op.want == nil:
			// The item may be planned for deletion only because an item that it needs is being deleted.
			if difference, _ := k.compare(key.Name, now); difference == Same {
				continue
			}
		}
		if !k.sideEffect(op) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, compareKeys)
	return keys
}
