// Package reconcile makes a system match an intent (the desired state), in dependency order.
// To "put" an item is to create or update it.
//
// It keeps no record of the system. Every pass observes it through a [Driver] for each kind of
// item, and acts on the difference; so a first start, an edit, a restart and a repair are the same
// thing. It guarantees that:
//
//   - An item is put only once all that it needs is in place, and deleted only once nothing that
//     exists needs it.
//   - Puts that depend on no delete are made before the deletes. Deletes do not wait for a slow put.
//   - An item that matches is not touched, and an item counts as in place only once it has been
//     observed to match.
//   - A failed or slow operation holds up only the items that wait for it. Failures are retried
//     with backoff, and at once when the item changes. Slow operations go on in the background,
//     with a deadline, while new intents are taken.
//   - A kind that cannot be observed is left as it is.
//
// A large intent can be given in parts, with [Reconciler.SetScope]. With drivers that are a [Tracker],
// [Reconciler.ReconcileChanges] then takes time only for what has changed.
//
// Any observed item that the intent neither wants nor holds (see [Kind.Hold]) is deleted, so a driver must report
// only the items that it owns.
package reconcile
