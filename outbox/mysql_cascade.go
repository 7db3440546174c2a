package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A foreign key's cascade fires no trigger in MySQL. So each table from which one can reach a
// watched table gets a trigger, which looks up the rows that are about to change.

const (
	// maxCascades is the most ways in which writes may cascade to one table.
	maxCascades = 200
	// maxCascadeRows is the most rows that a trigger looks up for one of its own.
	maxCascadeRows = 1000
	cascadeSuffix  = "cascade"
)

type foreignKey struct {
	name, parent           string
	index                  string // The child's, on columns.
	columns, parentColumns []string
	onDelete, onUpdate     string
	elsewhere              bool // The parent is in another database.
}

// acts reports whether an event in the parent changes the child, and whether it deletes it.
func (k *foreignKey) acts(event string) (changes, deletes bool) {
	rule := k.onUpdate
	if event == onDelete {
		rule = k.onDelete
	}
	return rule == "CASCADE" || rule == "SET NULL", rule == "CASCADE" && event == onDelete
}

// cascade is a way from an event in some table to the watched one.
type cascade struct {
	keys  []*foreignKey // The first is the watched table's own.
	event string        // It happens in the parent of the last.
	// deletes says that the watched rows are deleted. Otherwise the first key's columns change.
	deletes bool
}

func (c cascade) last() *foreignKey { return c.keys[len(c.keys)-1] }

// through returns the cascades that set off c by way of k, a key of the table in which c starts.
// A cycle is followed twice, which is enough to tell whether it goes on.
func (c cascade) through(k *foreignKey) (longer []cascade) {
	if first := slices.Index(c.keys, k); first >= 0 && slices.Contains(c.keys[first+1:], k) {
		return nil
	}
	for _, event := range []string{onDelete, onUpdate} {
		changes, deletes := k.acts(event)
		switch {
		case !changes:
		case len(c.keys) == 0:
			longer = append(longer, cascade{[]*foreignKey{k}, event, deletes})
		case deletes && c.event == onDelete, !deletes && c.event == onUpdate && overlap(k.columns, c.last().parentColumns):
			longer = append(longer, cascade{append(slices.Clone(c.keys), k), event, c.deletes})
		}
	}
	return longer
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return containsFold(b, name) })
}

func (m mysql) foreignKeys(ctx context.Context, c client, table string) (keys []*foreignKey, err error) {
	parts, err := queryAll(ctx, c, func(rows *sql.Rows) (*foreignKey, error) {
		k := &foreignKey{columns: []string{""}, parentColumns: []string{""}}
		return k, rows.Scan(&k.name, &k.parent, &k.elsewhere, &k.columns[0], &k.parentColumns[0], &k.onDelete, &k.onUpdate, &k.index)
	}, fmt.Sprintf(`SELECT k.constraint_name, k.referenced_table_name, k.referenced_table_schema <> DATABASE(), column_name, referenced_column_name, delete_rule, update_rule,
		(SELECT coalesce(min(index_name), '') FROM information_schema.statistics i
			WHERE i.table_schema = DATABASE() AND i.table_name = %[1]s AND seq_in_index = 1 AND i.column_name = k.column_name AND index_type = 'BTREE')
		FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r ON r.constraint_name = k.constraint_name
		WHERE k.table_schema = DATABASE() AND k.table_name = %[1]s AND r.constraint_schema = DATABASE() AND r.table_name = %[1]s
		AND k.referenced_table_name IS NOT NULL ORDER BY 1, ordinal_position`, m.nameLiteral(table)))
	for i, part := range parts {
		if i == 0 || parts[i-1].name != part.name {
			keys = append(keys, part)
			continue
		}
		k := keys[len(keys)-1]
		k.columns, k.parentColumns = append(k.columns, part.columns...), append(k.parentColumns, part.parentColumns...)
	}
	return keys, err
}

// fitCascades adds to l the triggers that see the cascades to the set's table.
func (m mysql) fitCascades(ctx context.Context, c client, t triggerSet, l *layout) error {
	keysOf, triggers := map[string][]*foreignKey{}, map[string]*plainTrigger{}
	for at, cascades := 0, []cascade{{}}; at < len(cascades); at++ {
		next, table := cascades[at], t.table
		if at > 0 {
			if next.last().elsewhere || at > maxCascades {
				l.refusals = append(l.refusals, fmt.Errorf("writes cascade to table %q from another database, or in more than %d ways, and fire no trigger", t.table, maxCascades))
				return nil
			}
			table = next.last().parent
			id := table + " " + next.event
			if triggers[id] == nil {
				triggers[id] = &plainTrigger{table: table, when: "BEFORE " + strings.ToUpper(next.event), fitted: true}
			}
			triggers[id].body = append(triggers[id].body, m.lookUp(c.schema, t, next)...)
		}
		if _, known := keysOf[table]; !known {
			var err error
			if keysOf[table], err = m.foreignKeys(ctx, c, table); err != nil {
				return err
			}
		}
		for _, k := range keysOf[table] {
			cascades = append(cascades, next.through(k)...)
		}
	}
	for i, id := range slices.Sorted(maps.Keys(triggers)) {
		triggers[id].suffix = fmt.Sprintf("%s%c%c", cascadeSuffix, 'a'+i/26, 'a'+i%26)
		l.fitted = append(l.fitted, *triggers[id])
	}
	return nil
}

// affectedRows returns the end of a query for the rows, called r0, that a cascade will change.
func (m mysql) affectedRows(table string, c cascade) string {
	// A scan would lock the rows of other parents too.
	byIndex := func(table string, i int) string {
		if i == len(c.keys) || c.keys[i].index == "" {
			return fmt.Sprintf("%s r%d", m.quoteTable(table), i)
		}
		return fmt.Sprintf("%s r%d FORCE INDEX (%s)", m.quoteTable(table), i, m.quoteColumn(c.keys[i].index))
	}
	from := []string{byIndex(table, 0)}
	for i, k := range c.keys {
		parent, clause := fmt.Sprintf("r%d", i+1), " JOIN "+byIndex(k.parent, i+1)+" ON "
		if i == len(c.keys)-1 {
			parent, clause = "OLD", " WHERE "
		}
		var same []string
		for j, name := range k.columns {
			same = append(same, fmt.Sprintf("r%d.%s = %s.%s", i, m.quoteColumn(name), parent, m.quoteColumn(k.parentColumns[j])))
		}
		from = append(from, clause, allOf(same...))
	}
	return fmt.Sprint(strings.Join(from, ""), " LIMIT ", maxCascadeRows+1)
}

// lockingRead runs a query that has a gap for its lock. A plain read would miss the rows that were
// committed after the writer's snapshot. This takes the locks that the cascade is about to take,
// unless the writer's statement uses one of those tables, where it may only share them (error 1442).
func lockingRead(head, tail string) []string {
	return nested("BEGIN", []string{"DECLARE EXIT HANDLER FOR 1442 " + head + " LOCK IN SHARE MODE" + tail, head + " FOR UPDATE" + tail}, "END;")
}

// lookUp returns the statements that invalidate the rows which a cascade will change. They clear
// a cache where those are too many, or where they cannot tell which they are or which keys they will have.
//
// They gather the items in arrays. A cursor can crash MariaDB once its table has been dropped.
func (m mysql) lookUp(s schema, t triggerSet, c cascade) (statements []string) {
	goesOn := len(distinct(mapped(c.keys, func(k *foreignKey) string { return k.name }))) < len(c.keys)
	for _, w := range t.watches {
		items, clearIf := s.itemsOf(w, source{row: "r0"}), fmt.Sprint("tiercache_rows > ", maxCascadeRows)
		if goesOn || w.Each != "" || (!c.deletes && overlap(c.keys[0].columns, w.itemColumns())) {
			items, clearIf = nil, "TRUE"
		}
		values, sums, variables := []string{"1"}, []string{"COUNT(*)"}, []string{"tiercache_rows"}
		block, inserts := []string{"DECLARE tiercache_rows, tiercache_at bigint;"}, []string{"DO 0;"}
		for i, it := range items {
			array := fmt.Sprint("tiercache_", i)
			values, sums = append(values, fmt.Sprintf("COALESCE(HEX(%s), '-') AS v%d", it.sql, i)), append(sums, fmt.Sprintf("JSON_ARRAYAGG(v%d)", i))
			variables, block = append(variables, array), append(block, "DECLARE "+array+" longtext;")
			clearIf += " OR NOT JSON_VALID(" + array + ") OR JSON_LENGTH(" + array + ") <> tiercache_rows" // MariaDB cuts a long one short.
			element := mysqlElement(array)
			inserts = append(inserts, m.statements(s, insert{rowValues(w.Cache, it.kind, "UNHEX("+element+")"), element + " <> '-'", array})...)
		}
		block = append(block, lockingRead(fmt.Sprintf("SELECT %s INTO %s FROM (SELECT %s FROM %s",
			strings.Join(sums, ", "), strings.Join(variables, ", "), strings.Join(values, ", "), m.affectedRows(t.table, c)), ") affected;")...)
		clearCache := triggerSet{watches: []Watch{w}}.clearAll(s.insertHead(), "''")
		block = slices.Concat(block, nested("IF tiercache_rows > 0 AND ("+clearIf+") THEN", []string{clearCache}, "ELSE"), nested("", inserts, "END IF;")[1:])
		statements = append(statements, nested("BEGIN", block, "END;")...)
	}
	if c.event == onUpdate {
		statements = onlyIf(s.anyChanged(c.last().parentColumns), statements...)
	}
	return nested("BEGIN", append([]string{m.clearOnError(s, t)}, statements...), "END;")
}
