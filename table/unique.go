package table

import (
	"regexp"
	"slices"
	"strings"
)

// checkUnique looks for an index which proves that a key has one row at most. A load checks that again.
func (p *planner) checkUnique() {
	if slices.ContainsFunc(p.matches, (*match).isEach) {
		p.found.add("several rows may have an element of an array; declare a List")
		return
	}
	// known has the gists of what holds for every row of one key, and fixed of what is the same in them.
	known, fixed := conjuncts(tokenize(strings.Join(p.conditions, " AND "))), []string{}
	for _, condition := range known {
		if sides := equalsLiteral.FindStringSubmatch(condition); sides != nil {
			fixed = append(fixed, sides[1])
		}
	}
	subjects := mapped(p.matches, (*match).subject)
	advice := "; it would be on " + strings.Join(subjects, ", ")
	for _, m := range p.matches {
		name := strings.ToLower(m.column.name)
		known, fixed = append(known, name+" is not null"), append(fixed, "lower "+name)
		if m.subject() == m.quoted {
			fixed = append(fixed, name)
		}
	}
	for _, index := range p.relation.indexes {
		if !containsAll(fixed, index.parts) {
			continue
		}
		needed := conjuncts(index.where)
		if containsAll(known, needed) {
			return
		}
		advice = "; for index " + index.name + ", Where must repeat: " + strings.Join(needed, " and ")
	}
	p.found.add("no unique index keeps two rows from having one key, so add one or declare a List%s", advice)
}

var equalsLiteral = regexp.MustCompile(`^(\S+) = (\d+|'[^']*'|true|false)$`)

func containsAll(list, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(text string) bool { return !slices.Contains(list, text) })
}
