package outbox

import (
	"fmt"
	"strings"
)

// tableFormat is the version of the tables, which docs/format.md describes.
const tableFormat = 1

var dialects = map[Dialect]dialect{Postgres: postgres{}, MySQL: mysql{}, SQLite: sqlite{}}

// dialect is the SQL that differs between databases.
type dialect interface {
	expressions

	createTables(s schema) []string
	// createTriggers returns statements that do nothing if the triggers are there.
	createTriggers(s schema, t triggerSet) []string
	dropTriggers(s schema, set string) []string
	// listUnsafeTriggers returns a query, if there can be any such sets, for the name of each
	// set that another role can make run its code, and for whether this role may change it.
	listUnsafeTriggers(s schema) string
	// mendTriggers makes safe the sets whose names match a pattern.
	mendTriggers(s schema, sets string) []string
	// triggerEvents returns the suffixes of the triggers' names in one set.
	triggerEvents() []string
	session() sessionSQL

	// listColumns returns a query for a table's columns and their types.
	listColumns(table string) (query, arg string)
	// listTriggers returns a query for the names of a table's working triggers.
	listTriggers(s schema, table string) (query, arg string)
	// listAllTriggers returns a query for names that include those of the outbox's triggers.
	listAllTriggers(s schema) string
	sameColumn(a, b string) bool
	// hasExactText reports whether a column of that type is cast to the text of its Go value.
	hasExactText(columnType string) bool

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
	// failsWriters is a condition that holds if this connection's reads can make a writer's transaction fail.
	failsWriters() string
	textLiteral(text string) string
	bytesLiteral(text string) string
	// asText casts a value to a text that is compared byte for byte.
	asText(expr string) string
	concat(texts []string) string
	// asBytes gives the UTF-8 of a text.
	asBytes(text string) string
}

// sessionSQL prepares a connection for changes to the schema. Its fields are empty where
// each statement does that for itself.
type sessionSQL struct {
	// getWait and setWait read and change how long a statement waits for a lock.
	getWait, setWait string
	wait             int
	// resetWait ends a script, so that later migrations do not inherit a short wait.
	resetWait string
	// takeTurn and endTurn keep processes from using up that wait on each other.
	takeTurn, endTurn string
}

// positionSQL is the SQL that gives rows their positions, and finds rows by them.
type positionSQL struct {
	column string
	// source is the table, for a query by position.
	source string
	// last and unnumbered are expressions over the state's row: the highest position, and
	// about how many rows have none.
	last, unnumbered string
	// number is a statement that moves the highest position from %[1]d to %[2]d, and gives
	// that to the rows with the IDs %[3]s. It does neither unless the position was %[1]d.
	// It is empty if rows are written with their positions.
	number string
	// remove deletes the rows with the IDs %[3]s, whose positions are from %[1]d to %[2]d.
	remove string
}

// schema is an outbox's tables, in one dialect.
type schema struct {
	dialect
	name        string // As it is in Config.Table.
	rows, state string // These are quoted.
}

func schemaOf(cfg Config) schema {
	d := dialects[cfg.Dialect]
	return schema{dialect: d, name: cfg.Table, rows: d.quoteTable(cfg.Table), state: d.quoteTable(cfg.Table + "_state")}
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

func (s schema) insertHead() string { return "INSERT INTO " + s.rows + " (cache, kind, item)" }

// rowValues lists a row's values. A valid cache name needs no escapes.
func rowValues(cache, kind, item string) string {
	return fmt.Sprintf("'%s', '%s', %s", cache, kind, item)
}

// quoted puts text between marks, and doubles those that it contains.
func quoted(mark, text string) string {
	return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
}

// procedural writes inserts as statements of PostgreSQL's or MySQL's procedural language.
func (s schema) procedural(inserts []insert, indent string) string {
	var body strings.Builder
	for _, in := range inserts {
		statement := s.insertHead() + " VALUES (" + in.values + ");"
		if in.when != "" {
			statement = "IF " + in.when + " THEN\n" + indent + "\t" + statement + "\n" + indent + "END IF;"
		}
		body.WriteString(indent + statement + "\n")
	}
	return body.String()
}
