package outbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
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

func (postgres) now() string { return "(date_part('epoch', clock_timestamp()) * 1000::float8)::bigint" }

// textLiteral means the same whatever standard_conforming_strings is.
func (postgres) textLiteral(text string) string {
	if strings.Contains(text, `\`) {
		return "E" + quoted("'", strings.ReplaceAll(text, `\`, `\\`))
	}
	return quoted("'", text)
}

func (postgres) concat(texts []string) string { return strings.Join(texts, " || ") }
func (postgres) asBytes(text string) string   { return "convert_to(" + text + ", 'UTF8')" }

// asText uses no cast, since whoever owns a column's type can define one that runs their code.
func (postgres) asText(expr string) string {
	return "(CASE WHEN " + expr + " IS NOT NULL THEN concat(" + expr + `) END COLLATE "C")`
}

// differ needs no operator of the values' type, which may have none, or one that ignores case.
func (postgres) differ(a, b string) string {
	return "record_image_ne(ROW(" + a + "), ROW(" + b + "))"
}

func (postgres) session() sessionSQL { return sessionSQL{} }

// bounded has nothing to add, since the drivers cancel a statement that they give up on.
func (postgres) bounded(statement string) string { return statement }

// idsPerTransaction and transactionsPerCycle divide the range of a row's ID.
const (
	idsPerTransaction    int64 = 1 << 28
	transactionsPerCycle int64 = 1 << 35
)

// nextID makes an ID of the transaction's own, and of a count that it keeps. A sequence would
// change what lastval() tells the writer. This also lets a scan pass over open transactions.
//
// RESET ALL loses the count, so it starts from the transaction's age in microseconds. A row
// takes longer than one, and so the count never catches up with that. Whatever a writer sets it
// to, its IDs stay among its own.
var nextID = fmt.Sprintf("txid_current() %% %d * %d + (set_config('tiercache.rows', (coalesce(nullif(current_setting('tiercache.rows', true), '')::bigint, "+
	"abs(date_part('epoch', clock_timestamp() - now()) * 1000000::float8)::bigint %% %d) + 1)::text, true)::bigint & %d::bigint)",
	transactionsPerCycle, idsPerTransaction, idsPerTransaction/2, idsPerTransaction-1)

// createTables makes the primary key the only index. That keeps a write cheap, and leaves
// the planner no bad choice when its statistics are from an empty table. Vacuum must not
// truncate the table, since that locks out the writers. Whoever may use the state may use
// the registry, so older tables need no new grant.
func (p postgres) createTables(s schema) []string {
	create := func(table, definition string) string {
		return fmt.Sprintf("EXECUTE 'CREATE TABLE IF NOT EXISTS ' || %s || %s;", table, dollarQuoted(definition))
	}
	return []string{p.block(s, "", checkOwners,
		create("outbox", fmt.Sprintf(`	(
		id bigint NOT NULL DEFAULT %s,
		seq bigint NOT NULL DEFAULT 0,
		written_at bigint NOT NULL DEFAULT %s,
		cache text NOT NULL,
		kind text NOT NULL,
		item bytea NOT NULL,
		PRIMARY KEY (seq, id)
	) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false)`, nextID, p.now())),
		create("state", "\t"+strings.ReplaceAll(stateColumns, "\n", "\n\t")),
		`IF to_regclass(registry) IS NULL THEN
		`+create("registry", "\t\t(name text PRIMARY KEY, watches text NOT NULL, namespace text NOT NULL, shape text NOT NULL)")+`
		FOR each IN SELECT privilege_type, grantee FROM pg_class, aclexplode(relacl)
			WHERE oid = state::regclass AND grantee <> relowner AND privilege_type IN ('SELECT', 'UPDATE') LOOP
			EXECUTE format('GRANT %s ON %s TO %s', each.privilege_type, registry, coalesce(nullif(each.grantee, 0)::regrole::text, 'PUBLIC'));
		END LOOP;
	END IF;`,
		"EXECUTE 'INSERT INTO ' || state || ' (id) VALUES (1) ON CONFLICT DO NOTHING';",
	)}
}

func (postgres) createRegistry(schema) string { return "" }

func (p postgres) upgradeTables(s schema) []string {
	return []string{p.block(s, "", onlyIf("EXISTS (SELECT FROM pg_attribute WHERE attrelid = outbox::regclass AND attname = 'id' AND attidentity <> '')",
		"EXECUTE 'ALTER TABLE ' || outbox || ' ALTER id DROP IDENTITY';",
		"EXECUTE 'ALTER TABLE ' || outbox || "+p.textLiteral(" ALTER id SET DEFAULT "+nextID+", ALTER written_at SET DEFAULT "+p.now())+";")...)}
}

func (postgres) sameColumn(a, b string) bool { return a == b }

// hasExactText leaves out character(n), whose cast drops the padding, and citext, which
// finds a row by keys in any case.
func (postgres) hasExactText(columnType string) bool {
	return slices.Contains([]string{"smallint", "integer", "bigint", "text", "character varying", "uuid", "enum"}, columnType)
}

func (postgres) elementType(columnType string) string {
	if element, ok := strings.CutSuffix(columnType, "[]"); ok {
		return element
	}
	return ""
}
