package outbox

import (
	"fmt"
	"strings"
)

// item is the SQL for the bytes of a row's key or tag. Only a tag can be NULL.
type item struct{ kind, sql string }

// source says where a statement finds the row whose items it writes.
type source struct {
	row     string // Such as NEW.
	element string // It stands for the column in Watch.Each.
	// keyExpr is nil unless the dialect has its own way to get the text of a KeyExpr.
	keyExpr func(expr string) string
}

func (s schema) columnOf(w Watch, from source, name string) string {
	if name == w.Each {
		return from.element
	}
	return from.row + "." + s.quoteColumn(name)
}

// itemsOf returns the key and the tags of a row.
func (s schema) itemsOf(w Watch, from source) (items []item) {
	column := func(name string) string { return s.columnOf(w, from, name) }
	if from.keyExpr == nil {
		from.keyExpr = func(expr string) string { return s.asText(expandExpr(expr, column)) }
	}
	columnText := func(name string) string { return s.asText(column(name)) }
	if parts := append(mapped(w.Key, columnText), mapped(w.KeyExpr, from.keyExpr)...); len(parts) > 0 {
		items = append(items, item{kindKey, s.asBytes(s.keyText(parts))})
	}
	for _, tag := range w.Tags {
		items = append(items, item{kindTag, s.asBytes(s.tagText(tag, columnText))})
	}
	return items
}

// keyText writes what package keys writes for a key whose parts have these texts.
func (s schema) keyText(parts []string) string {
	var pieces []string
	for i, text := range parts {
		if len(parts) > 1 {
			text = "replace(replace(" + text + ", '%', '%25'), ':', '%3A')"
		}
		if i > 0 {
			pieces = append(pieces, "':'")
		}
		pieces = append(pieces, "coalesce("+text+", '%null')")
	}
	return s.concat(pieces)
}

func (s schema) tagText(tag string, columnText func(name string) string) string {
	var pieces []string
	texts, columns := splitTag(tag)
	for i, text := range texts {
		if text != "" {
			pieces = append(pieces, s.textLiteral(text))
		}
		if i < len(columns) {
			pieces = append(pieces, columnText(columns[i]))
		}
	}
	return s.concat(pieces)
}

// anyChanged returns a condition that holds if an update has changed one of the columns.
// It is empty if there are none.
func (s schema) anyChanged(columns []string) string {
	if len(columns) == 0 {
		return ""
	}
	return "(" + strings.Join(mapped(columns, func(name string) string {
		return s.differ("OLD."+s.quoteColumn(name), "NEW."+s.quoteColumn(name))
	}), " OR ") + ")"
}

// matters returns the condition under which an update concerns a watch. It is empty if all do.
func (s schema) matters(w Watch) string {
	if len(w.Columns) == 0 {
		return ""
	}
	return s.anyChanged(w.namedColumns())
}

// insert is a row that a trigger adds to the outbox, if the condition in when is empty or true.
type insert struct {
	values, when string
	array        string // If it is set, there is a row for each of its elements.
}

func (it item) insert(cache string) insert {
	in := insert{values: rowValues(cache, it.kind, it.sql)}
	if it.kind == kindTag {
		in.when = it.sql + " IS NOT NULL"
	}
	return in
}

// insertsOf returns the inserts for a row. element gives the current element of an array.
func (s schema) insertsOf(w Watch, row string, element func(array string) string) []insert {
	from, array := source{row: row}, ""
	if w.Each != "" {
		array = row + "." + s.quoteColumn(w.Each)
		from.element = element(array)
	}
	return mapped(s.itemsOf(w, from), func(it item) insert {
		in := it.insert(w.Cache)
		in.array = array
		return in
	})
}

// insertsOn returns what an event adds to the outbox for a watch.
func (s schema) insertsOn(event string, w Watch, element func(array string) string) (inserts []insert) {
	before, after := s.insertsOf(w, "OLD", element), s.insertsOf(w, "NEW", element)
	switch event {
	case onDelete:
		return before
	case onInsert:
		return after
	}
	if w.Each == "" { // An item that stays the same needs one row.
		old, current := s.itemsOf(w, source{row: "OLD"}), s.itemsOf(w, source{row: "NEW"})
		for i := range before {
			before[i].when = allOf(before[i].when, "("+s.differ(old[i].sql, current[i].sql)+")")
		}
	}
	for i := range before {
		inserts = append(inserts, before[i], after[i])
	}
	return inserts
}

// trialQuery returns a query that reads no row, and fails if the triggers would. A database
// looks inside a trigger only when that fires. The columns get other names, so that one
// without its braces fails here too.
func (t triggerSet) trialQuery(s schema) string {
	columns, aliases := []string{"1 AS c0"}, map[string]string{}
	for i, name := range t.collect(Watch.namedColumns) {
		aliases[name] = fmt.Sprintf("c%d", i+1)
		columns = append(columns, s.quoteColumn(name)+" AS "+aliases[name])
	}
	results := []string{"c0"}
	for _, expr := range t.collect(func(w Watch) []string { return w.KeyExpr }) {
		results = append(results, s.asText(expandExpr(expr, func(name string) string { return "r." + aliases[name] })))
	}
	return fmt.Sprintf("SELECT %s\nFROM (SELECT %s FROM %s) AS r WHERE 1 = 0", strings.Join(results, ",\n\t"), strings.Join(columns, ", "), s.quoteTable(t.table))
}
