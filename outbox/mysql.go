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

var plainText = regexp.MustCompile(`^[\w %:./=-]+$`)

// textLiteral means the same in every sql_mode and character set.
func (mysql) textLiteral(text string) string {
	if plainText.MatchString(text) {
		return "'" + text + "'"
	}
	return fmt.Sprintf("X'%x'", text)
}

// asText leaves bytes as they are, since they may be no UTF-8.
func (mysql) asText(expr string) string {
	return fmt.Sprintf("IF(CHARSET(%s) = 'binary', CAST(%[1]s AS BINARY), CAST(CAST(%[1]s AS CHAR CHARACTER SET utf8mb4) AS BINARY))", expr)
}

// differ compares the values too, since the text of a FLOAT is rounded.
func (mysql) differ(a, b string) string {
	return fmt.Sprintf("(%s <=> %s AND CAST(%[1]s AS BINARY) <=> CAST(%[2]s AS BINARY)) = 0", a, b)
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
		m.createRegistry(s),
	}
}

func (mysql) createRegistry(s schema) string {
	return "CREATE TABLE IF NOT EXISTS " + s.registry + " (name varbinary(64) PRIMARY KEY, watches longblob NOT NULL, namespace tinyblob NOT NULL, shape longblob NOT NULL, found longblob) ENGINE = InnoDB"
}

func (mysql) upgradeTables(schema) []string { return nil }

func (mysql) listUnsafeTriggers(schema) string     { return "" }
func (mysql) mendTriggers(schema, string) []string { return nil }

func (mysql) session() sessionSQL {
	const turn = "CONCAT('tiercache:', CRC32(DATABASE()))"
	return sessionSQL{
		save:      "SELECT CONCAT('SET SESSION lock_wait_timeout = ', @@SESSION.lock_wait_timeout, ', autocommit = ', @@SESSION.autocommit + 0)",
		prepare:   "SET SESSION lock_wait_timeout = 1, autocommit = 1",
		endScript: []string{"SET SESSION lock_wait_timeout = DEFAULT, autocommit = DEFAULT"},
		takeTurn:  "DO GET_LOCK(" + turn + ", 10)", endTurn: "DO RELEASE_LOCK(" + turn + ")",
	}
}

// bounded sets limits in MariaDB's way and in MySQL's, each of which the other ignores. MySQL
// keeps a thread that waits for a table's lock for a year, although its client has gone.
func (mysql) bounded(statement string) string {
	verb, rest, _ := strings.Cut(statement, " ")
	return "/*M! SET STATEMENT lock_wait_timeout = 2, innodb_lock_wait_timeout = 2, max_statement_time = 5 FOR */ " +
		verb + " /*+ SET_VAR(lock_wait_timeout = 2) SET_VAR(max_execution_time = 5000) */ " + rest
}

func (mysql) sameColumn(a, b string) bool { return strings.EqualFold(a, b) }

// mysqlExactTypes leaves out ZEROFILL, and binary(16), which does not say how it holds a UUID.
var mysqlExactTypes = regexp.MustCompile(`^((tiny|small|medium|big)?int(\(\d+\))?( unsigned)?|(var)?char\(\d+\)|varbinary\(\d+\)|(tiny|medium|long)?text|uuid|enum\(.*\))$`)

func (mysql) hasExactText(columnType string) bool { return mysqlExactTypes.MatchString(columnType) }

func (mysql) elementType(columnType string) string {
	if columnType == "json" || strings.HasSuffix(columnType, "text") || strings.HasPrefix(columnType, "varchar") {
		return "text"
	}
	return ""
}
