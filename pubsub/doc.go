// Package pubsub passes typed key-value topics between processes, through files.
//
// A [Store] is a directory with one [Publisher] and any number of [Subscriber] values.
// It guarantees that:
//
//   - A commit holds any number of puts and deletes across the store's topics. A subscriber sees
//     all of it or none of it, in order, also when the publisher is killed or the power is cut.
//   - In a durable store, no subscriber sees a commit that a power cut could take back, unless
//     it was made by [Publisher.CommitOrOverflow] on a disk that takes no writes.
//   - A commit writes only what has changed, with one append and one sync. It writes nothing if nothing changed.
//   - A subscriber needs no live publisher and cannot block a publisher. A subscriber that falls behind skips
//     to the latest state; it must not expect to see every commit.
//   - Never published, unreadable and empty are three different answers: see [Availability].
//   - A durable store keeps two copies, so the loss of either file loses nothing. Where both are
//     damaged, the last whole commit is used, and that may be an old one: a reader that must never
//     go back keeps its own counter. The publisher sets damaged files aside and writes them anew.
//   - Only bytes that were read and are wrong count as damage. An error from the system, such as EIO
//     or EMFILE, changes no file and no table, and the next call tries again: see [State.Failure].
//   - A failed commit changes nothing, and the publisher can go on.
//   - Fields that a reader does not know are ignored.
//
// A publisher is safe for concurrent use. A subscriber or a batch may be used by only one goroutine at a time.
package pubsub
