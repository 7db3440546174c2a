package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// insertRows is the most rows that one statement of Add inserts.
	insertRows = 250
	argsPerRow = 3
)

// Change is something for [Outbox.Add] to invalidate. Make one with [Keys], [Tags] or [Clear].
type Change struct {
	cache string
	kind  string
	items []string
	err   error
}

// Keys is the change that invalidates keys of the named cache. Give them the cache's
// key type, or give their texts as strings.
func Keys[K comparable](cache string, list ...K) Change {
	change := Change{cache: cache, kind: kindKey}
	keyFormat, err := formatOf(reflect.TypeFor[K]())
	if err != nil {
		change.err = err
		return change
	}
	var invalid keys.Errors
	for _, key := range list {
		if id, err := keyFormat.ID(&key); !invalid.Add(err) {
			change.items = append(change.items, keyFormat.Text(id))
		}
	}
	change.err = invalid.Err()
	return change
}

// formats has a *keys.Format for each key type, since making one is slow.
var formats sync.Map

func formatOf(t reflect.Type) (*keys.Format, error) {
	if known, ok := formats.Load(t); ok {
		return known.(*keys.Format), nil
	}
	made, err := keys.NewFormat(t)
	if err == nil {
		formats.Store(t, made)
	}
	return made, err
}

// Tags is the change that invalidates the values of the named cache which carry one of the tags.
func Tags(cache string, tags ...string) Change {
	return Change{cache: cache, kind: kindTag, items: tags}
}

// Clear is the change that invalidates every key of the named cache.
func Clear(cache string) Change {
	return Change{cache: cache, kind: kindClear, items: []string{""}}
}

// Tx is a transaction, such as a *sql.Tx. With GORM, pass tx.Statement.ConnPool.
// With pgx, pass [Pgx](tx).
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Pgx makes a Tx of a pgx.Tx.
func Pgx[CommandTag any](tx interface {
	Exec(ctx context.Context, query string, args ...any) (CommandTag, error)
},
) Tx {
	return pgxTx[CommandTag](tx.Exec)
}

type pgxTx[CommandTag any] func(context.Context, string, ...any) (CommandTag, error)

func (exec pgxTx[CommandTag]) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	_, err := exec(ctx, query, args...)
	return driver.ResultNoRows, err
}

// Add writes changes to the outbox in tx. They are applied if tx commits,
// and not at all otherwise. If Add fails, roll tx back. It writes nothing if a key or a
// cache's name is invalid.
func (o *Outbox) Add(ctx context.Context, tx Tx, changes ...Change) error {
	var args []any
	var errs []error
	for _, change := range changes {
		if !format.ValidName(change.cache) {
			errs = append(errs, fmt.Errorf("outbox: cache name is %s, want %s", keys.Quote(change.cache), format.NameRule))
		}
		errs = append(errs, change.err)
		for _, item := range change.items {
			args = append(args, change.cache, change.kind, []byte(item))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for chunk := range slices.Chunk(args, insertRows*argsPerRow) {
		if _, err := tx.ExecContext(ctx, o.schema.insertOf(len(chunk)/argsPerRow), chunk...); err != nil {
			return fmt.Errorf("outbox: adding rows to %s: %w", o.cfg.Table, err)
		}
	}
	return nil
}

// insertOf returns a statement whose text depends only on the number of rows. Drivers and
// ORMs keep each text that they have prepared, and tracers record it.
func (s schema) insertOf(rows int) string {
	values := make([]string, rows)
	for i := range values {
		n := i * argsPerRow
		values[i] = fmt.Sprintf("(%s, %s, %s)", s.placeholder(n+1), s.placeholder(n+2), s.placeholder(n+3))
	}
	return s.insertHead() + " VALUES " + strings.Join(values, ", ")
}
