package outbox

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// queryTimeout ends a query whose connection has died in silence.
const queryTimeout = 5 * time.Second

// conn is a pool, a connection or a transaction.
type conn interface {
	Tx
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// client runs single statements, each for a bounded time.
type client struct {
	schema
	// lend calls use with what is to run one statement.
	lend func(ctx context.Context, use func(conn) error) error
}

func clientOn(s schema, c conn) client {
	return client{s, func(_ context.Context, use func(conn) error) error { return use(c) }}
}

func queryAll[T any](ctx context.Context, c client, scan func(*sql.Rows) (T, error), query string, args ...any) (list []T, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = c.lend(ctx, func(db conn) error {
		rows, err := db.QueryContext(ctx, c.bounded(query), args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			next, err := scan(rows)
			if err != nil {
				return err
			}
			list = append(list, next)
		}
		return rows.Err()
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}

// queryOne returns the first row's only value, or zero if there is no row.
func queryOne[T any](ctx context.Context, c client, query string, args ...any) (value T, err error) {
	list, err := queryAll(ctx, c, scanOne[T], query, args...)
	if len(list) > 0 {
		value = list[0]
	}
	return value, err
}

func scanOne[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

// fact is a row of a query that describes several kinds of thing.
type fact struct{ kind, name, value, detail string }

func scanFact(rows *sql.Rows) (fact, error) {
	var kind, name, value, detail sql.NullString
	err := rows.Scan(&kind, &name, &value, &detail)
	return fact{kind.String, name.String, value.String, detail.String}, err
}

// exec reports whether the statement changed any row.
func (c client) exec(ctx context.Context, statement string) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = c.lend(ctx, func(db conn) error {
		result, err := db.ExecContext(ctx, c.bounded(statement))
		if err != nil {
			return err
		}
		rows, err := result.RowsAffected()
		changed = rows > 0
		return err
	})
	if isLostRace(err) {
		return false, nil
	}
	return changed && err == nil, err
}

// isLostRace recognizes PostgreSQL's serialization failure. Above READ COMMITTED, that is how
// a statement learns that another process has changed a row first.
func isLostRace(err error) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && coded.SQLState() == "40001"
}
