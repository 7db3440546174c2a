// Package table makes caches from declarations of a database's rows, lists and counts. Each
// gets a batch loader and the outbox's triggers, so a write by any program reaches it, and
// nothing is invalidated by hand.
//
// [Open] a DB, declare its caches with [Row], [List], [Count] and [Batch], build on those with
// [Derive], and call [DB.Start], which compares every declaration with the database.
//
// It works on PostgreSQL, MySQL, MariaDB and SQLite through database/sql, and links no driver.
package table
