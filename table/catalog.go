package table

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/outbox"
)

// dialect is what differs between the databases.
type dialect interface {
	// describe returns a relation without columns if there is no such table.
	describe(ctx context.Context, db *sql.DB, table string) (*relation, error)
	// checkSession says why the pool's connections might read something else than what is committed.
	checkSession(ctx context.Context, db *sql.DB, m *mistakes) error
	// settings is a query for those of a session that change which rows a clause picks, or what a time reads as.
	settings() string
	// isImmutable reports whether the database vouches that a function depends only on its arguments.
	isImmutable(ctx context.Context, db *sql.DB, function string) (bool, error)

	quote(name string) string
	quoteTable(name string) string
	// placeholder returns that of the statement's nth argument, counted from 1.
	placeholder(n int) string
	// parameter returns SQL that gives a key's part the type of its column. Each call of bind adds
	// the part to the statement's arguments, and returns its placeholder.
	parameter(m *match, bind func() string) string
	// equals returns the condition that a row has a key's part, for which value returns SQL.
	equals(m *match, value func() string) string
	// rows returns a query that has these rows, each of which is a list of expressions.
	rows(rows []string) string
}

var dialects = map[outbox.Dialect]dialect{outbox.Postgres: postgres{}, outbox.MySQL: mysql{}, outbox.SQLite: sqlite{}}

// relation is what the catalog says about a table.
type relation struct {
	name    string
	columns []*column
	indexes []uniqueIndex // The primary key is first.
	// exactNames says that letter case matters in the names of columns.
	exactNames bool
	// flaw says why triggers would not see its writes.
	flaw string
	// hasRowSecurity says that some role may be shown only some rows, and hidesRows that this one is.
	hasRowSecurity, hidesRows bool
}

type column struct {
	name, typ string
	// kind is that of the elements if isArray is set. It is empty if no key can stand for the column.
	kind    kind
	isArray bool
	// isDay says that it is a date, for which a text such as "2006-01-02" can stand.
	isDay bool
	// bits is the size of an integer, if the database fails a query that has a larger one.
	bits int
	// base is the name by which PostgreSQL casts to the type, without its domains and its length.
	base               string
	charset, collation string // These are for MySQL.

	virtual       bool // It is computed when it is read.
	followsClock  bool // MariaDB lets a virtual column depend on the time.
	holdsAnything bool // It is SQLite's.
	// loose says that its collation finds a row by several spellings. The outbox follows those.
	loose bool
	// ignoresCase and padded say that its type does. The outbox does not follow those.
	ignoresCase, padded bool
	hasNoCaseIndex      bool // SQLite has a unique index on it with the collation NOCASE.
}

// uniqueIndex has the gists of an index's parts, and its condition if it is partial.
type uniqueIndex struct {
	name  string
	parts []string
	where []token
}

// column returns nil if there is none of that name.
func (r *relation) column(name string) *column {
	at := slices.IndexFunc(r.columns, func(c *column) bool { return c.name == name || !r.exactNames && strings.EqualFold(c.name, name) })
	if at < 0 {
		return nil
	}
	return r.columns[at]
}

// columnOf also takes the one column that is spelled nearly like an untagged field, since
// generators differ on names such as Line1 and TagIDs.
func (r *relation) columnOf(f field) *column {
	if c := r.column(f.column); c != nil || f.tagged {
		return c
	}
	near := slices.DeleteFunc(slices.Clone(r.columns), func(c *column) bool { return !alike(c.name, f.column) })
	if len(near) != 1 {
		return nil
	}
	return near[0]
}

// addIndexPart is called for the parts of one index after another.
func (r *relation) addIndexPart(index string, part, where []token) {
	if n := len(r.indexes); n == 0 || r.indexes[n-1].name != index {
		r.indexes = append(r.indexes, uniqueIndex{name: index, where: where})
	}
	last := &r.indexes[len(r.indexes)-1]
	last.parts = append(last.parts, gist(part))
}

// identity returns the columns of the primary key, or else of another whole unique index.
func (r *relation) identity() []*column {
	for _, index := range r.indexes {
		columns := mapped(index.parts, func(part string) *column {
			return r.columnOf(field{column: part}) // A gist is in lower case.
		})
		if len(index.where) == 0 && !slices.Contains(columns, nil) {
			return columns
		}
	}
	return nil
}

// eachRow runs a query, and calls scan for each of its rows.
func eachRow(ctx context.Context, conn Querier, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func quoted(quote, text string) string {
	return quote + strings.ReplaceAll(text, quote, quote+quote) + quote
}

func mapped[T, U any](list []T, f func(T) U) []U {
	results := make([]U, len(list))
	for i, element := range list {
		results[i] = f(element)
	}
	return results
}

// noteJSON marks the columns that a table's definition checks with json_valid.
func (r *relation) noteJSON(definition []token) {
	for i, t := range definition {
		if c := r.column(tokenAt(definition, i+2).text); t.is("json_valid") && c != nil {
			c.kind = kindJSON
		}
	}
}
