package outbox

import (
	"slices"
	"strings"
)

// plainTrigger is a trigger as MySQL and SQLite have them: it has one event and its own
// body, and its name is unique in the database.
type plainTrigger struct {
	suffix string // Its name is that of its set, an underscore and this.
	table  string
	when   string // Such as AFTER INSERT.
	body   []string
	// fitted says that it was made to fit the table's indexes or foreign keys, which may change.
	fitted bool
}

// stamp is in the text of a fitted trigger, and shows whether that is still the one needed.
func (p plainTrigger) stamp() string { return "v" + shortHash(p.when+strings.Join(p.body, "\n")) }

// foundTrigger is a trigger of a set, as the catalog has it.
type foundTrigger struct{ name, table, text string }

// isFound reports whether p is in place and up to date.
func (p plainTrigger) isFound(t triggerSet, found []foundTrigger) bool {
	return slices.ContainsFunc(found, func(f foundTrigger) bool {
		return f.name == t.name+"_"+p.suffix && strings.EqualFold(f.table, p.table) && (!p.fitted || strings.Contains(f.text, p.stamp()))
	})
}

// surplus returns the names of the triggers that were found and are not wanted.
func surplus(t triggerSet, wanted []plainTrigger, found []foundTrigger) (names []string) {
	for _, f := range found {
		if !slices.ContainsFunc(wanted, func(p plainTrigger) bool { return f.name == t.name+"_"+p.suffix }) {
			names = append(names, f.name)
		}
	}
	return names
}

// harmful returns the names of the set's triggers that fail the user's statements. That is all of
// them if their definer is gone, and those that look for the rows of a table which is gone.
func (l layout) harmful(t triggerSet) (names []string) {
	for _, f := range l.triggers {
		if l.health.failing || len(l.columns) == 0 && !l.hidden && strings.HasPrefix(f.name, t.name+"_"+cascadeSuffix) {
			names = append(names, f.name)
		}
	}
	return names
}

// compareTriggers notes in l how the triggers that it has found fall short of the wanted ones.
func (l *layout) compareTriggers(t triggerSet, wanted []plainTrigger) {
	for _, p := range wanted {
		switch {
		case p.isFound(t, l.triggers):
		case !p.fitted && p.table == t.table:
			l.health.broken = "trigger " + t.name + "_" + p.suffix + " is missing"
		case !p.fitted:
			l.health.outdated, l.health.earlier = fromEarlierRelease, true
		default:
			l.health.partial, l.health.outdated = true, "they do not fit its foreign keys or unique indexes, and so miss cascades or REPLACE"
		}
	}
	if extra := surplus(t, wanted, l.triggers); len(extra) > 0 {
		l.health.outdated = "trigger " + extra[0] + " is no longer needed"
	}
}

// replaceTriggers returns statements that put the wanted triggers in place. Neither database can
// replace one in a single step, so a spare does its work meanwhile and no write goes unseen.
func replaceTriggers(t triggerSet, wanted []plainTrigger, l layout, create func(name string, p plainTrigger) string) (statements []string) {
	for _, p := range wanted {
		name, spare := t.name+"_"+p.suffix, t.name+"_x"+p.suffix
		switch {
		case p.isFound(t, l.triggers) && l.health.registered && !l.health.earlier && !l.health.failing: // So each try on a busy table gets further.
		case l.described && !slices.ContainsFunc(l.triggers, func(f foundTrigger) bool { return f.name == name }):
			statements = append(statements, create(name, p))
		default:
			statements = append(statements, create(spare, p), dropTrigger(name), create(name, p), dropTrigger(spare))
		}
	}
	return append(statements, mapped(surplus(t, wanted, l.triggers), dropTrigger)...)
}

func unlockedQuery(table string) string {
	return "SELECT NOT EXISTS (SELECT 1 FROM " + table + " WHERE 1 = 0)"
}

func dropTrigger(name string) string { return "DROP TRIGGER IF EXISTS " + name }

// dropPlainTriggers drops the triggers of a set that have these suffixes, and those that were found.
func dropPlainTriggers(set string, found []string, suffixes ...string) []string {
	return mapped(distinct(append(mapped(suffixes, func(suffix string) string { return set + "_" + suffix }), found...)), dropTrigger)
}
