package outbox

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Watch ties a table to a cache. An insert, an update or a delete invalidates the key and
// the tags of the row, both as it was and as it is. A TRUNCATE clears the cache.
//
// The columns in Key and Tags must hold integers, texts or UUIDs.
type Watch struct {
	// Table is spelled as the database has it. On PostgreSQL it may start with a schema and a dot.
	Table, Cache string
	// Key has the key's columns, in the order of a struct key's fields.
	Key []string
	// KeyExpr takes the place of Key where a part of the key is computed. Each part is SQL with
	// its columns in braces, such as "lower({email})", and must give the text of the Go value.
	KeyExpr []string
	// Tags are texts with columns in braces, such as "customer:{customer_id}". A tag is left
	// out if one of its columns is NULL.
	Tags []string
	// Columns are those that the cached value is made of. An update that changes none of them,
	// and none in the key or the tags, invalidates nothing. Empty means every column.
	Columns []string
	// Each names a column that holds an array, which is in JSON except on PostgreSQL. In the key
	// and the tags, that name then stands for each element in turn.
	Each string
}

func (w Watch) hasKey() bool { return len(w.Key)+len(w.KeyExpr) > 0 }

// covers reports whether w invalidates all that other does.
func (w Watch) covers(other Watch) bool {
	hasAll := func(list, wanted []string) bool {
		return !slices.ContainsFunc(wanted, func(text string) bool { return !slices.Contains(list, text) })
	}
	sameKey := slices.Equal(w.Key, other.Key) && slices.Equal(w.KeyExpr, other.KeyExpr)
	return w.Cache == other.Cache && w.Each == other.Each && (sameKey || !other.hasKey()) && hasAll(w.Tags, other.Tags) &&
		(len(w.Columns) == 0 || len(other.Columns) > 0 && hasAll(w.Columns, other.Columns))
}

var (
	// columnInTag matches a column's name in braces.
	columnInTag = regexp.MustCompile(`\{[^{}]+\}`)
	// columnInSQL also matches a string literal, so that the braces inside one are left alone.
	columnInSQL = regexp.MustCompile(`'[^']*'|` + columnInTag.String())
)

// expandExpr replaces each column of a KeyExpr with what column returns for its name.
func expandExpr(expr string, column func(string) string) string {
	return columnInSQL.ReplaceAllStringFunc(expr, func(match string) string {
		if match[0] == '\'' {
			return match
		}
		return column(match[1 : len(match)-1])
	})
}

// splitTag returns a tag's columns, and the texts before, between and after them.
func splitTag(tag string) (texts, columns []string) {
	for _, match := range columnInTag.FindAllString(tag, -1) {
		columns = append(columns, match[1:len(match)-1])
	}
	return columnInTag.Split(tag, -1), columns
}

// plainColumns returns the columns whose own text is used.
func (w Watch) plainColumns() []string { return slices.Concat(w.Key, w.tagColumns()) }

func (w Watch) tagColumns() (names []string) {
	for _, tag := range w.Tags {
		_, columns := splitTag(tag)
		names = append(names, columns...)
	}
	return names
}

// itemColumns returns the columns of which the key and the tags are made.
func (w Watch) itemColumns() []string {
	return distinct(slices.Concat(w.plainColumns(), exprColumns(w.KeyExpr...)))
}

// namedColumns returns every column that the watch names.
func (w Watch) namedColumns() []string { return distinct(slices.Concat(w.itemColumns(), w.Columns)) }

// distinct returns the texts sorted, and each of them once.
func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}

func exprColumns(exprs ...string) (names []string) {
	for _, expr := range exprs {
		expandExpr(expr, func(name string) string {
			names = append(names, name)
			return ""
		})
	}
	return names
}

func checkWatches(watches []Watch) error {
	var errs []error
	for i, w := range watches {
		var f check.Fields
		check.Require(&f, isName(w.Table), "Table", strconv.Quote(w.Table), "a table's name")
		check.Require(&f, format.ValidName(w.Cache), "Cache", keys.Quote(w.Cache), format.NameRule)
		switch {
		case !w.hasKey() && len(w.Tags) == 0:
			f.Fail("Key", "is empty, and so are KeyExpr and Tags")
		case len(w.Key) > 0 && len(w.KeyExpr) > 0:
			f.Fail("Key", "and KeyExpr are both set; write a plain column in KeyExpr as {name}")
		case len(w.KeyExpr) > 0 && len(exprColumns(w.KeyExpr...)) == 0 && strings.Contains(strings.Join(w.KeyExpr, ""), "("):
			f.Fail("KeyExpr", "has no column in braces, as in lower({email})")
		}
		for _, name := range slices.Concat(w.Key, w.KeyExpr, w.Tags) {
			check.Require(&f, isName(name), "Key, KeyExpr or Tags has a text that", strconv.Quote(name), "one that is not empty and has no NUL")
		}
		for _, name := range w.Columns {
			check.Require(&f, isName(name), "Columns has a text that", strconv.Quote(name), "a column's name")
		}
		check.Require(&f, w.Each == "" || slices.Contains(w.itemColumns(), w.Each), "Each", strconv.Quote(w.Each), "a column of the key or of a tag")
		errs = append(errs, f.Err(fmt.Sprintf("outbox: watches[%d]", i)))
	}
	return errors.Join(errs...)
}

func isName(name string) bool { return name != "" && !strings.Contains(name, "\x00") }
