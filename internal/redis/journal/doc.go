// Package journal remembers the writes that Redis may not have.
//
// It owns three records:
//
//   - A [Journal] holds one cache's writes from before they are sent until
//     Redis has acknowledged them.
//   - A [History] holds what one master has acknowledged lately. Replication is
//     asynchronous, so after a failover the [FailoverLog] puts whatever the new
//     master may lack back into the journals.
//   - [Holds] are the writes that this process has read from an outbox, and that
//     another process is to deliver.
//
// The package never talks to Redis, starts no goroutine and calls no other
// unit. Package l2 adds items, delivers them, and reports the result here.
//
// Locks are taken in the order FailoverLog, History, Journal.
package journal
