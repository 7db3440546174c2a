package table

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type sqlite struct{}

// quote does not use double quotes, in which SQLite takes an unknown name for a text.
func (sqlite) quote(name string) string      { return quoted("`", name) }
func (sqlite) quoteTable(name string) string { return quoted("`", name) }
func (sqlite) placeholder(int) string        { return "?" }

func (sqlite) rows(rows []string) string { return postgres{}.rows(rows) }

func (sqlite) parameter(_ *match, bind func() string) string { return bind() }

func (sqlite) equals(m *match, value func() string) string {
	switch {
	case m.each:
		element := "CAST(tiercache_elements.value AS text)"
		if m.fold {
			element = "lower(" + element + ")"
		}
		// The table's name keeps the column apart from those of json_each.
		return fmt.Sprintf("EXISTS (SELECT 1 FROM json_each(CASE WHEN json_valid(%s.%s) THEN %[1]s.%s END) AS tiercache_elements WHERE %s = CAST(%s AS text))",
			m.table, m.quoted, element, value())
	case m.fold && m.column.hasNoCaseIndex:
		return m.quoted + " COLLATE NOCASE = " + value()
	}
	return m.subject() + " = " + value()
}

func (sqlite) settings() string { return "SELECT ''" }

func (sqlite) checkSession(context.Context, *sql.DB, *mistakes) error     { return nil }
func (sqlite) isImmutable(context.Context, *sql.DB, string) (bool, error) { return false, nil }

func (s sqlite) describe(ctx context.Context, db *sql.DB, table string) (*relation, error) {
	r, args := &relation{name: table}, []any{table}
	err := eachRow(ctx, db, "SELECT name, type, hidden > 1, pk FROM pragma_table_xinfo(?) ORDER BY pk", args, func(rows *sql.Rows) error {
		c, inKey := &column{holdsAnything: true}, 0
		err := rows.Scan(&c.name, &c.typ, &c.virtual, &inKey)
		if c.kind = sqliteKind(c.typ); inKey > 0 {
			r.addIndexPart("", []token{{quotedName, c.name}}, nil)
		}
		c.isDay = strings.EqualFold(c.typ, "date")
		r.columns = append(r.columns, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	const tables = "SELECT rootpage, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
	err = eachRow(ctx, db, tables, args, func(rows *sql.Rows) error {
		page, definition := 0, ""
		err := rows.Scan(&page, &definition)
		if r.noteJSON(s.tokenize(definition)); page == 0 {
			r.flaw = "is a view or a virtual table"
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	const indexes = `SELECT i.name, p.seqno, coalesce(p.name, ''), p.coll, coalesce((SELECT sql FROM sqlite_master m WHERE m.name = i.name), '')
		FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) p WHERE i."unique" AND p.key ORDER BY i.name, p.seqno`
	return r, eachRow(ctx, db, indexes, args, func(rows *sql.Rows) error {
		var index, name, collation, definition string
		var at int
		err := rows.Scan(&index, &at, &name, &collation, &definition)
		parts, where := s.parseIndex(definition)
		part := []token{{quotedName, name}}
		if c := r.column(name); c == nil && at < len(parts) {
			part = parts[at]
		} else if c != nil && strings.EqualFold(collation, "NOCASE") {
			c.hasNoCaseIndex, part = true, []token{{word, "lower"}, part[0]}
		}
		r.addIndexPart(index, part, where)
		return err
	})
}

// sqliteKind follows the rules by which SQLite takes a type for an integer or a text.
func sqliteKind(typ string) kind {
	has := func(texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(typ), text) })
	}
	switch {
	case has("int"):
		return kindInteger
	case has("json"):
		return kindJSON
	case has("char", "clob", "text", "uuid"):
		return kindText
	case has("bool"):
		return kindBool
	}
	return ""
}

// sqliteExtras matches what only a definition has: a comment, or a name in brackets. It matches a text to leave that alone.
var sqliteExtras = regexp.MustCompile(`(?s)'[^']*'|--[^\n]*|/\*.*?\*/|\[[^]]*]`)

func (s sqlite) tokenize(definition string) []token {
	return tokenize(sqliteExtras.ReplaceAllStringFunc(definition, func(match string) string {
		switch match[0] {
		case '\'':
			return match
		case '[':
			return s.quote(match[1 : len(match)-1])
		}
		return " "
	}))
}

// parseIndex returns the parts of a CREATE INDEX, and its condition if it has one.
func (s sqlite) parseIndex(definition string) (parts [][]token, where []token) {
	tokens := slices.DeleteFunc(s.tokenize(definition), func(t token) bool { return t.is("asc", "desc") })
	open := slices.IndexFunc(tokens, func(t token) bool { return t.is("(") })
	if open < 0 {
		return nil, nil
	}
	end := closing(tokens, open)
	return split(tokens[open+1:end], ","), tokens[min(end+2, len(tokens)):]
}
