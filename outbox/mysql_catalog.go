package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/collation"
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

// triggerDetail changes when a trigger is made again. It has the stamp of a fitted one.
const triggerDetail = "CONCAT_WS(' ', UNIX_TIMESTAMP(created), definer, LEFT(action_statement, 20))"

func triggersOf(t triggerSet) string {
	return "triggers WHERE event_object_schema = DATABASE() AND trigger_name LIKE '" + t.name + "%'"
}

func (m mysql) readFacts(ctx context.Context, c client, t triggerSet) ([]fact, error) {
	const isOwn = `privilege_type IN ('TRIGGER', 'SELECT') AND CAST(REPLACE(grantee, '''', '') AS BINARY) = CAST(CURRENT_USER() AS BINARY)`
	queries := []string{
		m.factsOf("column", "column_name", "column_type", "IF(data_type = 'uuid', NULL, collation_name)", "columns WHERE "+m.isTable(t.table)),
		m.factsOf("position", "column_name", "LPAD(ordinal_position, 4, '0')", "NULL", "columns WHERE "+m.isTable(t.table)),
		m.factsOf("engine", "table_name", "engine", "NULL", "tables WHERE "+m.isTable(t.table)),
		m.factsOf("engine", "table_name", "engine", "NULL", "tables WHERE "+m.isTable(c.name)),
		m.factsOf("partition", "partition_name", "NULL", "NULL", "partitions WHERE partition_name IS NOT NULL AND "+m.isTable(t.table)),
		m.factsOf("trigger", "trigger_name", "event_object_table", triggerDetail, triggersOf(t)),
		m.factsOf("privilege", "privilege_type", "NULL", "NULL", "user_privileges WHERE "+isOwn),
		m.factsOf("privilege", "privilege_type", "NULL", "NULL", "schema_privileges WHERE CAST(DATABASE() AS BINARY) LIKE CAST(table_schema AS BINARY) AND "+isOwn),
	}
	if t.hasKeyExpr() {
		queries = append(queries, m.factsOf("invoker", "routine_name", "NULLIF(routine_schema, DATABASE())", "NULL", "routines WHERE routine_type = 'FUNCTION' AND security_type = 'INVOKER'"))
	}
	return queryAll(ctx, c, scanFact, strings.Join(queries, "\nUNION ALL "))
}

// askProbe returns the set's triggers as their definer sees them, or nothing if there is no probe that works.
func (mysql) askProbe(ctx context.Context, c client, t triggerSet) (triggers []foundTrigger, err error) {
	ofSet := " WHERE name = '" + t.name + "'"
	var found []byte
	if _, err = c.exec(ctx, "UPDATE "+c.registry+" SET found = NULL"+ofSet); err == nil {
		found, err = queryOne[[]byte](ctx, c, "SELECT found FROM "+c.registry+ofSet)
	}
	if unlessDenied(err) != nil && !missingTable.MatchString(err.Error()) { // Such as a backup's lock, which says nothing of the triggers.
		return nil, err
	}
	var lines []string
	_ = json.Unmarshal(found, &lines)
	for _, line := range lines {
		var f foundTrigger
		if _, err := fmt.Sscanf(line, "%x %x %x", &f.name, &f.table, &f.text); err == nil && c.setOf(f.name) == t.name {
			triggers = append(triggers, f)
		}
	}
	return triggers, nil
}

func (m mysql) describe(ctx context.Context, c client, t triggerSet) (layout, error) {
	facts, err := m.readFacts(ctx, c, t)
	if err != nil {
		return layout{}, err
	}

	l := layout{described: true, hidden: true}
	var order []string
	seesAllTables := false
	for _, f := range facts {
		switch f.kind {
		case "column":
			l.columns = append(l.columns, column{name: f.name, typ: f.value, collation: m.collationOf(f.detail), keyType: keyTypeOf(f.value)})
			l.marks = append(l.marks, vitalMark("column "+f.name, growingPart.ReplaceAllString(f.value, "$1")+f.detail))
			for _, label := range enumLabel.FindAllString(f.value, -1) {
				l.marks = append(l.marks, vitalMark("label "+f.name+label, ""))
			}
		case "position":
			order = append(order, f.value+f.name)
		case "engine":
			if !strings.EqualFold(f.value, "InnoDB") {
				l.refusals = append(l.refusals, fmt.Errorf("table %q is %s, and only in InnoDB do a write and its row in the outbox commit together", f.name, cmp.Or(f.value, "a view")))
			}
		case "partition":
			l.marks, l.partitions = append(l.marks, vitalMark("partition "+f.name, "")), append(l.partitions, f.name)
		case "trigger":
			l.triggers, l.hidden = append(l.triggers, foundTrigger{f.name, f.value, f.detail}), l.hidden && !strings.Contains(f.detail, "BEGIN")
		case "privilege":
			l.hidden, seesAllTables = l.hidden && f.name != "TRIGGER", true
		case "invoker":
			if t.calls(f.value, f.name) {
				l.refusals = append(l.refusals, fmt.Errorf("a KeyExpr calls %q, whose author could then run code as the installer; make it SQL SECURITY DEFINER", f.name))
			}
		}
	}
	l.partitions = distinct(l.partitions) // Each is listed once for each of its subpartitions.
	// Columns that swap their names change this mark's value. A new one, wherever it is put, makes it another mark.
	names := distinct(mapped(l.columns, func(c column) string { return c.name }))
	l.marks = append(l.marks, mark{name: fmt.Sprint("order of ", names), value: fmt.Sprint(distinct(order))})
	seesForeignKeys := true
	if l.hidden {
		found, err := m.askProbe(ctx, c, t)
		if err != nil {
			return layout{}, err
		}
		if len(found) > 0 {
			l.triggers, l.hidden, seesForeignKeys = found, false, seesAllTables
		}
	}
	for _, f := range l.triggers {
		l.marks = append(l.marks, mark{name: f.name, value: f.text, essential: true})
	}
	if len(l.columns) == 0 && slices.ContainsFunc(l.triggers, func(f foundTrigger) bool { return f.table == t.table }) {
		l.hidden = true // The table is there, and this account may not see its columns.
	}
	if !seesForeignKeys { // The triggers that see cascades are then taken as they are.
		l.triggers = slices.DeleteFunc(l.triggers, func(f foundTrigger) bool { return strings.HasPrefix(f.name, t.name+"_"+cascadeSuffix) })
	} else if err := m.fitCascades(ctx, c, t, &l); err != nil {
		return layout{}, err
	}
	l.compareTriggers(t, append(m.triggers(c.schema, t), l.fitted...))
	if failure := m.probe(ctx, c, t, l.triggers); failure != "" {
		l.health.broken, l.health.failing = failure, true
	}
	return l, nil
}

var (
	// exactCollations leave out the other binary ones, which ignore trailing spaces.
	exactCollations = regexp.MustCompile(`^(|binary|\w+_(0900|nopad)_bin)$`)
	usualCollations = regexp.MustCompile(`^utf8(mb[34])?_(general|unicode|unicode_520|0900_a[is]|uca1400(_nopad)?_a[is])(_nopad)?_c[is]$`)
)

func (mysql) collationOf(name string) collation.Kind {
	switch {
	case exactCollations.MatchString(name):
		return collation.Exact
	case strings.HasSuffix(name, "_bin"):
		return collation.Plain
	case usualCollations.MatchString(name):
		return collation.Usual
	}
	return collation.Any
}

// growingPart matches the types that often grow, which changes no value.
var growingPart = regexp.MustCompile(`(?s)^(enum|varchar)\(.*`)

var enumLabel = regexp.MustCompile(`'(?:[^']|'')*'`)

// blamedAccount finds the user in an error about a definer that is gone, or that lacks a privilege.
var blamedAccount = regexp.MustCompile(`(?:definer \(|(?:INSERT|TRIGGER|SELECT) command denied to user |Access denied for user )'([^']*)'@`)

func (mysql) fireProbe(ctx context.Context, c client, t triggerSet) error {
	_, err := c.exec(ctx, "UPDATE "+c.registry+" SET shape = shape WHERE name = '"+t.name+"'")
	return err
}

func (m mysql) isBlocked(ctx context.Context, c client, t triggerSet) bool {
	return blamedAccount.MatchString(fmt.Sprint(m.fireProbe(ctx, c, t)))
}

// probe says why the set's triggers fail every write, if the fault is in an account behind them.
func (m mysql) probe(ctx context.Context, c client, t triggerSet, triggers []foundTrigger) string {
	err := m.fireProbe(ctx, c, t)
	blamed := blamedAccount.FindStringSubmatch(fmt.Sprint(err))
	if blamed != nil && slices.ContainsFunc(triggers, func(f foundTrigger) bool { return strings.Contains(f.text, " "+blamed[1]+"@") }) {
		return "its triggers fail: " + err.Error()
	}
	return ""
}

func (m mysql) quietQuery(table string) string { return unlockedQuery(m.quoteTable(table)) }

// listTriggers lists a set's own table first.
func (mysql) listTriggers(schema) string {
	return "SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE event_object_schema = DATABASE() ORDER BY action_timing = 'BEFORE', 1"
}

func (m mysql) canonicalTable(ctx context.Context, c client, table string) (string, error) {
	return queryOne[string](ctx, c, "SELECT table_name FROM information_schema.tables WHERE "+m.isTable(table))
}
