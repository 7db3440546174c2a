package outbox

import (
	"slices"
	"strings"
)

// quoted puts text between marks, and doubles those that it contains.
func quoted(mark, text string) string {
	return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
}

// nested returns lines between an opening and a closing one, and indents them.
func nested(opening string, lines []string, closing string) []string {
	return slices.Concat([]string{opening}, mapped(lines, func(line string) string { return "\t" + line }), []string{closing})
}

// onlyIf puts statements of a procedural language under a condition, unless that is empty.
func onlyIf(condition string, statements ...string) []string {
	if condition == "" {
		return statements
	}
	return nested("IF "+condition+" THEN", statements, "END IF;")
}

// allOf joins the conditions that are not empty.
func allOf(conditions ...string) string {
	return strings.Join(slices.DeleteFunc(conditions, func(c string) bool { return c == "" }), " AND ")
}
