package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/collation"
)

func (d sqlite) describe(ctx context.Context, c client, t triggerSet) (layout, error) {
	facts, err := queryAll(ctx, c, scanFact, fmt.Sprintf(`SELECT 'column', name, type, pk FROM pragma_table_xinfo(%[1]s)
UNION ALL SELECT 'rule', name, "notnull", dflt_value FROM pragma_table_xinfo(%[1]s)
UNION ALL SELECT 'table', name, rootpage, rowid FROM sqlite_master WHERE type IN ('table', 'view') AND name = %[1]s COLLATE NOCASE
UNION ALL SELECT 'trigger', name, tbl_name, sql FROM sqlite_master WHERE type = 'trigger' AND name GLOB '%[2]s_*'
UNION ALL SELECT 'index', name, origin, (SELECT sql FROM sqlite_master m WHERE m.name = i.name) FROM pragma_index_list(%[1]s) i WHERE i."unique"
UNION ALL SELECT 'part', i.name, p.name, p.coll FROM pragma_index_list(%[1]s) i, pragma_index_xinfo(i.name) p WHERE i."unique" AND p.key`,
		d.textLiteral(t.table), t.name))
	if err != nil {
		return layout{}, err
	}
	l := layout{described: true}
	for _, f := range facts {
		switch f.kind {
		case "column":
			l.columns = append(l.columns, column{name: f.name, typ: f.value})
			if strings.Contains(strings.ToLower(f.value), "int") { // It compares a UUID as a text.
				l.columns[len(l.columns)-1].keyType = integerKey
			}
			l.marks = append(l.marks, vitalMark("column "+f.name, fmt.Sprint(f.value, len(l.columns))))
		case "rule": // Only a rebuild changes it.
			l.marks = append(l.marks, mark{name: "rule " + f.name, value: f.value + f.detail})
		case "table":
			l.marks = append(l.marks, mark{name: "table", value: f.value + " " + f.detail}) // A table that is made again may get its former page.
			if f.value == "0" {
				l.refusals = append(l.refusals, fmt.Errorf("table %q is a view or a virtual table, whose rows change without a trigger", f.name))
			}
		case "trigger":
			l.triggers = append(l.triggers, foundTrigger{f.name, f.value, f.detail})
			l.marks = append(l.marks, mark{name: f.name, value: stampIn.FindString(f.detail), essential: true})
		}
	}
	for i, col := range l.columns {
		if containsFold(t.collect(Watch.itemColumns), col.name) { // No pragma gives a column's collation.
			query := fmt.Sprintf("SELECT c = 'A' OR c = 'a ' FROM (SELECT %s AS c FROM %s WHERE 0 UNION SELECT 'a')", d.quoteColumn(col.name), d.quoteTable(t.table))
			if loose, err := queryOne[bool](ctx, c, query); err != nil {
				return layout{}, err
			} else if loose {
				l.columns[i].collation = collation.Plain
			}
		}
	}
	if t.hasKeyExpr() {
		added, _ := queryAll(ctx, c, scanOne[string], "SELECT DISTINCT name FROM pragma_function_list EXCEPT SELECT name FROM pragma_function_list WHERE builtin") // A build may lack the list.
		for _, name := range slices.DeleteFunc(added, func(name string) bool { return !t.calls("", name) || strings.HasPrefix(name, "json") }) {
			l.refusals = append(l.refusals, fmt.Errorf("a KeyExpr calls %q, which is not built in, so a write would fail on each connection that lacks it; keep the key in a column", name))
		}
	}
	l.fitted = d.conflictTriggers(c.schema, t, d.uniqueIndexes(l.columns, facts))
	l.compareTriggers(t, append(d.triggers(c.schema, t), l.fitted...))
	return l, nil
}

var stampIn = regexp.MustCompile(`/\* v[0-9a-f]+ \*/`)

// uniqueIndexes includes an INTEGER PRIMARY KEY, which SQLite does not list as an index.
func (d sqlite) uniqueIndexes(columns []column, facts []fact) (indexes []uniqueIndex) {
	hasKeyIndex := slices.ContainsFunc(facts, func(f fact) bool { return f.kind == "index" && f.value == "pk" })
	for _, f := range facts {
		switch {
		case f.kind == "column" && f.detail != "0" && !hasKeyIndex:
			indexes = append(indexes, d.uniqueIndex(columns, []fact{{value: f.name, detail: "BINARY"}}, ""))
		case f.kind == "index":
			parts := slices.DeleteFunc(slices.Clone(facts), func(p fact) bool { return p.kind != "part" || p.name != f.name })
			indexes = append(indexes, d.uniqueIndex(columns, parts, f.detail))
		}
	}
	return indexes
}

// uniqueIndex takes each part's column, if it is one, and its collation. The rest is only in the definition.
func (d sqlite) uniqueIndex(columns []column, parts []fact, definition string) uniqueIndex {
	index := uniqueIndex{exact: true}
	exprs, where := parseIndex(definition)
	mentioned := func(text string) (names []string) {
		for _, c := range columns {
			if regexp.MustCompile(`(?i)(^|\W)` + regexp.QuoteMeta(c.name) + `($|\W)`).MatchString(text) {
				names = append(names, c.name)
			}
		}
		return names
	}
	var same []string
	for i, part := range parts {
		names, own, other := []string{part.value}, d.quoteColumn(part.value), "NEW."+d.quoteColumn(part.value)
		if part.value == "" && i < len(exprs) {
			names, own = mentioned(exprs[i]), "("+exprs[i]+")"
			row := mapped(names, func(name string) string { return "NEW." + d.quoteColumn(name) + " AS " + d.quoteColumn(name) })
			other = "(SELECT " + own + " FROM (SELECT " + strings.Join(append(row, "1"), ", ") + "))"
		}
		index.columns, index.exact = append(index.columns, names...), index.exact && part.value != "" && part.detail == "BINARY"
		same = append(same, own+" COLLATE "+d.quoteColumn(part.detail)+" = "+other)
	}
	if where != "" { // Without it, the lookup could not use the index.
		index.columns, index.exact, same = append(index.columns, mentioned(where)...), false, append(same, "("+where+")")
	}
	index.conflicts = allOf(same...)
	return index
}

var (
	sqliteToken = regexp.MustCompile(`(?s)'[^']*'|"[^"]*"|\x60[^\x60]*\x60|\[[^]]*]|--[^\n]*|/\*.*?\*/|.`)
	sortOrder   = regexp.MustCompile(`(?i)\s+(ASC|DESC)\s*$`)
)

// parseIndex returns the parts of a CREATE INDEX, and its condition if it has one.
func parseIndex(definition string) (parts []string, where string) {
	var text strings.Builder
	depth, closed := 0, false
	for _, token := range sqliteToken.FindAllString(definition, -1) {
		switch {
		case strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
			token = " "
		case closed:
		case token == "(" && depth == 0:
			depth, token = 1, ""
			text.Reset()
		case depth == 1 && (token == "," || token == ")"):
			parts, closed, token = append(parts, sortOrder.ReplaceAllString(text.String(), "")), token == ")", ""
			text.Reset()
		case token == "(":
			depth++
		case token == ")":
			depth--
		}
		text.WriteString(token)
	}
	if rest := strings.TrimSpace(text.String()); len(rest) > len("WHERE") {
		where = rest[len("WHERE"):]
	}
	return parts, where
}

func (d sqlite) quietQuery(table string) string { return unlockedQuery(d.quoteTable(table)) }

func (sqlite) listTriggers(schema) string {
	return "SELECT name, tbl_name FROM sqlite_master WHERE type = 'trigger' ORDER BY 1"
}

func (sqlite) canonicalTable(ctx context.Context, c client, table string) (string, error) {
	return queryOne[string](ctx, c, "SELECT name FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE", table)
}
