package table

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

type mysql struct{}

func (mysql) quote(name string) string      { return quoted("`", name) }
func (mysql) quoteTable(name string) string { return quoted("`", name) }
func (mysql) placeholder(int) string        { return "?" }

func (mysql) rows(rows []string) string { return "SELECT " + strings.Join(rows, " UNION ALL SELECT ") }

// parameter gives a text its column's collation. It is NULL if the character set lacks one of
// its letters, which would otherwise fail the batch or turn into a question mark.
func (mysql) parameter(m *match, bind func() string) string {
	switch c := m.column; {
	case m.each:
		return "CAST(" + bind() + " AS BINARY)"
	case c.kind == kindInteger && strings.Contains(c.typ, "unsigned"): // MySQL would take the bare parameter for a signed one.
		return "CAST(CAST(" + bind() + " AS CHAR) AS UNSIGNED)"
	case c.kind == kindInteger:
		return "CAST(" + bind() + " AS SIGNED)"
	case c.kind == kindUUID:
		return "CAST(" + bind() + " AS UUID)"
	case c.isDay:
		return "CAST(" + bind() + " AS DATE)"
	case c.charset == "":
		return "CAST(" + bind() + " AS BINARY)"
	case c.charset == "utf8mb4":
		return c.converted(bind())
	default:
		return fmt.Sprintf("CASE WHEN CAST(CONVERT(%s USING utf8mb4) AS BINARY) = CAST(%s AS BINARY) THEN %s END", c.converted(bind()), bind(), c.converted(bind()))
	}
}

// converted gives a parameter the collation of a MySQL column. A direct conversion would fail for a letter that the column lacks.
func (c *column) converted(placeholder string) string {
	return fmt.Sprintf("CONVERT(CONVERT(%s USING utf8mb4) USING %s) COLLATE %s", placeholder, c.charset, c.collation)
}

func (mysql) equals(m *match, value func() string) string {
	switch {
	case m.each:
		array, element := m.quoted, "tiercache_element"
		if m.column.kind == kindText { // One row that is no JSON would fail every key.
			array = fmt.Sprintf("IF(JSON_VALID(%s), %[1]s, '[]')", array)
		}
		if m.fold {
			element = "LOWER(" + element + ")"
		}
		// MySQL may turn an EXISTS into a join that loses the reference to the row.
		return fmt.Sprintf("(SELECT count(*) FROM JSON_TABLE(%s, '$[*]' COLUMNS (tiercache_element text CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$')) "+
			"AS tiercache_elements WHERE CAST(%s AS BINARY) = %s) > 0", array, element, value())
	case m.column.kind == kindEnum: // It would also be found by its number, and in any letter case.
		return fmt.Sprintf("%s = %s AND CAST(%[1]s AS BINARY) = CAST(%[3]s AS BINARY)", m.quoted, value(), value())
	}
	return m.subject() + " = " + value()
}

func (mysql) checkSession(ctx context.Context, db *sql.DB, m *mistakes) error {
	const query = "SHOW SESSION VARIABLES WHERE variable_name IN ('autocommit', 'transaction_isolation', 'tx_isolation', 'character_set_client')"
	return eachRow(ctx, db, query, nil, func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		m.addIf(value == "OFF" || value == "READ-UNCOMMITTED", "the connections have %s = %s, so a load might not read what is committed", name, value)
		m.addIf(name == "character_set_client" && value != "utf8mb4", "the connections have the character set %s, and keys need utf8mb4", value)
		return err
	})
}

func (mysql) settings() string { return "SELECT @@session.time_zone" }

// isImmutable does not believe DETERMINISTIC, which such a function may be while it reads a table.
func (mysql) isImmutable(context.Context, *sql.DB, string) (bool, error) { return false, nil }

func (mysql) describe(ctx context.Context, db *sql.DB, table string) (*relation, error) {
	const ofTable = " WHERE table_schema = DATABASE() AND table_name = ?"
	r, args := &relation{name: table}, []any{table}
	err := eachRow(ctx, db, "SELECT coalesce(engine, 'a view') FROM information_schema.tables"+ofTable, args, func(rows *sql.Rows) error {
		var engine string
		err := rows.Scan(&engine)
		if engine != "InnoDB" {
			r.flaw = "is " + engine + " and not InnoDB"
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	const columns = `SELECT column_name, column_type, data_type, coalesce(character_set_name, ''), coalesce(collation_name, ''), extra LIKE '%VIRTUAL%',
		coalesce(generation_expression, '') FROM information_schema.columns` + ofTable + " ORDER BY ordinal_position"
	err = eachRow(ctx, db, columns, args, func(rows *sql.Rows) error {
		c, name, expression := new(column), "", ""
		err := rows.Scan(&c.name, &c.typ, &name, &c.charset, &c.collation, &c.virtual, &expression)
		c.followsClock = c.virtual && readsClock(tokenize(expression))
		if c.kind = mysqlKinds[name]; c.typ == "binary(16)" {
			c.kind = kindBytes
		}
		c.isDay = name == "date"
		c.loose = c.kind == kindText && c.collation != "" && !strings.HasSuffix(c.collation, "_nopad_bin") && !strings.HasSuffix(c.collation, "_0900_bin")
		r.columns = append(r.columns, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	// MariaDB's JSON is a text with a check. Only MariaDB runs what is in the first comment, and only MySQL the second.
	const checks = "SELECT '' FROM DUAL WHERE ? IS NULL /*M! UNION ALL SELECT check_clause FROM information_schema.check_constraints " +
		"WHERE constraint_schema = DATABASE() AND table_name = _utf8mb4 X'%x' */"
	err = eachRow(ctx, db, fmt.Sprintf(checks, table), args, func(rows *sql.Rows) error {
		var check string
		err := rows.Scan(&check)
		r.noteJSON(tokenize(check))
		return err
	})
	if err != nil {
		return nil, err
	}
	const indexes = "SELECT index_name, coalesce(concat('`', column_name, '`') /*!80013 , expression */, '') FROM information_schema.statistics" +
		ofTable + " AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
	return r, eachRow(ctx, db, indexes, args, func(rows *sql.Rows) error {
		var index, part string
		err := rows.Scan(&index, &part)
		r.addIndexPart(index, tokenize(part), nil)
		return err
	})
}

var mysqlKinds = map[string]kind{
	"tinyint": kindInteger, "smallint": kindInteger, "mediumint": kindInteger, "int": kindInteger, "bigint": kindInteger,
	"char": kindText, "varchar": kindText, "varbinary": kindText, "tinytext": kindText, "text": kindText, "mediumtext": kindText, "longtext": kindText,
	"enum": kindEnum, "uuid": kindUUID, "json": kindJSON, "date": kindTime, "datetime": kindTime, "timestamp": kindTime,
}
