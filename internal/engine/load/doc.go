// Package load takes a key that no tier could answer to the database, once.
//
// Callers in this process who miss the same key share a flight. A flight goes
// through these states:
//
//	      ┌─ another holds the lease ─┐
//	      ▼                           │
//	awaitingLease ─► queued ─────► admitted ─► loading ─► storing ─► done
//	                 ▲ ▲ ▲            │           │
//	awaitingTurn ────┘ │ └─ no slot ──┘           │
//	                   └─── a batch is halved ────┘
//
// It is done early if it is refused, if the loader fails, or if another process
// puts the result in Redis first. So is one whose read was wrong to skip Redis: see Miss.LeaseFirst.
//
// A flight starts as queued, unless its read saw a live lease, it is a refresh, or it must wait its turn.
// The steps are in these files:
//
//	join.go     start          Join the key's flight, or start one.
//	turns.go    awaitingTurn   Wait for the key's earlier load, which a write has outdated.
//	lease.go    awaitingLease  Poll Redis for the result of the lease's holder.
//	found.go    awaitingLease  Take an entry that Redis has by now.
//	queue.go    queued         Form batches with the other flights that wait.
//	admit.go    queued         Wait for the limiter, and ask the breaker.
//	lease.go    admitted       Take the lease.
//	call.go     loading        Wait for the loader, and renew the lease.
//	query.go    loading        Call the user's function, and match its rows to the keys.
//	inputs.go   loading        Record what the loader reads from caches.
//	failure.go  loading        After an error, blame a key or the database.
//	lag.go      storing        Give a deadline to a row that a replica may have had too early.
//	store.go    storing        Put the result in Redis, and then in L1.
//
// runLoad, in runner.go, has the steps from queued to done in order. The package also
// judges the loader's health, in health.go and recheck.go, and makes the audit's loads,
// in audit.go. trace.go tells a tracer of each call and of the time in each state.
//
// It may touch the limiter, the loader's breaker, the leases and the table of
// flights. It does not decide what a caller is given: that is the reader's job.
package load
