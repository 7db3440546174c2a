package outbox

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// The events that fire a trigger.
const (
	onInsert   = "insert"
	onUpdate   = "update"
	onDelete   = "delete"
	onTruncate = "truncate"
)

// triggerSet is the triggers for the watches that one call has on one table. They share
// triggers because databases differ in the order in which they fire several.
type triggerSet struct {
	table   string
	watches []Watch
	// name starts the name of each trigger. It comes from the watches, so another
	// service's triggers, or those of another version in a deploy, are never replaced.
	// It is stored data: a later release must find the triggers by it.
	name string
}

func (s schema) triggerSets(watches []Watch) (sets []triggerSet) {
	for _, w := range watches {
		at := slices.IndexFunc(sets, func(t triggerSet) bool { return t.table == w.Table })
		if at < 0 {
			at, sets = len(sets), append(sets, triggerSet{table: w.Table})
		}
		sets[at].watches = append(sets[at].watches, w)
	}
	for i := range sets {
		var fields []string
		if strings.Contains(s.name, ".") { // Outboxes of one name in two schemas may watch the same table.
			fields = []string{s.name}
		}
		for _, w := range sets[i].watches { // No text has a NUL or is empty, so these can be told apart.
			fields = slices.Concat(fields, []string{w.Table, w.Cache}, w.Key, []string{""}, w.KeyExpr, []string{""}, w.Tags, []string{""})
		}
		sets[i].name = fmt.Sprintf("%s_%016x", s.unqualifiedName(), format.Hash(strings.Join(fields, "\x00")))
	}
	return sets
}

func (s schema) unqualifiedName() string { return s.name[strings.Index(s.name, ".")+1:] }

// anySet returns a pattern that matches the name of each set of this outbox.
func (s schema) anySet() string { return s.unqualifiedName() + "_[0-9a-f]{16}" }

// triggerSetNames returns the sets of this outbox to which any of the named triggers belong.
func (s schema) triggerSetNames(triggers []string) (sets []string) {
	pattern := regexp.MustCompile(`^(` + s.anySet() + `)(_[a-z]+)?$`)
	for _, trigger := range triggers {
		if match := pattern.FindStringSubmatch(trigger); match != nil && !slices.Contains(sets, match[1]) {
			sets = append(sets, match[1])
		}
	}
	return sets
}

// insert is a row that a trigger adds to the outbox, if the condition in when is empty or true.
type insert struct{ values, when string }

// inserts returns what the set adds to the outbox for an event, in order.
func (t triggerSet) inserts(s schema, event string) (inserts []insert) {
	for _, w := range t.watches {
		if event == onTruncate {
			inserts = append(inserts, insert{values: rowValues(w.Cache, kindClear, s.bytesLiteral(""))})
			continue
		}
		before := s.itemsOf(w, func(name string) string { return "OLD." + s.quoteColumn(name) })
		after := s.itemsOf(w, func(name string) string { return "NEW." + s.quoteColumn(name) })
		for i, old := range before {
			switch event {
			case onDelete:
				inserts = append(inserts, old.insert(w.Cache))
			case onInsert:
				inserts = append(inserts, after[i].insert(w.Cache))
			default:
				inserts = append(inserts, old.insertIfOtherThan(after[i], w.Cache), after[i].insert(w.Cache))
			}
		}
	}
	return inserts
}

// item is the SQL for the bytes of a row's key or tag. Only a tag can be NULL.
type item struct{ kind, sql string }

func (it item) insert(cache string) insert {
	in := insert{values: rowValues(cache, it.kind, it.sql)}
	if it.kind == kindTag {
		in.when = it.sql + " IS NOT NULL"
	}
	return in
}

func (it item) insertIfOtherThan(other item, cache string) insert {
	in := it.insert(cache)
	differs := it.sql + " <> " + other.sql
	if it.kind == kindTag {
		differs = in.when + " AND (" + other.sql + " IS NULL OR " + differs + ")"
	}
	in.when = differs
	return in
}

// itemsOf returns the key and the tags of a row whose columns are named by column.
func (s schema) itemsOf(w Watch, column func(name string) string) (items []item) {
	var parts []string
	for _, name := range w.Key {
		parts = append(parts, column(name))
	}
	for _, expr := range w.KeyExpr {
		parts = append(parts, expandExpr(expr, column))
	}
	if len(parts) > 0 {
		items = append(items, item{kindKey, s.asBytes(s.keyText(parts))})
	}
	for _, tag := range w.Tags {
		items = append(items, item{kindTag, s.asBytes(s.tagText(tag, column))})
	}
	return items
}

// keyText writes what package keys writes for a key with these parts.
func (s schema) keyText(parts []string) string {
	var pieces []string
	for i, part := range parts {
		text := s.asText(part)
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

func (s schema) tagText(tag string, column func(name string) string) string {
	var pieces []string
	texts, columns := splitTag(tag)
	for i, text := range texts {
		if text != "" {
			pieces = append(pieces, s.textLiteral(text))
		}
		if i < len(columns) {
			pieces = append(pieces, s.asText(column(columns[i])))
		}
	}
	return s.concat(pieces)
}

// trialQuery returns a query that reads no row, and fails if the triggers would. A database
// looks inside a trigger only when that fires, and the error would then be a writer's.
// The columns get other names, so that one without its braces fails here too.
func (t triggerSet) trialQuery(s schema) string {
	columns := []string{"1 AS c0"}
	rename := func(name string) string {
		alias := fmt.Sprintf("c%d", len(columns))
		columns = append(columns, s.quoteColumn(name)+" AS "+alias)
		return "r." + alias
	}
	var results []string
	for _, w := range t.watches {
		for _, it := range s.itemsOf(w, rename) {
			results = append(results, it.sql)
		}
	}
	return fmt.Sprintf("SELECT %s\nFROM (SELECT %s FROM %s) AS r WHERE 1 = 0", strings.Join(results, ",\n\t"), strings.Join(columns, ", "), s.quoteTable(t.table))
}
