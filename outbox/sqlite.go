package outbox

import (
	"fmt"
	"regexp"
	"strings"
)

type sqlite struct{}

// quoteColumn does not use double quotes, in which SQLite takes an unknown name for a text.
func (sqlite) quoteColumn(name string) string { return quoted("`", name) }
func (sqlite) quoteTable(name string) string  { return quoted("`", name) }
func (sqlite) placeholder(int) string         { return "?" }
func (sqlite) now() string                    { return "(CAST((julianday('now') - 2440587.5) * 86400000 AS integer))" }
func (sqlite) textLiteral(text string) string { return quoted("'", text) }
func (sqlite) asText(expr string) string      { return "CAST(" + expr + " AS text)" }
func (sqlite) concat(texts []string) string   { return strings.Join(texts, " || ") }
func (sqlite) asBytes(text string) string     { return "CAST(" + text + " AS blob)" }

func (sqlite) differ(a, b string) string       { return a + " IS NOT " + b + " COLLATE BINARY" }
func (sqlite) bounded(statement string) string { return statement }

func (d sqlite) createTables(s schema) []string {
	return []string{
		fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
	id integer PRIMARY KEY AUTOINCREMENT,
	written_at integer NOT NULL DEFAULT %s,
	cache text NOT NULL,
	kind text NOT NULL,
	item blob NOT NULL
)`, s.rows, d.now()),
		"CREATE TABLE IF NOT EXISTS " + s.state + " " + stateColumns,
		"INSERT OR IGNORE INTO " + s.state + " (id) VALUES (1)",
		d.createRegistry(s),
	}
}

func (sqlite) createRegistry(s schema) string {
	return "CREATE TABLE IF NOT EXISTS " + s.registry + " (name text PRIMARY KEY, watches text NOT NULL, namespace text NOT NULL, shape text NOT NULL)"
}

func (sqlite) listUnsafeTriggers(schema) string     { return "" }
func (sqlite) mendTriggers(schema, string) []string { return nil }

// session waits long, since a connection that waits for SQLite's lock holds nobody up.
func (sqlite) session() sessionSQL {
	return sessionSQL{save: "SELECT 'PRAGMA busy_timeout = ' || timeout FROM pragma_busy_timeout", prepare: "PRAGMA busy_timeout = 5000", begin: "BEGIN IMMEDIATE"}
}

func (sqlite) sameColumn(a, b string) bool { return strings.EqualFold(a, b) }

// sqliteExactTypes follows the rules by which SQLite takes a type for an integer or a text.
var sqliteExactTypes = regexp.MustCompile(`(?i)int|char|clob|text|^uuid$`)

func (sqlite) hasExactText(columnType string) bool { return sqliteExactTypes.MatchString(columnType) }

// elementType takes any column for one that holds JSON.
func (sqlite) elementType(string) string { return "text" }
