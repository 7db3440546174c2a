package outbox

import (
	"fmt"
	"regexp"
	"strings"
)

type sqlite struct{}

// quoteColumn does not use double quotes, in which SQLite takes an unknown name for a text.
func (sqlite) quoteColumn(name string) string  { return quoted("`", name) }
func (sqlite) quoteTable(name string) string   { return quoted("`", name) }
func (sqlite) placeholder(int) string          { return "?" }
func (sqlite) now() string                     { return "(CAST((julianday('now') - 2440587.5) * 86400000 AS integer))" }
func (sqlite) failsWriters() string            { return "1 = 0" }
func (sqlite) textLiteral(text string) string  { return quoted("'", text) }
func (sqlite) bytesLiteral(text string) string { return fmt.Sprintf("X'%x'", text) }
func (sqlite) asText(expr string) string       { return "CAST(" + expr + " AS text)" }
func (sqlite) concat(texts []string) string    { return strings.Join(texts, " || ") }
func (sqlite) asBytes(text string) string      { return "CAST(" + text + " AS blob)" }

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
	}
}

func (sqlite) triggerEvents() []string { return []string{onInsert, onUpdate, onDelete} }

func (d sqlite) createTriggers(s schema, t triggerSet) (statements []string) {
	for _, event := range d.triggerEvents() {
		var body strings.Builder
		for _, in := range t.inserts(s, event) {
			body.WriteString("\t" + s.insertHead() + " SELECT " + in.values)
			if in.when != "" {
				body.WriteString(" WHERE " + in.when)
			}
			body.WriteString(";\n")
		}
		statements = append(statements, fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s_%s AFTER %s ON %s BEGIN\n%sEND",
			t.name, event, strings.ToUpper(event), d.quoteTable(t.table), &body))
	}
	return statements
}

func (d sqlite) dropTriggers(_ schema, set string) []string { return dropEach(set, d.triggerEvents()) }

func (sqlite) listUnsafeTriggers(schema) string     { return "" }
func (sqlite) mendTriggers(schema, string) []string { return nil }

// session waits long, since a connection that waits for SQLite's lock holds nobody up.
func (sqlite) session() sessionSQL {
	return sessionSQL{getWait: "PRAGMA busy_timeout", setWait: "PRAGMA busy_timeout = %d", wait: 5000}
}

func (sqlite) listColumns(table string) (query, arg string) {
	return "SELECT name, type FROM pragma_table_xinfo(?)", table
}

func (d sqlite) listTriggers(_ schema, table string) (query, arg string) {
	return d.listAllTriggers(schema{}) + " AND tbl_name = ? COLLATE NOCASE", table
}

func (sqlite) listAllTriggers(schema) string {
	return "SELECT name FROM sqlite_master WHERE type = 'trigger'"
}

func (sqlite) sameColumn(a, b string) bool { return strings.EqualFold(a, b) }

// sqliteExactTypes follows the rules by which SQLite takes a type for an integer or a text.
var sqliteExactTypes = regexp.MustCompile(`(?i)int|char|clob|text|^uuid$`)

func (sqlite) hasExactText(columnType string) bool { return sqliteExactTypes.MatchString(columnType) }

// positions uses the IDs. SQLite has one writer at a time, so they commit in order.
func (sqlite) positions(s schema) positionSQL {
	return positionSQL{
		column: "id", source: s.rows, unnumbered: "0",
		last:   "coalesce((SELECT max(id) FROM " + s.rows + "), delivered)",
		remove: "DELETE FROM " + s.rows + " WHERE id BETWEEN %[1]d AND %[2]d AND id IN (%[3]s)",
	}
}
