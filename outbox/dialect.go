package outbox

import (
	"context"
	"fmt"
)

// tableFormat is the version of the tables, which docs/internals/format.md describes.
const tableFormat = 1

var dialects = map[Dialect]dialect{Postgres: postgres{}, MySQL: mysql{}, SQLite: sqlite{}}

// dialect is the SQL that differs between databases.
type dialect interface {
	expressions
	session() sessionSQL
	// bounded returns a statement that the server ends by itself, soon after its client gives up.
	bounded(statement string) string

	// createTables returns statements that make the tables which are missing.
	createTables(s schema) []string
	// createRegistry is the one among them that dropTriggers relies on, if any.
	createRegistry(s schema) string
	// upgradeTables returns statements that bring older tables up to date. They may lock out
	// writers for a moment, and every write is seen without them.
	upgradeTables(s schema) []string

	// describe reads the catalog.
	describe(ctx context.Context, c client, t triggerSet) (layout, error)
	// tryWatches returns a statement that changes nothing, and fails if the triggers would.
	tryWatches(s schema, t triggerSet) string
	// createTriggers returns statements that make or replace a set's triggers, and then register
	// it. No write goes unseen meanwhile.
	createTriggers(s schema, t triggerSet, l layout) []string
	// register returns the last step of those, which does nothing if the set is registered.
	register(s schema, t triggerSet) string
	// dropTriggers unregisters a set and drops its triggers, of which those in found are known.
	dropTriggers(s schema, set string, found []string) []string
	// listTriggers returns a query for the name and the table of triggers, among which are
	// all of the outbox's.
	listTriggers(s schema) string
	// quietQuery returns a query that gives true unless a restore may be about to make the table's
	// triggers, which would fail if they were there. It may instead wait for the restore's lock.
	quietQuery(table string) string
	// canonicalTable returns one spelling of a table's name, or nothing if there is no such table.
	canonicalTable(ctx context.Context, c client, table string) (string, error)
	// listUnsafeTriggers returns a query, if there can be any such sets, for the name of each
	// set that another role can make run its code, and for whether this role may change it.
	listUnsafeTriggers(s schema) string
	// mendTriggers makes safe the sets whose names match a pattern.
	mendTriggers(s schema, sets string) []string

	sameColumn(a, b string) bool
	// hasExactText reports whether a column of that type is cast to the text of its Go value.
	hasExactText(columnType string) bool
	// elementType returns the type of an array's elements, or nothing if the type is no array.
	elementType(columnType string) string

	// positions returns how the rows are ordered.
	positions(s schema) positionSQL
}

// expressions writes the pieces of a statement.
type expressions interface {
	quoteColumn(name string) string
	quoteTable(name string) string
	placeholder(n int) string
	// now is the database's time, in milliseconds since 1970.
	now() string
	textLiteral(text string) string
	// asText casts a value to a text that is compared byte for byte.
	asText(expr string) string
	concat(texts []string) string
	// asBytes gives the UTF-8 of a text.
	asBytes(text string) string
	// differ is a condition that holds unless two values have the same bytes, or are both NULL.
	differ(a, b string) string
}

// sessionSQL prepares a connection for changes to the schema. Its fields are empty where
// each statement does that for itself.
type sessionSQL struct {
	// prepare changes settings, such as how long a statement waits for a lock. save is a query
	// that returns the statement which undoes that.
	save, prepare string
	// endScript keeps later migrations from inheriting those settings.
	endScript []string
	// begin starts a transaction, where nothing else keeps two processes from replacing a trigger at once.
	begin string
	// takeTurn and endTurn keep processes from using up that wait on each other.
	takeTurn, endTurn string
}

// positionSQL is the SQL that gives rows their positions, and finds rows by them.
type positionSQL struct {
	column string
	// source is the table, for a query by position.
	source string
	// These are expressions over the state's row, for the fields of state that have their names.
	// pruned is NULL unless the writers delete old rows.
	last, delivered, pruned, waiting, server, quirk string
	// firstBatch ends a query over a range of IDs, so that it reads no more than its first batch.
	firstBatch string
	// noWait ends a query that locks its row, or fails at once.
	noWait string
	// number is a statement that moves the highest position from %[1]d to %[2]d, and gives
	// that to the rows which %[3]s picks. It does neither unless the position was %[1]d.
	// It is empty if rows are written with their positions.
	number string
	// remove deletes the rows that %[3]s picks, whose positions are from %[1]d to %[2]d.
	remove string
	// recent returns where rows are likely to have appeared since it returned bookmark.
	recent func(ctx context.Context, t *table, bookmark string) (ranges []idRange, next string, err error)
}

// anyWaiting holds if a row has no position. The order makes the planner use the index.
func anyWaiting(source string) string {
	return "(SELECT id FROM " + source + " WHERE seq = 0 ORDER BY id LIMIT 1) IS NOT NULL"
}

// schema is an outbox's tables, in one dialect.
type schema struct {
	dialect
	name                  string // As it is in Config.Table.
	rows, state, registry string // These are quoted.
}

func schemaOf(cfg Config) schema {
	d := dialects[cfg.Dialect]
	return schema{dialect: d, name: cfg.Table, rows: d.quoteTable(cfg.Table), state: d.quoteTable(cfg.Table + "_state"), registry: d.quoteTable(cfg.Table + "_watches")}
}

// stateColumns defines the table that has the outbox's one row of state.
var stateColumns = fmt.Sprintf(`(
	id integer NOT NULL PRIMARY KEY,
	format integer NOT NULL DEFAULT %d,
	relay bigint NOT NULL DEFAULT 0,
	lease_ends bigint NOT NULL DEFAULT 0,
	last_seq bigint NOT NULL DEFAULT 0,
	delivered bigint NOT NULL DEFAULT 0,
	checkpoint bigint NOT NULL DEFAULT 0,
	checkpoint_at bigint NOT NULL DEFAULT 0,
	settled bigint NOT NULL DEFAULT 0
)`, tableFormat)

func (s schema) insertHead() string { return insertInto(s.rows) }

func insertInto(table string) string { return "INSERT INTO " + table + " (cache, kind, item)" }

// rowValues lists a row's values. A valid cache name needs no escapes.
func rowValues(cache, kind, item string) string {
	return fmt.Sprintf("'%s', '%s', %s", cache, kind, item)
}
