// Package replica lets a loader read a database replica without ever getting an older row than
// the primary had when the load began.
//
// [Fence.Read] asks the primary for its position, and waits briefly for the replica to reach
// that, in the transaction that then runs the read. If it does not, or if anything fails, the
// read goes to the primary. A write that came before the load is covered by the position, and
// one that comes later revokes the load's lease. So the cache needs no ReplicaLag.
//
// It works through database/sql with PostgreSQL, MySQL and MariaDB. docs/replicas.md is the
// manual. The tests are in internal/testing/suites/replica, which keeps their drivers out of
// your go.sum.
package replica
