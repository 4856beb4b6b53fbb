package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	firstRetry = 100 * time.Millisecond
	// lastRetry is the longest backoff. It is short, as nothing notifies the node when the cause of a failure is gone.
	lastRetry = 2 * time.Second
	// attemptsToTakeEffect is the number of successful operations after which an item that still differs counts as failed.
	// It allows for a replacement, and for one operation undoing another.
	attemptsToTakeEffect = 4
)

var errNoEffect = errors.New("the system accepted the change but does not show it")

// Options tune a reconciler. The zero value is usable.
type Options struct {
	// Wake is called, from any goroutine, when another pass is due: a background operation has
	// ended, or a retry's time has come.
	Wake func()
	// Observing is called, if not nil, before each round of observations.
	Observing func()
	// Applied is called, if not nil and from any goroutine, after each operation. The verb is "create", "update" or "delete".
	Applied func(verb string, key Key, err error)
	// Patience is how long a pass waits for operations before it leaves them to the background.
	// The default is 200 ms.
	Patience time.Duration
	// Deadline is the timeout of an operation's context. The default is one minute.
	Deadline time.Duration
}

// Reconciler drives a system towards an intent. Only one goroutine may use it.
type Reconciler struct {
	options Options
	kinds   map[string]kind
	order   []string

	scopes map[string]*scope
	// intents is by kind.
	intents map[string]*kindIntent
	// intentChanged is true if a scope has been set since the last pass. For each item that the new scopes have made dirty,
	// wantedBefore has the version that was wanted before, or nil.
	intentChanged bool
	wantedBefore  map[Key]Item

	running map[Key]*operation
	// busy counts the running operations of each kind.
	busy map[string]int
	// unseen holds the operations that ended after their kind was last observed.
	unseen   []*operation
	attempts map[Key]*attempts
	retry    *time.Timer

	// last is the previous pass's plan. It is used to tell changes by other programs from the reconciler's own unfinished work.
	last *plan

	background sync.WaitGroup
	mutex      sync.Mutex
	finished   []result
	waiting    bool
}

type result struct {
	op  *operation
	err error
}

// attempts is the history of the work on an item that is not as intended yet.
type attempts struct {
	intended  Item
	successes int
	failures  int
	err       error
	notBefore time.Time
}

// New returns a reconciler without kinds: see [Register].
func New(options Options) *Reconciler {
	options.Patience = cmp.Or(options.Patience, 200*time.Millisecond)
	options.Deadline = cmp.Or(options.Deadline, time.Minute)
	if options.Wake == nil {
		options.Wake = func() {}
	}
	return &Reconciler{
		options: options, kinds: map[string]kind{}, running: map[Key]*operation{}, busy: map[string]int{},
		attempts: map[Key]*attempts{}, scopes: map[string]*scope{}, intents: map[string]*kindIntent{}, wantedBefore: map[Key]Item{},
	}
}

// Reconcile makes one pass over all items: it does all that can be done now, and reports what is left.
// Operations that outlast the pass are cancelled when ctx ends. The intent may be nil if there are other scopes.
func (r *Reconciler) Reconcile(ctx context.Context, intent *Intent) *Report {
	for name, of := range r.intents {
		of.allDirty = true
		r.kinds[name].forgetUsers()
	}
	r.SetScope("", intent)
	return r.ReconcileChanges(ctx)
}

// ReconcileChanges makes a pass with the same outcome as [Reconciler.Reconcile] would have. But it looks only at the
// items that [Reconciler.SetScope] or a [Tracker] has changed, those that are unsettled, and those that depend on them.
func (r *Reconciler) ReconcileChanges(ctx context.Context) *Report {
	report := &Report{}
	timeout := time.NewTimer(r.options.Patience)
	defer timeout.Stop()
	r.setWaiting(true)
	for first := true; ; first = false {
		quiet := len(r.running) == 0
		report.Changes += r.collect()
		r.observe()
		p := r.plan()
		if first && quiet {
			report.Drifted = p.drifted()
		}
		if r.intentChanged {
			r.intentChanged, r.wantedBefore = false, map[Key]Item{}
		}
		r.reviewAttempts(p)
		if started := r.start(ctx, p); len(started) == 0 || !r.await(ctx, timeout.C, started) {
			r.last, report.Running = p, len(r.running)
			report.fill(p)
			r.setWaiting(false)
			r.scheduleRetry()
			return report
		}
	}
}

func (r *Reconciler) observe() {
	if r.options.Observing != nil {
		r.options.Observing()
	}
	for _, name := range r.order {
		if batched, _ := r.kinds[name].batching(); batched && r.busy[name] > 0 {
			continue
		}
		of := r.intents[name]
		changed, all := r.kinds[name].observe()
		if of.allDirty = of.allDirty || all; !of.allDirty {
			for _, item := range changed {
				of.dirty[item] = true
			}
		}
	}
	r.unseen = slices.DeleteFunc(r.unseen, func(op *operation) bool { return r.kinds[op.key.Kind].observeError() == nil })
}

// Settle makes passes until no operation is running, and returns the last report.
func (r *Reconciler) Settle(ctx context.Context, intent *Intent) *Report {
	for {
		if report := r.Reconcile(ctx, intent); len(r.running) == 0 || ctx.Err() != nil {
			return report
		}
		r.Wait()
	}
}

// Wait returns once no operation is running. Call it before closing what the drivers use.
func (r *Reconciler) Wait() { r.background.Wait() }

func (r *Reconciler) setWaiting(waiting bool) {
	r.mutex.Lock()
	r.waiting = waiting
	missed := !waiting && len(r.finished) > 0
	r.mutex.Unlock()
	if missed {
		r.options.Wake()
	}
}

// await waits for batches, and reports whether they ended in time.
func (r *Reconciler) await(ctx context.Context, timeout <-chan time.Time, batches []chan struct{}) bool {
	for _, done := range batches {
		select {
		case <-done:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// start begins the plan's next operations. It returns a channel for each batch that the pass must wait for, closed when the batch ends.
func (r *Reconciler) start(ctx context.Context, p *plan) (started []chan struct{}) {
	if ctx.Err() != nil {
		return nil
	}
	for name, operations := range p.next() {
		k, size := r.kinds[name], 1
		if batched, _ := k.batching(); batched {
			size = len(operations)
		}
		for batch := range slices.Chunk(operations, size) {
			for _, op := range batch {
				op.intended = p.wanted(op.key)
				r.running[op.key] = op
			}
			r.busy[name] += len(batch)
			done := make(chan struct{})
			if k.awaited() {
				started = append(started, done)
			}
			r.background.Go(func() {
				defer close(done)
				r.run(ctx, k, batch)
			})
		}
	}
	return started
}

func (r *Reconciler) run(ctx context.Context, k kind, batch []*operation) {
	ctx, cancel := context.WithTimeout(ctx, r.options.Deadline)
	defer cancel()
	errs := k.apply(ctx, batch)
	if r.options.Applied != nil {
		for i, op := range batch {
			r.options.Applied(op.verb(), op.key, errs[i])
		}
	}
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, ErrAborted) }) {
		for i := range errs {
			if errs[i] != nil {
				errs[i] = errors.New("the transaction failed") // No single change is to blame, so all of them back off.
			}
		}
	}
	if slices.Contains(errs, nil) {
		for i := range errs {
			if errors.Is(errs[i], context.DeadlineExceeded) {
				errs[i] = ErrAborted // The batch made progress before its deadline, so retry the rest at once.
			}
		}
	}
	r.mutex.Lock()
	for i, op := range batch {
		r.finished = append(r.finished, result{op, errs[i]})
	}
	waiting := r.waiting
	r.mutex.Unlock()
	if !waiting {
		r.options.Wake()
	}
}

// collect takes in the results of operations, and counts those that succeeded.
func (r *Reconciler) collect() (succeeded int) {
	r.mutex.Lock()
	finished := r.finished
	r.finished = nil
	r.mutex.Unlock()
	for _, f := range finished {
		key := f.op.key
		delete(r.running, key)
		r.unseen = append(r.unseen, f.op)
		r.busy[key.Kind]--
		a := r.attempts[key]
		if a == nil {
			a = &attempts{intended: f.op.intended}
			r.attempts[key] = a
		}
		switch {
		case errors.Is(f.err, ErrAborted):
		case f.err != nil:
			a.fail(f.err)
		default:
			succeeded++
			if a.successes++; a.successes >= attemptsToTakeEffect {
				a.fail(errNoEffect) // reviewAttempts clears this error if the next observation shows the change.
			}
		}
	}
	return succeeded
}

func (a *attempts) fail(err error) {
	a.err = err
	a.notBefore = time.Now().Add(min(firstRetry<<min(a.failures, 8), lastRetry))
	a.failures++
}

// reviewAttempts clears the retry history of each item that needs no more operations, or whose wanted version has changed.
func (r *Reconciler) reviewAttempts(p *plan) {
	for key, a := range r.attempts {
		if p.operations[key] == nil || !r.kinds[key.Kind].same(a.intended, p.wanted(key)) {
			delete(r.attempts, key)
		}
	}
}

func (r *Reconciler) backingOff(op *operation) bool {
	a := r.attempts[op.key]
	return a != nil && time.Now().Before(a.notBefore)
}

func (r *Reconciler) scheduleRetry() {
	if r.retry != nil {
		r.retry.Stop()
	}
	wait := time.Duration(-1)
	for key, a := range r.attempts {
		op := r.last.operations[key]
		if until := time.Until(a.notBefore); a.err != nil && op != nil && r.running[key] == nil && (until > 0 || len(op.waits) == 0) {
			if until = max(until, firstRetry/10); wait < 0 || until < wait {
				wait = until
			}
		}
	}
	for _, k := range r.kinds {
		if k.observeError() != nil && (wait < 0 || wait > lastRetry) {
			wait = lastRetry
		}
	}
	if wait >= 0 {
		r.retry = time.AfterFunc(wait, r.options.Wake)
	}
}
