package outbox

import (
	"fmt"
	"slices"
	"strings"
)

// probeSuffix names a trigger on the registry, which adds no row. MySQL checks the account
// behind a trigger only when that fires, so firing this one shows whether the others would fail.
// It also lists them for an account that may not see them, if that asks by setting found to NULL.
const probeSuffix = "probe"

func mysqlElement(array string) string {
	return "JSON_UNQUOTE(JSON_EXTRACT(" + array + ", CONCAT('$[', tiercache_at, ']')))"
}

// triggers returns those that every table gets. They insert with VALUES. An INSERT with a SELECT
// could hold the outbox's AUTO-INC lock, and so every other writer, until the writer's statement ended.
func (m mysql) triggers(s schema, t triggerSet) (triggers []plainTrigger) {
	for _, event := range []string{onInsert, onUpdate, onDelete} {
		body := []string{"DECLARE tiercache_at bigint;", m.clearOnError(s, t)}
		for _, w := range t.watches {
			statements := slices.Concat(mapped(s.insertsOn(event, w, mysqlElement), func(in insert) []string { return m.statements(s, in) })...)
			if event == onUpdate {
				statements = onlyIf(s.matters(w), statements...)
			}
			body = append(body, statements...)
		}
		triggers = append(triggers, plainTrigger{suffix: event, table: t.table, when: "AFTER " + strings.ToUpper(event), body: body})
	}
	list := "SET NEW.found = (SELECT JSON_ARRAYAGG(CONCAT_WS(' ', HEX(trigger_name), HEX(event_object_table), HEX(" + triggerDetail + "))) FROM information_schema." + triggersOf(t) + ");"
	probe := onlyIf("NEW.name = '"+t.name+"'", append([]string{m.trialOfInsert(s) + ";"}, onlyIf("NEW.found IS NULL", list)...)...)
	return append(triggers, plainTrigger{suffix: probeSuffix, table: s.name + "_watches", when: "BEFORE UPDATE", body: probe})
}

// clearOnError lets a write go on although the trigger fails, as it does once a column has been renamed.
func (mysql) clearOnError(s schema, t triggerSet) string {
	return "DECLARE EXIT HANDLER FOR SQLEXCEPTION " + t.clearAll(s.insertHead(), "'an error'")
}

func (mysql) statements(s schema, in insert) []string {
	statements := onlyIf(in.when, s.insertHead()+" VALUES ("+in.values+");")
	if in.array == "" {
		return statements
	}
	loop := nested("WHILE tiercache_at < JSON_LENGTH("+in.array+") DO", append(statements, "SET tiercache_at = tiercache_at + 1;"), "END WHILE;")
	return append([]string{"SET tiercache_at = 0;"}, loop...)
}

// trialOfInsert fails unless the account may write to the outbox.
func (mysql) trialOfInsert(s schema) string {
	return s.insertHead() + " SELECT '', '', '' FROM DUAL WHERE 1 = 0"
}

func (mysql) tryWatches(s schema, t triggerSet) string { return t.trialQuery(s) }

func (m mysql) createTriggers(s schema, t triggerSet, l layout) []string {
	create := func(name string, p plainTrigger) string {
		opening := "BEGIN"
		if p.fitted {
			opening = p.stamp() + ": BEGIN"
		}
		return fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s %s ON %s FOR EACH ROW %s", name, p.when, m.quoteTable(p.table), strings.Join(nested(opening, p.body, "END"), "\n"))
	}
	return slices.Concat([]string{m.trialOfInsert(s)}, replaceTriggers(t, append(m.triggers(s, t), l.fitted...), l, create), []string{m.register(s, t)})
}

func (mysql) register(s schema, t triggerSet) string {
	return "INSERT IGNORE INTO " + s.registry + " " + s.registryRow(t)
}

func (mysql) dropTriggers(s schema, set string, found []string) []string {
	return append([]string{s.unregister(set)}, dropPlainTriggers(set, found, onInsert, onUpdate, onDelete, probeSuffix)...)
}
