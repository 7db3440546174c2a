package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/tiered"
)

// errNotStarted matches ErrClosed, so that it does not count against the database.
var errNotStarted error = notStartedError{}

type notStartedError struct{}

func (notStartedError) Error() string {
	return "table: no call of Start has succeeded since this cache was declared"
}

func (notStartedError) Unwrap() error { return tiered.ErrClosed }

// load reads the values of keys, which is a []K, into found, which is a map[K]V.
func (d *declaration) load(ctx context.Context, keys, found reflect.Value) error {
	p := d.plan.Load()
	if p == nil {
		return errNotStarted
	}
	if empty := found.Type().Elem(); p.shape != shapeRow {
		value := reflect.Zero(empty)
		if p.shape == shapeList {
			value = reflect.MakeSlice(empty, 0, 0)
		}
		for _, key := range keys.Seq2() {
			found.SetMapIndex(key, value)
		}
	}
	held, args := p.heldKeys(keys)
	if len(args) == 0 {
		return nil
	}
	var values []reflect.Value
	err := d.db.read(ctx, func(ctx context.Context, conn Querier) (err error) {
		values, err = p.fetch(ctx, conn, args)
		return err
	})
	if err != nil {
		return fmt.Errorf("table: %v: %w", d, err)
	}
	for i, value := range values {
		if value.IsValid() {
			found.SetMapIndex(held.Index(i), value)
		}
	}
	return nil
}

// loadWith is load for a Batch. It calls query with a []K.
func (d *declaration) loadWith(ctx context.Context, keys reflect.Value, query func(context.Context, Querier, reflect.Value) error) error {
	p := d.plan.Load()
	if p == nil {
		return errNotStarted
	}
	held, args := p.heldKeys(keys)
	if len(args) == 0 {
		return nil
	}
	return d.db.read(ctx, func(ctx context.Context, conn Querier) error {
		if err := query(ctx, conn, held); err != nil {
			return err
		}
		return p.checkGuard(ctx, conn)
	})
}

// heldKeys returns the keys that the columns can hold, and the arguments for each.
func (p *plan) heldKeys(keys reflect.Value) (held reflect.Value, args [][]any) {
	held = reflect.MakeSlice(keys.Type(), 0, keys.Len())
	for _, key := range keys.Seq2() {
		parts := mapped(p.matches, func(m *match) any { return m.argument(key.Addr().UnsafePointer()) })
		if !slices.Contains(parts, nil) {
			held, args = reflect.Append(held, key), append(args, parts)
		}
	}
	return held, args
}

// fetch returns a value for each key, which is the zero Value if it has no row.
func (p *plan) fetch(ctx context.Context, conn Querier, keys [][]any) ([]reflect.Value, error) {
	query, args := p.statementFor(keys)
	values := make([]reflect.Value, len(keys))
	err := eachRow(ctx, conn, query, args, func(rows *sql.Rows) error {
		if p.shape == shapeCount {
			var at int
			var count int64
			err := rows.Scan(&at, &count)
			values[at] = reflect.ValueOf(count)
			return err
		}
		at, row, err := scanRow(rows, p.readings, p.row.typ)
		if errors.Is(err, errMisfit) { // That fails its own key alone.
			return fmt.Errorf("%w: %w", tiered.ErrInvalidKey, err)
		}
		if err != nil {
			return err
		}
		values[at], err = p.withRow(values[at], row)
		return err
	})
	return values, explainGuard(err)
}

// withRow adds a row to a key's value. Its errors have the cache halve the batch until that key is alone.
func (p *plan) withRow(value, row reflect.Value) (reflect.Value, error) {
	switch {
	case p.shape == shapeRow && value.IsValid():
		return value, fmt.Errorf("%w: it has several rows", tiered.ErrInvalidKey)
	case p.shape == shapeRow:
		return row, nil
	case !value.IsValid():
		value = reflect.Zero(reflect.SliceOf(p.row.typ))
	case value.Len() == p.maxRows():
		return value, fmt.Errorf("%w: %w, with over %d rows; raise MaxRows, or set Limit", tiered.ErrInvalidKey, ErrTooLong, p.maxRows())
	}
	return reflect.Append(value, row), nil
}

// try has the database judge the query, and reads one row to see that it fits the fields.
func (p *plan) try(ctx context.Context) error {
	if p.shape == shapeBatch {
		return nil
	}
	return p.db.readPrimary(ctx, func(ctx context.Context, conn Querier) error {
		_, err := p.fetch(ctx, conn, [][]any{make([]any, len(p.matches))})
		if err != nil || p.shape == shapeCount {
			return err
		}
		return eachRow(ctx, conn, "SELECT 0, "+p.selection()+" FROM "+p.table+" LIMIT 1", nil, func(rows *sql.Rows) error {
			_, _, err := scanRow(rows, p.readings, p.row.typ)
			return err
		})
	})
}

// read runs the queries of one load. It may call query again, which must then start afresh.
func (db *DB) read(ctx context.Context, query func(context.Context, Querier) error) error {
	var err error
	if db.fence != nil {
		err = db.fence.Read(ctx, query)
	} else {
		err = query(ctx, db.primary)
	}
	if sqlState(err) == outdatedStatement {
		err = db.readAfterMigration(ctx, query)
	}
	if sqlState(err) == untranslatable {
		return fmt.Errorf("%w: %w", tiered.ErrInvalidKey, err)
	}
	return err
}

// readPrimary is read for the queries that are no load, and must not use the replica.
func (db *DB) readPrimary(ctx context.Context, query func(context.Context, Querier) error) error {
	err := query(ctx, db.primary)
	if sqlState(err) == outdatedStatement {
		return db.readAfterMigration(ctx, query)
	}
	return err
}

// triesAfterMigration allows for two outdated statements in one read.
const triesAfterMigration = 3

// readAfterMigration repeats a read that met an outdated statement. Each connection of the pool may
// have its own, and drops it only by failing once, so all tries use the same connection.
func (db *DB) readAfterMigration(ctx context.Context, query func(context.Context, Querier) error) error {
	conn, err := db.primary.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for range triesAfterMigration {
		if err = query(ctx, conn); sqlState(err) != outdatedStatement {
			break
		}
	}
	return err
}

// These are PostgreSQL's codes.
const (
	outdatedStatement = "0A000" // A migration has changed a column's type. The driver has dropped the statement by now.
	untranslatable    = "22P05" // The database's encoding lacks a letter.
)

func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
