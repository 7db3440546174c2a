package table

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// defaultMaxRows is the bound of a list that states none.
const defaultMaxRows = 1000

// ErrTooLong says that a key's list has more rows than Query.MaxRows. The error also
// matches tiered.ErrInvalidKey, since it fails that key alone.
var ErrTooLong = errors.New("the list is too long")

// Query says which rows a key stands for. Table and By are required.
type Query struct {
	// Table is spelled as the database has it. On PostgreSQL it may start with a schema and a dot.
	Table string
	// By has the key's columns, in the order of a struct key's fields. An array column matches
	// each of its elements. Where the database knows a JSON array only as a text, and no
	// declared struct has a slice for it, add brackets: "tags[]". "lower(email)" is Fold for one column.
	By []string
	// Where and OrderBy are plain SQL over the table's own columns. Never build them from a
	// request. The primary key orders the rows that OrderBy leaves equal.
	Where, OrderBy string
	// Limit makes a list the first so many rows by OrderBy, which it needs.
	Limit int
	// MaxRows bounds a list that has no Limit. A longer one gives ErrTooLong. The default is 1,000.
	MaxRows int
	// Fold says that letter case does not matter in the key, as far as the database's lower() goes.
	// If the key has several texts, mark those in By instead.
	Fold bool
	// Columns names the one column of a row whose type is no struct, as in a list of IDs. For
	// Batch, it names all that the loader reads, and the default is every column.
	Columns []string
	// Filter gives a Row a Bloom filter, so that keys which do not exist seldom reach the database.
	Filter bool
	// BypassRowSecurity accepts a table with row-level security, if that hides no row from this
	// role. Every caller can then read every row.
	BypassRowSecurity bool
	// Name stands for the table and the columns in the cache's name: up to 32 of A-Z a-z 0-9 _ -.
	// Batch requires it.
	Name string
	// TTL takes the place of Config.TTL.
	TTL time.Duration
}

// parseBy takes an element of By apart.
func parseBy(text string) (column string, isArray, isLowered bool) {
	if inner, ok := strings.CutPrefix(text, "lower("); ok && strings.HasSuffix(inner, ")") {
		text, isLowered = strings.TrimSuffix(inner, ")"), true
	}
	column, isArray = strings.CutSuffix(text, "[]")
	return column, isArray, isLowered
}

// mistakes collects what is wrong with one declaration.
type mistakes []error

func (m *mistakes) add(format string, args ...any) { *m = append(*m, fmt.Errorf(format, args...)) }

func (m *mistakes) addIf(wrong bool, format string, args ...any) {
	if wrong {
		m.add(format, args...)
	}
}

// check finds the mistakes that need no database.
func (q Query) check(s shape, m *mistakes) {
	m.addIf(q.Table == "", "Table is empty")
	m.addIf(len(q.By) == 0, "By is empty")
	m.addIf(q.Name != "" && !validName.MatchString(q.Name), "Name is %q, want up to 32 of A-Z a-z 0-9 _ -", q.Name)
	m.addIf(q.Limit < 0 || q.MaxRows < 0 || q.TTL < 0, "Limit, MaxRows or TTL is negative")
	m.addIf(q.Filter && s != shapeRow, "Filter is only for a Row")
	m.addIf(s == shapeCount && len(q.Columns) > 0, "a Count has no Columns")
	m.addIf(s == shapeBatch && q.Name == "", "a Batch needs a Name, which must change when its query does")
	m.addIf(s == shapeBatch && q.Where != "", "a Batch has no Where; its own query picks the rows")
	if s != shapeList {
		m.addIf(q.OrderBy != "" || q.Limit != 0 || q.MaxRows != 0, "OrderBy, Limit and MaxRows are only for a List")
		return
	}
	m.addIf(q.Limit > 0 && q.OrderBy == "", "Limit needs an OrderBy, to say which rows are left out; to allow a longer list, set MaxRows")
	m.addIf(q.Limit > 0 && q.MaxRows > 0, "Limit and MaxRows are both set")
}
