package outbox

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// factsOf returns a query for facts. It casts them, since the catalog mixes collations.
func (mysql) factsOf(kind, name, value, detail, from string) string {
	return fmt.Sprintf("SELECT '%s', CAST(%s AS BINARY), CAST(%s AS BINARY), CAST(%s AS BINARY) FROM information_schema.%s", kind, name, value, detail, from)
}

// nameLiteral is a constant, so that the server looks at that one table.
func (mysql) nameLiteral(name string) string { return fmt.Sprintf("_utf8mb4 X'%x'", name) }

func (m mysql) isTable(table string) string {
	return "table_schema = DATABASE() AND table_name = " + m.nameLiteral(table)
}

func (m mysql) describe(ctx context.Context, c client, t triggerSet) (layout, error) {
	const mayList = `privilege_type = 'TRIGGER' AND CAST(REPLACE(grantee, '''', '') AS BINARY) = CAST(CURRENT_USER() AS BINARY)`
	ofSet := "triggers WHERE event_object_schema = DATABASE() AND trigger_name LIKE '" + t.name + "%'"
	queries := []string{
		m.factsOf("column", "column_name", "column_type", "IF(data_type IN ('enum', 'uuid'), NULL, collation_name)", "columns WHERE "+m.isTable(t.table)),
		m.factsOf("position", "column_name", "LPAD(ordinal_position, 4, '0')", "NULL", "columns WHERE "+m.isTable(t.table)),
		m.factsOf("engine", "table_name", "engine", "NULL", "tables WHERE "+m.isTable(t.table)),
		m.factsOf("engine", "table_name", "engine", "NULL", "tables WHERE "+m.isTable(c.name)),
		m.factsOf("partition", "partition_name", "NULL", "NULL", "partitions WHERE partition_name IS NOT NULL AND "+m.isTable(t.table)),
		m.factsOf("trigger", "trigger_name", "event_object_table", "CONCAT_WS(' ', UNIX_TIMESTAMP(created), definer, LEFT(action_statement, 20))", ofSet),
		m.factsOf("visible", "NULL", "NULL", "NULL", "user_privileges WHERE "+mayList),
		m.factsOf("visible", "NULL", "NULL", "NULL", "schema_privileges WHERE CAST(DATABASE() AS BINARY) LIKE CAST(table_schema AS BINARY) AND "+mayList),
	}
	exprs := strings.Join(t.collect(func(w Watch) []string { return w.KeyExpr }), " ")
	if exprs != "" {
		queries = append(queries, m.factsOf("invoker", "routine_name", "NULL", "NULL", "routines WHERE routine_schema = DATABASE() AND security_type = 'INVOKER'"))
	}
	facts, err := queryAll(ctx, c, scanFact, strings.Join(queries, "\nUNION ALL "))
	if err != nil {
		return layout{}, err
	}

	l := layout{described: true, hidden: true}
	var order []string
	for _, f := range facts {
		switch f.kind {
		case "column":
			l.columns = append(l.columns, column{name: f.name, typ: f.value, loose: strings.HasSuffix(f.detail, "_ci")})
			l.marks = append(l.marks, vitalMark("column "+f.name, growingPart.ReplaceAllString(f.value, "$1")))
		case "position":
			order = append(order, f.value+f.name)
		case "engine":
			if !strings.EqualFold(f.value, "InnoDB") {
				l.refusals = append(l.refusals, fmt.Errorf("table %q is %s, and only in InnoDB do a write and its row in the outbox commit together", f.name, cmp.Or(f.value, "a view")))
			}
		case "partition":
			l.marks = append(l.marks, vitalMark("partition "+f.name, ""))
		case "trigger":
			l.triggers, l.hidden = append(l.triggers, foundTrigger{f.name, f.value, f.detail}), l.hidden && !strings.Contains(f.detail, "BEGIN")
			l.marks = append(l.marks, mark{name: f.name, value: f.detail, essential: true})
		case "visible":
			l.hidden = false
		case "invoker":
			if regexp.MustCompile(`(?i)\b` + regexp.QuoteMeta(f.name) + `\W*\(`).MatchString(exprs) {
				l.refusals = append(l.refusals, fmt.Errorf("a KeyExpr calls %q, whose author could then run code as the installer; make it SQL SECURITY DEFINER", f.name))
			}
		}
	}
	// Columns that swap their names change this mark's value. A new one, wherever it is put, makes it another mark.
	names := distinct(mapped(l.columns, func(c column) string { return c.name }))
	l.marks = append(l.marks, mark{name: fmt.Sprint("order of ", names), value: fmt.Sprint(distinct(order))})
	if len(l.columns) == 0 && slices.ContainsFunc(l.triggers, func(f foundTrigger) bool { return f.table == t.table }) {
		l.hidden = true // The table is there, and this account may not see its columns.
	}
	if err := m.fitCascades(ctx, c, t, &l); err != nil {
		return layout{}, err
	}
	l.compareTriggers(t, append(m.triggers(c.schema, t), l.fitted...))
	if l.deaf == "" {
		l.deaf = m.probe(ctx, c, t, l.triggers)
	}
	return l, nil
}

// growingPart matches the types that often grow, which changes no value.
var growingPart = regexp.MustCompile(`(?s)^(enum|varchar)\(.*`)

// blamedAccount finds the user in an error about a definer that is gone, or that lacks a privilege.
var blamedAccount = regexp.MustCompile(`(?:definer \(|(?:INSERT|TRIGGER|SELECT) command denied to user |Access denied for user )'([^']*)'@`)

// probe says why the set's triggers fail every write, if the fault is in an account behind them.
func (mysql) probe(ctx context.Context, c client, t triggerSet, triggers []foundTrigger) string {
	_, err := c.exec(ctx, "UPDATE "+c.registry+" SET shape = shape WHERE name = '"+t.name+"'")
	blamed := blamedAccount.FindStringSubmatch(fmt.Sprint(err))
	if blamed != nil && slices.ContainsFunc(triggers, func(f foundTrigger) bool { return strings.Contains(f.text, " "+blamed[1]+"@") }) {
		return "its triggers fail: " + err.Error()
	}
	return ""
}

// listTriggers lists a set's own table first.
func (mysql) listTriggers(schema) string {
	return "SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE event_object_schema = DATABASE() ORDER BY action_timing = 'BEFORE', 1"
}

func (m mysql) canonicalTable(ctx context.Context, c client, table string) (string, error) {
	return queryOne[string](ctx, c, "SELECT table_name FROM information_schema.tables WHERE "+m.isTable(table))
}
