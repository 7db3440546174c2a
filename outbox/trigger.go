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
	onInsert = "insert"
	onUpdate = "update"
	onDelete = "delete"
)

// triggerSet is the triggers for the watches that one call has on one table. They share
// triggers because each one that fires costs the writer time.
type triggerSet struct {
	table   string
	watches []Watch
	// name starts the name of each trigger. It comes from the watches, so another
	// service's triggers, or those of another version in a deploy, are never replaced.
	// It is stored data: a later release must find the triggers by it.
	name string
	// namespace is the table's schema on PostgreSQL, if the registry has it. Run may have another
	// search path than the installer.
	namespace string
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
			if len(w.Columns) > 0 || w.Each != "" {
				fields = slices.Concat(fields, []string{"", w.Each}, w.Columns, []string{""})
			}
		}
		sets[i].name = fmt.Sprintf("%s_%016x", s.unqualifiedName(), format.Hash(strings.Join(fields, "\x00")))
	}
	return sets
}

func (s schema) unqualifiedName() string { return s.name[strings.Index(s.name, ".")+1:] }

// anySet returns a pattern that matches the name of each set of this outbox.
func (s schema) anySet() string { return s.unqualifiedName() + "_[0-9a-f]{16}" }

var triggerName = regexp.MustCompile(`^((\w+)_[0-9a-f]{16})(_[a-z]+)?$`)

// setOf returns the set of this outbox to which a trigger belongs, or nothing.
func (s schema) setOf(trigger string) string {
	if match := triggerName.FindStringSubmatch(trigger); match != nil && match[2] == s.unqualifiedName() {
		return match[1]
	}
	return ""
}

// collect returns what of gives for any of the set's watches.
func (t triggerSet) collect(of func(Watch) []string) []string {
	return distinct(slices.Concat(mapped(t.watches, of)...))
}

func (t triggerSet) caches() []string {
	return t.collect(func(w Watch) []string { return []string{w.Cache} })
}

// calls reports whether one of the set's expressions calls a function. The schema may be empty.
func (t triggerSet) calls(schema, function string) bool {
	exprs := strings.Join(t.collect(func(w Watch) []string { return w.KeyExpr }), " ")
	return regexp.MustCompile(`(?i)\b` + regexp.QuoteMeta(schema) + `\W*\b` + regexp.QuoteMeta(function) + `\W*\(`).MatchString(exprs)
}

func (t triggerSet) hasKeyExpr() bool {
	return slices.ContainsFunc(t.watches, func(w Watch) bool { return len(w.KeyExpr) > 0 })
}

// covers reports whether t's triggers write every row that other's would.
func (t triggerSet) covers(other triggerSet) bool {
	return t.table == other.table && t.namespace == other.namespace && !slices.ContainsFunc(other.watches, func(o Watch) bool {
		return !slices.ContainsFunc(t.watches, func(w Watch) bool { return w.covers(o) })
	})
}

// clearAll returns a statement that clears the set's caches. The reason, which is SQL
// for bytes, is empty unless the trigger has failed.
func (t triggerSet) clearAll(insertHead, reason string) string {
	rows := mapped(t.caches(), func(cache string) string { return "(" + rowValues(cache, kindClear, reason) + ")" })
	return insertHead + " VALUES " + strings.Join(rows, ", ") + ";"
}

func mapped[T, U any](list []T, f func(T) U) []U {
	results := make([]U, len(list))
	for i, element := range list {
		results[i] = f(element)
	}
	return results
}
