package outbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
)

type postgres struct{}

func (postgres) quoteColumn(name string) string { return quoted(`"`, name) }

func (p postgres) quoteTable(name string) string {
	if schema, table, ok := strings.Cut(name, "."); ok {
		return p.quoteColumn(schema) + "." + p.quoteColumn(table)
	}
	return p.quoteColumn(name)
}

func (postgres) placeholder(n int) string { return "$" + strconv.Itoa(n) }

func (postgres) now() string { return "(date_part('epoch', clock_timestamp()) * 1000)::bigint" }

func (postgres) failsWriters() string {
	return "current_setting('transaction_isolation') = 'serializable'"
}

// textLiteral means the same whatever standard_conforming_strings is.
func (postgres) textLiteral(text string) string {
	if strings.Contains(text, `\`) {
		return "E" + quoted("'", strings.ReplaceAll(text, `\`, `\\`))
	}
	return quoted("'", text)
}

func (postgres) bytesLiteral(text string) string { return fmt.Sprintf("decode('%x', 'hex')", text) }
func (postgres) asText(expr string) string       { return "(" + expr + `)::text COLLATE "C"` }
func (postgres) concat(texts []string) string    { return strings.Join(texts, " || ") }
func (postgres) asBytes(text string) string      { return "convert_to(" + text + ", 'UTF8')" }

// dollarQuoted picks a delimiter that no name in the body can contain.
func dollarQuoted(body string) string {
	mark := fmt.Sprintf("$q%08x$", uint32(format.Hash(body)))
	return mark + "\n" + body + mark
}

// block returns one statement, and so one transaction. Processes take turns at it. It
// then waits for a table's lock a little longer than autovacuum takes to give way.
// It puts the settings back, since a migration's transaction may go on.
func (p postgres) block(s schema, body string) string {
	return "DO " + dollarQuoted(fmt.Sprintf(`DECLARE
	former_timeout text := current_setting('lock_timeout');
	former_path text := current_setting('search_path');
BEGIN
	PERFORM set_config('lock_timeout', '10s', true);
	PERFORM pg_advisory_xact_lock(%d);
	PERFORM set_config('lock_timeout', '1200ms', true);
%s	PERFORM set_config('lock_timeout', former_timeout, true), set_config('search_path', former_path, true);
END `, int64(format.Hash(s.name)>>1), body))
}

// createTables makes the primary key the only index. That keeps a write cheap, and leaves
// the planner no bad choice when its statistics are from an empty table. Vacuum must not
// truncate the table, since that locks out the writers.
func (p postgres) createTables(s schema) []string {
	return []string{p.block(s, fmt.Sprintf(`	CREATE TABLE IF NOT EXISTS %s (
		id bigint GENERATED ALWAYS AS IDENTITY,
		seq bigint NOT NULL DEFAULT 0,
		written_at bigint NOT NULL DEFAULT %s,
		cache text NOT NULL,
		kind text NOT NULL,
		item bytea NOT NULL,
		PRIMARY KEY (seq, id)
	) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
	CREATE TABLE IF NOT EXISTS %s %s;
	INSERT INTO %[3]s (id) VALUES (1) ON CONFLICT DO NOTHING;
`, s.rows, p.now(), s.state, strings.ReplaceAll(stateColumns, "\n", "\n\t")))}
}

func (postgres) triggerEvents() []string { return []string{"write", "truncate"} }

// function returns the name of a set's function, which is in the outbox's schema.
func (p postgres) function(s schema, set string) string {
	return p.quoteTable(s.name[:strings.Index(s.name, ".")+1]+set) + "()"
}

// isElsewhere returns a condition that holds if a function is not in the schema of the outbox's
// table. A name without a schema may find either anywhere on the search path.
func (p postgres) isElsewhere(s schema, functionID string) string {
	return "EXISTS (SELECT FROM pg_proc f JOIN pg_class c ON relnamespace <> pronamespace WHERE f.oid = " + functionID +
		" AND c.oid = to_regclass(" + p.textLiteral(s.rows) + "))"
}

func (p postgres) functionID(s schema, set string) string {
	return "to_regprocedure(" + p.textLiteral(p.function(s, set)) + ")"
}

// createTriggers makes a function that nobody else may attach to a table, since secure then
// gives it its owner's privileges.
func (p postgres) createTriggers(s schema, t triggerSet) []string {
	var body strings.Builder
	body.WriteString("\tBEGIN\n\t\tCASE TG_OP\n")
	for _, event := range []string{onInsert, onUpdate, onDelete, onTruncate} {
		fmt.Fprintf(&body, "\t\tWHEN '%s' THEN\n%s", strings.ToUpper(event), s.procedural(t.inserts(s, event), "\t\t\t"))
	}
	body.WriteString("\t\tEND CASE;\n\t\tRETURN NULL;\n\tEND ")

	table, function := p.quoteTable(t.table), p.function(s, t.name)
	var statements strings.Builder
	fmt.Fprintf(&statements, `	CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql AS %s;
	REVOKE ALL ON FUNCTION %[1]s FROM PUBLIC;
	IF %[3]s THEN
		RAISE 'the table of the outbox is not in the first schema of the search path; put its schema in Config.Table';
	END IF;
`, function, dollarQuoted(body.String()), p.isElsewhere(s, p.functionID(s, t.name)))
	for _, trigger := range []struct{ suffix, events, each string }{
		{"write", "INSERT OR UPDATE OR DELETE", "ROW"},
		{"truncate", "TRUNCATE", "STATEMENT"},
	} {
		fmt.Fprintf(&statements, `	IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = %s::regclass AND tgname = '%s'
		AND tgfoid = %s) THEN
		CREATE TRIGGER %[2]s AFTER %[4]s ON %s FOR EACH %s EXECUTE FUNCTION %s;
	END IF;
`, p.textLiteral(table), t.name+"_"+trigger.suffix, p.functionID(s, t.name), trigger.events, table, trigger.each, function)
	}
	return []string{p.block(s, statements.String()+p.secure(s, t.name))}
}

func (p postgres) dropTriggers(s schema, set string) []string {
	return []string{p.block(s, fmt.Sprintf(`	IF NOT %s THEN
		DROP FUNCTION IF EXISTS %s CASCADE;
	END IF;
`, p.isElsewhere(s, p.functionID(s, set)), p.function(s, set)))}
}

func (postgres) session() sessionSQL { return sessionSQL{} }

// listColumns gives a domain's underlying type.
func (p postgres) listColumns(table string) (query, arg string) {
	return `WITH RECURSIVE c (name, type) AS (
			SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
			UNION ALL SELECT name, typbasetype FROM c JOIN pg_type t ON t.oid = type AND typtype = 'd')
		SELECT name, CASE typtype WHEN 'e' THEN 'enum' ELSE format_type(type, NULL) END
		FROM c JOIN pg_type t ON t.oid = type AND typtype <> 'd'`, p.quoteTable(table)
}

// listTriggers leaves out those of an outbox that has the same name in another schema.
func (p postgres) listTriggers(s schema, table string) (query, arg string) {
	return `SELECT tgname::text FROM pg_trigger WHERE tgrelid = to_regclass($1) AND tgenabled IN ('O', 'A')
		AND NOT ` + p.isElsewhere(s, "tgfoid"), p.quoteTable(table)
}

func (p postgres) listAllTriggers(s schema) string {
	return `SELECT proname::text FROM pg_proc JOIN pg_class c ON relnamespace = pronamespace WHERE c.oid = to_regclass(` + p.textLiteral(s.rows) + `)`
}

func (postgres) sameColumn(a, b string) bool { return a == b }

// hasExactText leaves out character(n), whose cast drops the padding, and citext, which
// finds a row by keys in any case.
func (postgres) hasExactText(columnType string) bool {
	return slices.Contains([]string{"smallint", "integer", "bigint", "text", "character varying", "uuid", "enum"}, columnType)
}

func (postgres) positions(s schema) positionSQL {
	return positionSQL{
		column: "seq", source: s.rows, last: "last_seq",
		unnumbered: "(SELECT coalesce(max(id) - min(id) + 1, 0) FROM " + s.rows + " WHERE seq = 0)",
		number: "WITH moved AS (UPDATE " + s.state + " SET last_seq = %[2]d WHERE last_seq = %[1]d RETURNING 1) " +
			"UPDATE " + s.rows + " SET seq = %[2]d WHERE seq = 0 AND id IN (%[3]s) AND EXISTS (SELECT FROM moved)",
		remove: "DELETE FROM " + s.rows + " WHERE seq BETWEEN %[1]d AND %[2]d AND id IN (%[3]s)",
	}
}
