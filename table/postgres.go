package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

type postgres struct{}

func (postgres) quote(name string) string { return quoted(`"`, name) }

func (p postgres) quoteTable(name string) string {
	return strings.Join(mapped(strings.SplitN(name, ".", 2), p.quote), ".")
}

func (postgres) placeholder(n int) string { return "$" + strconv.Itoa(n) }

func (postgres) rows(rows []string) string { return "VALUES (" + strings.Join(rows, "), (") + ")" }

// parameter looks an enum's label up, since a cast would fail the whole batch for an unknown one.
func (postgres) parameter(m *match, bind func() string) string {
	if m.column.kind == kindEnum {
		return fmt.Sprintf("(SELECT label FROM unnest(enum_range(NULL::%s)) AS labels (label) WHERE label::text = %s::text)", m.column.base, bind())
	}
	return bind() + "::" + m.column.base
}

func (postgres) equals(m *match, value func() string) string {
	switch {
	case m.each && m.fold:
		return fmt.Sprintf("EXISTS (SELECT FROM unnest(%s) AS tiercache_elements (tiercache_element) WHERE lower(tiercache_element) = %s)", m.quoted, value())
	case m.each:
		return fmt.Sprintf("%s::%s[] @> ARRAY[%s]", m.quoted, m.column.base, value())
	case m.column.kind == kindEnum: // A domain over an enum has no operators.
		return fmt.Sprintf("%s::%s = %s", m.quoted, m.column.base, value())
	}
	return m.subject() + " = " + value()
}

func (postgres) checkSession(context.Context, *sql.DB, *mistakes) error { return nil }

func (postgres) settings() string {
	return "SELECT concat_ws(' ', current_setting('TimeZone'), current_setting('DateStyle'))"
}

func (postgres) isImmutable(ctx context.Context, db *sql.DB, function string) (is bool, err error) {
	const query = "SELECT coalesce(bool_and(provolatile = 'i'), false) FROM pg_catalog.pg_proc WHERE proname = $1::name"
	err = db.QueryRowContext(ctx, query, function).Scan(&is)
	return is, err
}

func (p postgres) describe(ctx context.Context, db *sql.DB, table string) (*relation, error) {
	r, args := &relation{name: table, exactNames: true}, []any{p.quoteTable(table)}
	var isTable bool
	err := db.QueryRowContext(ctx, `SELECT relkind IN ('r', 'p'), relrowsecurity, row_security_active(oid)
		FROM pg_catalog.pg_class WHERE oid = to_regclass($1::text)`, args...).Scan(&isTable, &r.hasRowSecurity, &r.hidesRows)
	if errors.Is(err, sql.ErrNoRows) {
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	if !isTable {
		r.flaw = "is a view or a foreign table"
	}
	err = eachRow(ctx, db, postgresColumns, args, func(rows *sql.Rows) error {
		c, name := new(column), ""
		err := rows.Scan(&c.name, &c.typ, &name, &c.base, &c.isArray, &c.virtual, &c.loose)
		c.kind, c.bits = postgresKinds[name], map[string]int{"int2": 16, "int4": 32, "int8": 64}[name]
		c.ignoresCase, c.padded, c.isDay = name == "citext", name == "bpchar", name == "date"
		r.columns = append(r.columns, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, eachRow(ctx, db, postgresIndexes, args, func(rows *sql.Rows) error {
		var index, part, where string
		err := rows.Scan(&index, &part, &where)
		r.addIndexPart(index, tokenize(part), tokenize(where))
		return err
	})
}

var postgresKinds = map[string]kind{
	"int2": kindInteger, "int4": kindInteger, "int8": kindInteger, "bool": kindBool, "uuid": kindUUID, "enum": kindEnum,
	"text": kindText, "varchar": kindText, "bpchar": kindText, "citext": kindText, "json": kindJSON, "jsonb": kindJSON,
	"date": kindTime, "time": kindTime, "timetz": kindTime, "timestamp": kindTime, "timestamptz": kindTime,
	"daterange": kindTime, "tsrange": kindTime, "tstzrange": kindTime,
}

// postgresColumns follows each column's type through its domains and its array.
const postgresColumns = `WITH RECURSIVE layers (attnum, type, is_array) AS (
		SELECT attnum, atttypid, false FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass($1::text) AND attnum > 0 AND NOT attisdropped
		UNION ALL SELECT attnum, coalesce(nullif(typbasetype, 0), typelem), is_array OR typbasetype = 0
		FROM layers JOIN pg_catalog.pg_type t ON t.oid = type AND (typbasetype <> 0 OR typcategory = 'A'))
	SELECT attname::text, format_type(atttypid, atttypmod), CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END,
		typnamespace::regnamespace::text || '.' || quote_ident(typname), is_array, attgenerated = 'v',
		EXISTS (SELECT FROM pg_catalog.pg_collation c WHERE c.oid = attcollation AND NOT collisdeterministic)
	FROM layers JOIN pg_catalog.pg_attribute USING (attnum) JOIN pg_catalog.pg_type t ON t.oid = type AND typbasetype = 0 AND typcategory <> 'A'
	WHERE attrelid = to_regclass($1::text) ORDER BY attnum`

const postgresIndexes = `SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid, n, true), coalesce(pg_get_expr(indpred, indrelid), '')
	FROM pg_catalog.pg_index, generate_series(1, indnkeyatts) AS n
	WHERE indrelid = to_regclass($1::text) AND indisunique AND indisvalid ORDER BY indisprimary DESC, 1, n`
