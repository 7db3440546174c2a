package outbox

import (
	"fmt"
	"regexp"
	"slices"
)

// A trigger in SQLite cannot catch an error, so a KeyExpr must not meet one. Its own functions take
// any value, except those that read JSON. Any other function is missing on other programs' connections.

// readsJSON matches a column that is given to such a function or operator. It is the second or the fifth group.
var readsJSON = regexp.MustCompile(`(?i)(\bjsonb?(?:_extract|_type|_array_length|_remove|_set|_insert|_replace|_patch)?\s*\(\s*)(\{[^{}]+\})(\s*[,)])|()(\{[^{}]+\})(\s*->)`)

// isJSON takes a blob for JSONB, which json_valid would not.
func isJSON(value string) string {
	return fmt.Sprintf("(typeof(%s) IN ('null', 'blob') OR json_valid(%[1]s))", value)
}

// withoutErrors returns w with NULL in place of each text that is read as JSON and is none. It
// also returns the columns that are read so.
func withoutErrors(w Watch) (safe Watch, columns []string) {
	w.KeyExpr = mapped(w.KeyExpr, func(expr string) string {
		return readsJSON.ReplaceAllStringFunc(expr, func(match string) string {
			group := readsJSON.FindStringSubmatch(match)
			column := group[2] + group[5]
			columns = append(columns, exprColumns(column)...)
			return group[1] + "(CASE WHEN " + isJSON(column) + " THEN " + column + " END)" + group[3] + group[6]
		})
	})
	return w, slices.DeleteFunc(distinct(columns), func(name string) bool { return name == w.Each })
}

// clearUnlessJSON returns the inserts that clear w's cache if an event's row has a key that cannot be worked out.
func (d sqlite) clearUnlessJSON(event string, w Watch, columns []string) (inserts []insert) {
	for _, row := range map[string][]string{onInsert: {"NEW"}, onUpdate: {"OLD", "NEW"}, onDelete: {"OLD"}}[event] {
		for _, name := range columns {
			inserts = append(inserts, insert{values: rowValues(w.Cache, kindClear, "'malformed JSON'"), when: "NOT " + isJSON(row+"."+d.quoteColumn(name))})
		}
	}
	return inserts
}
