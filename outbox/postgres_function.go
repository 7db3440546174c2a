package outbox

import (
	"fmt"
	"slices"
	"strings"
)

// pgFunction writes the function of a set's triggers. Its text has gaps for what only the
// database knows, and the block that makes the function fills them.
//
// The function runs with its owner's privileges, so that a writer needs none. It must therefore
// run no code that another role can choose, whatever table it is attached to.
type pgFunction struct {
	postgres
	s schema
	t triggerSet
}

// gap returns a text that no watch can contain, since the set's name is a hash of them.
func (f pgFunction) gap(kind string, names ...string) string {
	return "@" + kind + ":" + shortHash(f.t.name+strings.Join(names, "\x00")) + "@"
}

func (pgFunction) fill(gap, with string) string {
	return fmt.Sprintf("definition := replace(definition, '%s', %s);", gap, with)
}

// catchErrors is in no function of an earlier release.
const catchErrors = "EXCEPTION WHEN OTHERS THEN"

// body first works out the items. If that fails, as it does once a column has been renamed, it
// clears the caches and lets the write go on. It inserts only afterwards, since an insert inside
// the block that catches errors would use up a transaction ID for each row.
func (f pgFunction) body() string {
	insertHead := insertInto(f.gap("outbox"))
	var variables, work, inserts []string
	for i, w := range f.t.watches {
		var was, now []string
		before, after := f.itemsOf(w, "OLD"), f.itemsOf(w, "NEW")
		for j, it := range before {
			old, current := fmt.Sprintf("old_%d_%d", i, j), fmt.Sprintf("new_%d_%d", i, j)
			was, now = append(was, old+" := "+f.replanned(it.sql)+";"), append(now, current+" := "+f.replanned(after[j].sql)+";")
			if w.Each != "" {
				variables = append(variables, old+" bytea[]; "+current+" bytea[];")
				inserts = append(inserts, fmt.Sprintf("%s SELECT %s FROM unnest(%s || %s) e WHERE e IS NOT NULL GROUP BY e ORDER BY e;", insertHead, rowValues(w.Cache, it.kind, "e"), old, current))
				continue
			}
			insert := func(variable string) string {
				return insertHead + " VALUES (" + rowValues(w.Cache, it.kind, variable) + ");"
			}
			variables = append(variables, old+" bytea; "+current+" bytea;")
			inserts = slices.Concat(inserts, onlyIf("nullif("+old+", "+current+") IS NOT NULL", insert(old)), onlyIf(current+" IS NOT NULL", insert(current)))
		}
		matters := f.s.matters(w)
		if matters != "" {
			matters = f.replanned("TG_OP <> 'UPDATE' OR " + matters)
		}
		work = append(work, onlyIf(matters, slices.Concat(onlyIf("TG_OP <> 'INSERT'", was...), onlyIf("TG_OP <> 'DELETE'", now...))...)...)
	}
	lines := slices.Concat(
		onlyIf("TG_OP = 'TRUNCATE'", f.t.clearAll(insertHead, "''"), "RETURN NULL;"),
		nested("BEGIN", append(f.typeGuards(), work...), catchErrors),
		[]string{"\t" + f.t.clearAll(insertHead, "convert_to('SQLSTATE ' || SQLSTATE, 'UTF8')"), "\tRETURN NULL;", "END;"},
		inserts, []string{"RETURN NULL;"})
	return "#variable_conflict use_column\nDECLARE\n\t" + strings.Join(variables, "\n\t") + "\n" + strings.Join(nested("BEGIN", lines, "END "), "\n")
}

// replanned has open connections plan an expression again after the table has been altered.
// They would otherwise go on expecting the former types of its columns.
func (f pgFunction) replanned(expr string) string {
	return "(CASE WHEN " + f.gap("table") + "::regclass IS NOT NULL THEN " + expr + " END)"
}

// itemsOf gives an array of each item if the watch has Each.
func (f pgFunction) itemsOf(w Watch, row string) []item {
	from := source{row: row, element: "each.element"}
	from.keyExpr = func(expr string) string {
		columns := mapped(distinct(exprColumns(expr)), func(name string) string { return f.s.columnOf(w, from, name) + " AS " + f.quoteColumn(name) })
		return "((" + f.gap("expr", w.Each, expr) + " FROM (SELECT " + strings.Join(columns, ", ") + `) watched_row) COLLATE "C")`
	}
	items := f.s.itemsOf(w, from)
	if w.Each != "" {
		for i := range items {
			items[i].sql = fmt.Sprintf("ARRAY(SELECT %s FROM unnest(%s.%s) each (element))", items[i].sql, row, f.quoteColumn(w.Each))
		}
	}
	return items
}

// typedColumns returns the columns whose types decide which functions are called.
func typedColumns(w Watch) []string {
	if w.Each != "" {
		return append(exprColumns(w.KeyExpr...), w.Each)
	}
	return exprColumns(w.KeyExpr...)
}

// typeGuard is a condition that holds unless a column has that type, which is a literal.
func (p postgres) typeGuard(column, typ string) string {
	return "pg_typeof(NEW." + p.quoteColumn(column) + ") <> " + typ + "::regtype"
}

// typeGuards keep the owner of a table from choosing a cast, by choosing a column's type.
func (f pgFunction) typeGuards() (lines []string) {
	for _, name := range f.t.collect(typedColumns) {
		lines = append(lines, onlyIf(f.replanned(f.typeGuard(name, f.gap("type", name))), "RAISE datatype_mismatch;")...)
	}
	return lines
}

// typeLiteral is an expression over pg_type that gives the same on any search path.
const typeLiteral = "pg_catalog.quote_literal(pg_catalog.format('%I.%I', (SELECT nspname FROM pg_namespace n WHERE n.oid = typnamespace), typname))"

// define returns statements that put the function's text in the variable definition, or that fail.
func (f pgFunction) define() []string {
	columns := f.t.collect(Watch.namedColumns)
	isOneOf := func(names ...string) string {
		return "attrelid = watched AND attname = ANY (ARRAY[" + strings.Join(mapped(names, f.textLiteral), ", ") + "]::name[])"
	}
	statements := slices.Concat(
		[]string{"EXECUTE " + f.textLiteral("SELECT "+strings.Join(mapped(columns, f.quoteColumn), ", ")+" FROM (SELECT (NULL::") + " || watched || ').*) r LIMIT 0';"},
		onlyIf("EXISTS (SELECT FROM pg_attribute WHERE "+isOneOf(columns...)+" AND attgenerated = 'v')", "RAISE 'a virtual column of % is NULL in a trigger', watched;"),
		[]string{
			"definition := " + dollarQuoted(f.body()) + ";",
			f.fill(f.gap("outbox"), "outbox"),
			f.fill(f.gap("table"), "quote_literal(watched::text)"),
		})
	for _, name := range f.t.collect(typedColumns) {
		ofColumn := " FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE " + isOneOf(name)
		statements = slices.Concat(statements,
			onlyIf("NOT (SELECT pg_has_role(typowner, current_user, 'MEMBER')"+ofColumn+")",
				"RAISE 'the type of column % belongs to a role that could then run code as %', "+f.textLiteral(name)+", current_user;"),
			[]string{f.fill(f.gap("type", name), "(SELECT "+typeLiteral+ofColumn+")")})
	}
	for _, w := range f.t.watches {
		for _, expr := range w.KeyExpr {
			statements = append(statements, f.bind(w, expr), f.fill(f.gap("expr", w.Each, expr), "bound"))
		}
	}
	return statements
}

// bind returns statements that put "SELECT expr" in the variable bound, in a form that means the
// same for good. They make a view of it, and read that back under the safe path, which spells out
// each schema and each cast. A name is looked up on the installer's path only if it is not built in.
func (f pgFunction) bind(w Watch, expr string) string {
	columns := mapped(distinct(exprColumns(expr)), func(name string) string {
		if name == w.Each {
			return f.quoteColumn(name) + "[1] AS " + f.quoteColumn(name)
		}
		return f.quoteColumn(name)
	})
	expr = expandExpr(expr, func(name string) string { return "watched_row." + f.quoteColumn(name) })
	query := " AS SELECT (" + expr + ")::pg_catalog.text AS bound_part FROM (SELECT " + strings.Join(columns, ", ") + " FROM "
	return fmt.Sprintf(`bound := 'CREATE VIEW ' || home || '.%[1]s' || %[2]s || watched || ') watched_row';
	BEGIN
		EXECUTE bound;
	EXCEPTION WHEN undefined_function OR undefined_object OR undefined_table THEN
		PERFORM set_config('search_path', former_path, true);
		EXECUTE bound;
		PERFORM pg_catalog.set_config('search_path', '%[3]s', true);
	END;
	FOR each IN SELECT pg_describe_object(refclassid, refobjid, 0) AS name FROM pg_rewrite r
		JOIN pg_depend d ON classid = 'pg_rewrite'::regclass AND objid = r.oid
		LEFT JOIN pg_proc p ON refclassid = 'pg_proc'::regclass AND p.oid = refobjid
		LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass AND o.oid = refobjid
		LEFT JOIN pg_type t ON refclassid = 'pg_type'::regclass AND t.oid = refobjid
		LEFT JOIN pg_class c ON refclassid = 'pg_class'::regclass AND c.oid = refobjid AND c.oid <> watched
		WHERE ev_class = (home || '.%[1]s')::regclass AND (NOT pg_has_role(coalesce(proowner, oprowner, typowner, relowner), current_user, 'MEMBER')
			OR provariadic <> 0 OR EXISTS (SELECT FROM pg_type a WHERE a.oid = ANY (proargtypes) AND a.typtype = 'p')) LOOP
		RAISE 'a KeyExpr uses %%, which another role could change or overload to run code as %%', each.name, current_user;
	END LOOP;
	bound := split_part(pg_get_viewdef((home || '.%[1]s')::regclass), ' AS bound_part', 1);
	EXECUTE 'DROP VIEW ' || home || '.%[1]s';`, f.t.name, f.textLiteral(query), safePath)
}
