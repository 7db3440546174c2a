package outbox

import (
	"fmt"
	"regexp"
	"strings"
)

type mysql struct{}

func (mysql) quoteColumn(name string) string { return quoted("`", name) }
func (mysql) quoteTable(name string) string  { return quoted("`", name) }
func (mysql) placeholder(int) string         { return "?" }

// now does not use UNIX_TIMESTAMP, which is an hour out when the session's clocks go back.
func (mysql) now() string {
	return "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"
}

func (mysql) failsWriters() string { return "1 = 0" }

var plainText = regexp.MustCompile(`^[\w %:./=-]+$`)

// textLiteral means the same in every sql_mode and character set.
func (m mysql) textLiteral(text string) string {
	if plainText.MatchString(text) {
		return "'" + text + "'"
	}
	return m.bytesLiteral(text)
}

func (mysql) bytesLiteral(text string) string { return fmt.Sprintf("X'%x'", text) }

func (mysql) asText(expr string) string {
	return "CAST(CAST(" + expr + " AS CHAR CHARACTER SET utf8mb4) AS BINARY)"
}

func (mysql) concat(texts []string) string { return "CONCAT(" + strings.Join(texts, ", ") + ")" }
func (mysql) asBytes(text string) string   { return text }

func (m mysql) createTables(s schema) []string {
	return []string{
		fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
	id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
	seq bigint NOT NULL DEFAULT 0,
	written_at bigint NOT NULL DEFAULT %s,
	cache varbinary(128) NOT NULL,
	kind varbinary(16) NOT NULL,
	item longblob NOT NULL,
	KEY by_seq (seq, id)
) ENGINE = InnoDB`, s.rows, m.now()),
		"CREATE TABLE IF NOT EXISTS " + s.state + " " + stateColumns + " ENGINE = InnoDB",
		"INSERT IGNORE INTO " + s.state + " (id) VALUES (1)",
	}
}

func (mysql) triggerEvents() []string { return []string{onInsert, onUpdate, onDelete} }

// createTriggers inserts with VALUES. An INSERT with a SELECT could hold the outbox's
// AUTO-INC lock, and so every other writer, until the statement that fired it had ended.
func (m mysql) createTriggers(s schema, t triggerSet) (statements []string) {
	for _, event := range m.triggerEvents() {
		statements = append(statements, fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s_%s AFTER %s ON %s FOR EACH ROW BEGIN\n%sEND",
			t.name, event, strings.ToUpper(event), m.quoteTable(t.table), s.procedural(t.inserts(s, event), "\t")))
	}
	return statements
}

func (m mysql) dropTriggers(_ schema, set string) []string { return dropEach(set, m.triggerEvents()) }

func dropEach(set string, events []string) (statements []string) {
	for _, event := range events {
		statements = append(statements, "DROP TRIGGER IF EXISTS "+set+"_"+event)
	}
	return statements
}

func (mysql) listUnsafeTriggers(schema) string     { return "" }
func (mysql) mendTriggers(schema, string) []string { return nil }

func (mysql) session() sessionSQL {
	const turn = "CONCAT('tiercache:', CRC32(DATABASE()))"
	return sessionSQL{
		getWait: "SELECT @@SESSION.lock_wait_timeout", setWait: "SET SESSION lock_wait_timeout = %d", wait: 1,
		resetWait: "SET SESSION lock_wait_timeout = DEFAULT",
		takeTurn:  "DO GET_LOCK(" + turn + ", 10)", endTurn: "DO RELEASE_LOCK(" + turn + ")",
	}
}

func (mysql) listColumns(table string) (query, arg string) {
	return "SELECT column_name, column_type FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ?", table
}

func (m mysql) listTriggers(_ schema, table string) (query, arg string) {
	return m.listAllTriggers(schema{}) + " AND event_object_table = ?", table
}

func (mysql) listAllTriggers(schema) string {
	return "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = DATABASE()"
}

func (mysql) sameColumn(a, b string) bool { return strings.EqualFold(a, b) }

// mysqlExactTypes leaves out ZEROFILL, and binary(16), which does not say how it holds a UUID.
var mysqlExactTypes = regexp.MustCompile(`^((tiny|small|medium|big)?int(\(\d+\))?( unsigned)?|(var)?char\(\d+\)|(tiny|medium|long)?text|uuid|enum\(.*\))$`)

func (mysql) hasExactText(columnType string) bool { return mysqlExactTypes.MatchString(columnType) }

// positions changes rows only by their primary keys. A scan would wait for each open
// transaction that has added a row, and would meanwhile lock out the other writers.
func (mysql) positions(s schema) positionSQL {
	source, byID := s.rows+" FORCE INDEX (by_seq)", s.rows+" AS o FORCE INDEX (PRIMARY)"
	return positionSQL{
		column: "seq", source: source, last: "last_seq",
		unnumbered: "(SELECT coalesce(max(id) - min(id) + 1, 0) FROM " + source + " WHERE seq = 0)",
		number: "UPDATE " + s.state + " AS s STRAIGHT_JOIN " + byID + " SET s.last_seq = %[2]d, o.seq = %[2]d " +
			"WHERE s.id = 1 AND s.last_seq = %[1]d AND o.id IN (%[3]s) AND o.seq = 0",
		remove: "DELETE o FROM " + byID + " WHERE o.seq BETWEEN %[1]d AND %[2]d AND o.id IN (%[3]s)",
	}
}
