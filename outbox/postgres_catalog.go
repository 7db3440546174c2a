package outbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/internal/collation"
)

// describe asks one query, which takes no lock on the table. A rewrite or a TRUNCATE gives a
// table a new file, and disabling a trigger for a moment gives its row a new xmin.
func (p postgres) describe(ctx context.Context, c client, t triggerSet) (layout, error) {
	table := p.relationID(p.quoteTable(t.table))
	if t.namespace != "" { // This needs no privilege on the schema either.
		table = fmt.Sprintf("(SELECT r.oid FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace WHERE nspname = %s::name AND r.relname = %s::name)",
			p.textLiteral(t.namespace), p.textLiteral(t.table[strings.Index(t.table, ".")+1:]))
	}
	facts, err := queryAll(ctx, c, scanFact, fmt.Sprintf(`%[1]s,
	outbox AS (SELECT oid, relnamespace, relowner, relrowsecurity, relforcerowsecurity FROM pg_class WHERE oid = %[3]s),
	f AS (SELECT f.oid, proowner, prosrc FROM pg_proc f JOIN outbox ON pronamespace = relnamespace WHERE proname = '%[4]s'::name),
	members AS (SELECT c.oid, relname::text AS name, relkind::text AS kind, relispartition, relowner, relfilenode, relrowsecurity AS secured, relforcerowsecurity AS forced, c.oid = %[2]s AS top
		FROM family JOIN pg_class c ON c.oid = member),
	attributes AS (SELECT attname::text AS name, attnum, atttypid, attcollation, attgenerated::text AS generated
		FROM pg_attribute WHERE attrelid = %[2]s AND attnum > 0::smallint AND NOT attisdropped),
	bases (name, type, suffix) AS (SELECT name, atttypid, ''::text FROM attributes UNION ALL
		SELECT name, CASE WHEN typbasetype <> 0::oid THEN typbasetype ELSE typelem END, CASE WHEN typbasetype <> 0::oid THEN suffix ELSE '[]' END
		FROM bases JOIN pg_type t ON t.oid = type AND (typbasetype <> 0::oid OR typcategory::text = 'A')),
	wanted AS (SELECT m.*, g.oid AS id, g.xmin::text AS version, tgenabled::text AS enabled FROM members m
		JOIN (VALUES ('%[4]s_write'::name, true), ('%[4]s_truncate', false)) w (name, cloned) ON cloned OR top OR NOT relispartition
		LEFT JOIN pg_trigger g ON tgrelid = m.oid AND tgname = w.name AND tgfoid IN (SELECT oid FROM f))
SELECT 'column', name, (CASE typtype::text WHEN 'e' THEN 'enum' ELSE format_type(type, NULL::integer) END) || suffix,
		CASE WHEN generated = 'v' THEN 'virtual' WHEN NOT (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation) THEN 'loose' END
	FROM attributes JOIN bases USING (name) JOIN pg_type t ON t.oid = type AND typbasetype = 0::oid AND typcategory::text <> 'A'
UNION ALL SELECT 'type', name, %[5]s, attnum::text || ' '::text || attcollation::text FROM attributes JOIN pg_type t ON t.oid = atttypid
UNION ALL SELECT 'mark', e.oid::text, enumlabel::text, NULL FROM pg_enum e WHERE enumtypid IN (SELECT type FROM bases)
UNION ALL SELECT 'mark', id::text, version, NULL FROM wanted WHERE id IS NOT NULL
UNION ALL SELECT 'file', oid::text, relfilenode::text, (SELECT sum(id::bigint)::text FROM wanted w WHERE w.oid = m.oid) FROM members m
UNION ALL SELECT 'security', NULL, forced::text, NULL FROM members WHERE top AND secured
UNION ALL SELECT 'function', NULL, prosrc, NULL FROM f
UNION ALL SELECT 'refusal', name, 'is a view or a foreign table, whose rows change without a trigger', NULL FROM members WHERE kind <> 'r' AND kind <> 'p'
UNION ALL SELECT 'broken', name, 'lacks a trigger, or has it disabled', NULL FROM wanted WHERE coalesce(enabled <> 'O' AND enabled <> 'A', true)
UNION ALL SELECT 'broken', name, 'is written by a subscription, for which only its owner can enable the triggers', NULL
	FROM wanted WHERE enabled = 'O' AND oid IN (SELECT srrelid FROM pg_subscription_rel)
UNION ALL SELECT 'broken', name, 'has triggers whose owner may not write to the outbox', NULL
	FROM members, f, outbox o WHERE top AND NOT has_table_privilege(proowner, o.oid, 'INSERT'::text)
UNION ALL SELECT 'broken', name, 'has triggers whose owner row-level security keeps from writing to the outbox', NULL
	FROM members, f JOIN pg_roles r ON r.oid = proowner, outbox o WHERE top AND relrowsecurity AND NOT rolsuper AND NOT rolbypassrls
	AND (relforcerowsecurity OR NOT pg_has_role(proowner, o.relowner, 'USAGE'::text)) AND NOT %[6]s
UNION ALL SELECT 'outdated', name, 'has triggers that do not fire for replication', NULL
	FROM wanted, f WHERE enabled = 'O' AND pg_has_role(proowner, relowner, 'USAGE'::text)
UNION ALL SELECT 'outdated', name, 'has an owner who may not add a partition', NULL
	FROM members, f WHERE kind = 'p' AND NOT has_function_privilege(relowner, f.oid, 'EXECUTE'::text)`,
		family(table), table, p.relationID(c.rows), t.name, typeLiteral, policiesAllow("proowner", "o.oid", "a")))

	l, function, types := layout{described: true}, "", map[string]string{}
	for _, f := range facts {
		switch sentence := fmt.Sprintf("table %q %s", f.name, f.value); f.kind {
		case "column":
			col := column{name: f.name, typ: f.value, virtual: f.detail == "virtual", keyType: keyTypeOf(f.value)}
			if f.detail == "loose" || strings.HasPrefix(f.value, "citext") {
				col.collation = collation.Any
			}
			l.columns = append(l.columns, col)
		case "type":
			types[f.name] = f.value
			l.marks = append(l.marks, vitalMark("column "+f.name, f.value+f.detail))
		case "mark":
			l.marks = append(l.marks, mark{name: f.name, value: f.value})
		case "security":
			l.marks = append(l.marks, mark{name: "row-level security", value: f.value, essential: true})
		case "file":
			isEmpty := "SELECT coalesce(pg_catalog.pg_relation_size(" + f.name + "::oid::regclass) = 0::bigint, false)"
			l.marks = append(l.marks, mark{name: f.name, value: f.value + " " + f.detail, essential: true, isEmpty: isEmpty})
		case "function":
			function = f.value
		case "refusal":
			l.refusals = append(l.refusals, errors.New(sentence))
		case "broken":
			l.health.broken = sentence
		case "outdated":
			l.health.outdated = sentence
		}
	}
	if len(l.columns) == 0 {
		l.health.broken = "the table is gone"
	}
	if !strings.Contains(function, catchErrors) {
		l.health.outdated = fromEarlierRelease
	}
	for _, name := range t.collect(typedColumns) {
		if !strings.Contains(function, p.typeGuard(name, types[name])) {
			l.health.outdated = fmt.Sprintf("column %q has changed its type", name)
		}
	}
	return l, err
}

// quietQuery looks for PostgreSQL's own programs, since they hold no lock on the table between its
// rows and its triggers. Any role may see who holds a lock, as each running statement does.
func (p postgres) quietQuery(table string) string {
	return `SELECT NOT EXISTS (SELECT FROM pg_stat_activity a WHERE datname = current_database() AND (application_name = 'pg_restore'::text
		OR application_name = 'psql'::text AND a.pid IN (SELECT pid FROM pg_locks))) FROM (SELECT count(*) FROM (SELECT FROM ` + p.quoteTable(table) + ` LIMIT 0) t) unlocked`
}

// fullName is an expression over pg_class that spells a table as a Watch may.
const fullName = "(SELECT nspname::text FROM pg_namespace n WHERE n.oid = c.relnamespace) || '.'::text || c.relname::text"

// listTriggers lists the functions, which outlast a table that is dropped. It leaves out those
// of an outbox that has the same name in another schema.
func (p postgres) listTriggers(s schema) string {
	return `SELECT proname::text, coalesce((SELECT ` + fullName + ` FROM pg_trigger g JOIN pg_class c ON c.oid = tgrelid WHERE tgfoid = f.oid ORDER BY g.oid LIMIT 1), '')
		FROM pg_proc f JOIN pg_class o ON o.relnamespace = pronamespace WHERE o.oid = ` + p.relationID(s.rows) + ` AND prorettype = 'trigger'::regtype::oid ORDER BY 1`
}

func (p postgres) canonicalTable(ctx context.Context, c client, table string) (string, error) {
	if table == "" {
		return "", nil
	}
	return queryOne[string](ctx, c, "SELECT "+fullName+" FROM pg_class c WHERE c.oid = "+p.relationID(p.quoteTable(table)))
}
