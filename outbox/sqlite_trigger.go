package outbox

import (
	"fmt"
	"slices"
	"strings"
)

// These name the triggers that see the rows which REPLACE deletes, for which SQLite fires none.
const (
	replaceSuffix  = "replace"
	displaceSuffix = "displace"
)

func sqliteElement(string) string { return "element.value" }

// statement selects from a table, unless that is empty, and where a further condition holds.
func (sqlite) statement(s schema, in insert, table, condition string) string {
	var from []string
	if table != "" {
		from = append(from, table)
	}
	if in.array != "" {
		from = append(from, fmt.Sprintf("json_each(CASE WHEN json_valid(%s) THEN %[1]s END) AS element", in.array))
	}
	statement := s.insertHead() + " SELECT " + in.values
	if len(from) > 0 {
		statement += " FROM " + strings.Join(from, ", ")
	}
	if where := allOf(condition, in.when); where != "" {
		statement += " WHERE " + where
	}
	return statement + ";"
}

// triggers returns those that every table gets. SQLite itself keeps them in step with a renamed
// column, and refuses to drop one that they name.
func (d sqlite) triggers(s schema, t triggerSet) (triggers []plainTrigger) {
	for _, event := range []string{onInsert, onUpdate, onDelete} {
		p := plainTrigger{suffix: event, table: t.table, when: "AFTER " + strings.ToUpper(event)}
		for _, w := range t.watches {
			condition := ""
			if event == onUpdate {
				condition = s.matters(w)
			}
			safe, columns := withoutErrors(w)
			for _, in := range append(s.insertsOn(event, safe, sqliteElement), d.clearUnlessJSON(event, w, columns)...) {
				p.body = append(p.body, d.statement(s, in, "", condition))
			}
		}
		triggers = append(triggers, p)
	}
	return triggers
}

// uniqueIndex is a way in which a row can conflict with another.
type uniqueIndex struct {
	columns []string // Those that it depends on.
	// conflicts is a condition that holds for the rows which conflict with NEW.
	conflicts string
	exact     bool // Rows that conflict have the same bytes in those columns.
}

// conflictTriggers returns triggers that invalidate each row with which a write is about to conflict.
func (d sqlite) conflictTriggers(s schema, t triggerSet, indexes []uniqueIndex) []plainTrigger {
	var inserting, updating []string
	for _, index := range indexes {
		for _, w := range t.watches {
			if index.exact && !slices.ContainsFunc(w.itemColumns(), func(name string) bool { return !containsFold(index.columns, name) }) {
				continue // The new row has the same key and tags.
			}
			// The aliases keep their names when SQLite renames a column.
			columns := mapped(w.itemColumns(), func(name string) string { return d.quoteColumn(name) + " AS " + d.quoteColumn(name) })
			rows := "(SELECT " + strings.Join(append(columns, "1"), ", ") + " FROM " + d.quoteTable(t.table) + " WHERE " + index.conflicts + ") AS other"
			safe, _ := withoutErrors(w)
			for _, in := range s.insertsOf(safe, "other", sqliteElement) {
				inserting, updating = append(inserting, d.statement(s, in, rows, "")), append(updating, d.statement(s, in, rows, s.anyChanged(index.columns)))
			}
		}
	}
	if len(inserting) == 0 {
		return nil
	}
	return []plainTrigger{
		{suffix: replaceSuffix, table: t.table, when: "BEFORE INSERT", body: inserting, fitted: true},
		{suffix: displaceSuffix, table: t.table, when: "BEFORE UPDATE", body: updating, fitted: true},
	}
}

func (sqlite) tryWatches(s schema, t triggerSet) string { return t.trialQuery(s) }

// createTriggers first notes in the registry if writes may have gone unseen. Nothing in the
// catalog would show afterwards that a trigger had been missing.
func (d sqlite) createTriggers(s schema, t triggerSet, l layout) []string {
	create := func(name string, p plainTrigger) string {
		opening := "BEGIN"
		if p.fitted {
			opening += " /* " + p.stamp() + " */"
		}
		return fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s %s ON %s %s", name, p.when, d.quoteTable(p.table), strings.Join(nested(opening, p.body, "END"), "\n"))
	}
	noteGap := fmt.Sprintf("UPDATE %s SET shape = '%s' WHERE name = '%s' AND (SELECT count(*) FROM sqlite_master "+
		"WHERE name IN ('%[3]s_insert', '%[3]s_update', '%[3]s_delete') AND tbl_name = %s COLLATE NOCASE) < 3", s.registry, shapeUnseen, t.name, d.textLiteral(t.table))
	return slices.Concat([]string{noteGap}, replaceTriggers(t, append(d.triggers(s, t), l.fitted...), l, create), []string{d.register(s, t)})
}

func (sqlite) register(s schema, t triggerSet) string {
	return "INSERT OR IGNORE INTO " + s.registry + " " + s.registryRow(t)
}

func (sqlite) dropTriggers(s schema, set string, found []string) []string {
	return append([]string{s.unregister(set)}, dropPlainTriggers(set, found, onInsert, onUpdate, onDelete, replaceSuffix, displaceSuffix)...)
}
