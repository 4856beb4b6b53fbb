package store

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-edge/holdfast/pubsub"
)

// lockTimeout bounds the wait for other editors, each of which holds the lock for one commit.
const lockTimeout = time.Minute

// Editor writes to a store that no service keeps locked. It takes the lock for each edit.
type Editor struct {
	Store pubsub.Store
	// Failure is the prefix of the errors that come from the store.
	Failure string

	publisher *pubsub.Publisher
	fresh     bool
}

// Edit locks the store, lets fill build a batch, and commits that unless fill fails.
func (e *Editor) Edit(ctx context.Context, fill func(*pubsub.Publisher, *pubsub.Batch) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if e.fresh = true; e.publisher == nil {
		e.publisher, err = pubsub.OpenPublisher(ctx, e.Store)
	} else {
		e.fresh, err = e.publisher.Reopen(ctx)
	}
	if err == nil {
		defer e.publisher.Close()
		var b pubsub.Batch
		if err := fill(e.publisher, &b); err != nil {
			return err
		}
		err = e.publisher.Commit(&b)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.Failure, err)
	}
	return nil
}

// Fresh tells fill whether the store may have changed since this editor's last commit.
func (e *Editor) Fresh() bool { return e.fresh }
