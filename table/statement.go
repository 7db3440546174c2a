package table

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// statement builds the query for a batch of keys. The keys are always its arguments, and the first
// column of each result is the number of a key. So the database says which rows a key finds.
type statement struct {
	*plan
	args []any
}

// statementFor takes the arguments of each key. It adds keys of NULLs up to a power of two, so
// that a driver has few statements to keep prepared.
func (p *plan) statementFor(keys [][]any) (query string, args []any) {
	for padded := 1 << bits.Len(uint(len(keys)-1)); len(keys) < padded; {
		keys = append(keys, make([]any, len(p.matches)))
	}
	s := &statement{plan: p}
	if p.shape == shapeList {
		query = s.union(keys)
	} else {
		query = s.join(keys)
	}
	return query + p.guard(), s.args
}

// join is for rows and counts.
func (s *statement) join(keys [][]any) string {
	names := []string{"tiercache_at"}
	for i := range s.matches {
		names = append(names, "tiercache_"+strconv.Itoa(i))
	}
	rows := make([]string, len(keys))
	for at, key := range keys {
		rows[at] = strconv.Itoa(at)
		for i := range s.matches {
			rows[at] += ", " + s.parameter(key, i)
		}
	}
	selection, grouping := s.selection(), ""
	if s.shape == shapeCount {
		selection, grouping = "count(*)", " GROUP BY tiercache_at"
	}
	// SQLite takes CROSS JOIN as an order to look each key up. To the others it is any join.
	return fmt.Sprintf("WITH tiercache_keys (%s) AS (%s) SELECT tiercache_at, %s FROM tiercache_keys CROSS JOIN %s WHERE %s%s",
		strings.Join(names, ", "), s.db.dialect.rows(rows), selection, s.table, s.where(func(i int) string { return names[i+1] }), grouping)
}

// union gives each key a query of its own, which an index can end at the list's bound. UNION ALL
// passes on the rows of each in their order.
func (s *statement) union(keys [][]any) string {
	tail := " LIMIT " + strconv.Itoa(cmp.Or(s.query.Limit, s.maxRows()+1))
	if len(s.order) > 0 {
		tail = " ORDER BY " + strings.Join(s.order, ", ") + tail
	}
	selection, queries := s.selection(), make([]string, len(keys))
	for at, key := range keys {
		query := fmt.Sprintf("SELECT %d, %s FROM %s WHERE %s%s", at, selection, s.table, s.where(func(i int) string { return s.parameter(key, i) }), tail)
		if queries[at] = "(" + query + ")"; s.db.dialect == (sqlite{}) {
			queries[at] = "SELECT * FROM " + queries[at]
		}
	}
	return strings.Join(queries, " UNION ALL ")
}

func (p *plan) maxRows() int { return cmp.Or(p.query.Limit, p.query.MaxRows, defaultMaxRows) }

func (s *statement) parameter(key []any, i int) string {
	return s.db.dialect.parameter(s.matches[i], func() string {
		s.args = append(s.args, key[i])
		return s.db.dialect.placeholder(len(s.args))
	})
}

// where takes a function that returns SQL for a key's ith part.
func (s *statement) where(part func(i int) string) string {
	var conditions []string
	for i, m := range s.matches {
		conditions = append(conditions, s.db.dialect.equals(m, func() string { return part(i) }))
	}
	return strings.Join(slices.Concat(conditions, s.conditions), " AND ")
}

// selection reads each column once for each of its fields.
func (p *plan) selection() string {
	return strings.Join(mapped(p.readings, func(r reading) string {
		return fmt.Sprintf(r.sql, p.db.dialect.quote(r.from.name))
	}), ", ")
}
