// Package outbox has the database tell the caches of every committed write, whoever
// made it and whatever dies afterwards. It works on PostgreSQL, MySQL, MariaDB and
// SQLite through database/sql, and imports no driver.
//
// A write leaves a row in the outbox's table, in its own transaction. The triggers from
// [Outbox.Install] do that for every writer, and [Outbox.Add] does it by hand. Every
// process calls [Outbox.Run]. One of them becomes the relay, and passes the rows to Redis.
// A process that cannot hear a relay through Redis follows the table for itself.
//
// docs/outbox.md is the manual, and docs/internals/format.md describes the tables.
//
// # Inside the package
//
// Transactions commit in another order than that of their rows' IDs, so a cursor over
// IDs would lose rows. Instead, rows are given a position once they are visible, by
// one statement that any process may run. Positions rise in the order of those statements'
// commits. From there on a single number says how far the relay or a follower has got.
//
// Nothing depends on there being only one relay: two would merely send rows twice.
// Each change to the tables is one statement, so a process that freezes holds no lock,
// unless its MySQL sessions lack autocommit.
//
// The tests are in internal/testing/suites/outbox. Here, their drivers would end up in the
// go.sum of every program that imports this package.
package outbox
