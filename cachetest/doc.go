// Package cachetest takes a service through the failures of a real Redis, in the service's own tests.
//
// [StartRedis] runs a server that the test can kill, restart and freeze. A [Link] is one process's way
// to it, which can be cut or slowed. [Settle] waits until every write has taken effect everywhere, and
// [CheckAgreement] compares all that is cached with what the loaders give.
//
// A process, here, is an l2.Store with the caches, table.DBs and outboxes that use it. Processes
// share only Redis and the database, so one test can run several.
//
// Failures are reported with Fatal, so call this package from the test's own goroutine. It needs
// real time, and does not work inside testing/synctest.
package cachetest
