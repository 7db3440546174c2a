package outbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/collation"
)

// layout is what the database's catalog says about a set of triggers and its table. Install
// acts on it, and Run looks at it again and again. The zero value is what a script knows.
type layout struct {
	described bool
	// hidden says that this account might not be shown the triggers if they were there.
	hidden bool

	columns    []column // There are none if there is no such table.
	partitions []string // Only on MySQL.
	triggers   []foundTrigger
	fitted     []plainTrigger // What the table needs beside the triggers that every table gets.
	marks      []mark

	refusals []error // Why the table cannot be watched, whatever its columns are.
	health   health
}

type column struct {
	name, typ string
	virtual   bool // Triggers cannot read it.
	collation collation.Kind
	keyType   keyType
}

func (s schema) findColumn(l layout, name string) (column, bool) {
	at := slices.IndexFunc(l.columns, func(c column) bool { return s.sameColumn(c.name, name) })
	if at < 0 {
		return column{}, false
	}
	return l.columns[at], true
}

// fitsNoMore reports whether the set's table is gone, or a column that it names.
func (s schema) fitsNoMore(t triggerSet, l layout) bool {
	return len(l.columns) == 0 || slices.ContainsFunc(t.collect(Watch.namedColumns), func(name string) bool {
		_, found := s.findColumn(l, name)
		return !found
	})
}

// check returns every reason why triggers would miss a write to the table, or name the wrong key.
func (s schema) check(t triggerSet, l layout) error {
	if len(l.columns) == 0 {
		return fmt.Errorf("there is no table %q", t.table)
	}
	errs := slices.Clone(l.refusals)
	for _, w := range t.watches {
		for _, name := range w.namedColumns() {
			if c, found := s.findColumn(l, name); !found {
				errs = append(errs, fmt.Errorf("table %q has no column %q", t.table, name))
			} else if flaw := s.flawOf(c, w, name); flaw != "" {
				errs = append(errs, fmt.Errorf("column %q of table %q %s", name, t.table, flaw))
			}
		}
	}
	return errors.Join(errs...)
}

// flawOf says why a column, which w calls name, is unfit for what w does with it.
func (s schema) flawOf(c column, w Watch, name string) string {
	if c.virtual {
		return "is virtual, and so NULL in a trigger; make it STORED, or compute it in KeyExpr"
	}
	if name == w.Each {
		if c = (column{typ: s.elementType(c.typ)}); c.typ == "" {
			return "holds no array, which Each needs"
		}
	}
	isWholePart := slices.ContainsFunc(w.KeyExpr, func(expr string) bool { return strings.TrimSpace(expr) == "{"+name+"}" })
	if slices.Contains(w.plainColumns(), name) && !s.hasExactText(c.typ) || isWholePart && isBinary(c.typ) {
		return fmt.Sprintf("has the type %q, whose text may differ from that of a Go value; "+
			"use an integer, text or UUID column, or for a key convert it in KeyExpr", c.typ)
	}
	return ""
}

func isBinary(columnType string) bool {
	return columnType == "bytea" || strings.HasPrefix(columnType, "binary(")
}
