package load

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/keys"
)

const notFoundInBatchWarning = "LoadMany returned an error that says that a row is missing, so its batch is halved until that row is found. " +
	"To save those calls, leave a missing row out of the map and return no error."

// Row is a value that LoadMany has returned, with its key.
type Row struct{ Key, Value any }

// loadRows runs the user's code. It may outlive the flights, so it uses only those
// of their fields that no longer change.
func (r *Runner) loadRows(ctx context.Context, c *call) ([]row, error) {
	values, err := r.query(ctx, c)
	switch {
	case err == nil:
	case !r.isNotFound(err):
		return nil, err
	case len(c.flights) > 1 && !speaksOfWholeBatch(err, &c.inputs):
		r.cfg.Cache.Warnings.Add(notFoundInBatchWarning)
		return nil, errSomeAbsent
	}
	rows := make([]row, len(c.flights))
	for i, f := range c.flights {
		row := &rows[i]
		if values[i] != nil {
			row.forRedis, row.entry, row.err = r.cfg.Codec.Encode(f.miss.key(), values[i], c.asked)
		} else {
			row.forRedis, row.entry = r.cfg.Codec.EncodeAbsence(f.miss.key(), c.asked)
		}
	}
	return rows, nil
}

func (r *Runner) isNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, sql.ErrNoRows) || (r.cfg.IsNotFound != nil && r.cfg.IsNotFound(err))
}

// speaksOfWholeBatch reports whether err is the loader's own bare ErrNotFound. Any other
// such error comes from the query for one row, or from a cache that the loader read.
func speaksOfWholeBatch(err error, in *inputs) bool {
	return err == ErrNotFound && !in.sawAbsence.Load() //nolint:errorlint // A wrapped one does not.
}

// usesLoadMany reports whether a call for flights goes to Config.LoadMany.
func (r *Runner) usesLoadMany(flights []*Flight) bool {
	first := flights[0]
	return first.load == nil && r.cfg.LoadMany != nil && (r.cfg.Load == nil || len(flights) > 1 || first.miss.OneOfMany)
}

// query makes the one call to the database, and returns a value or nil for each flight.
func (r *Runner) query(ctx context.Context, c *call) ([]any, error) {
	defer c.permit.Release()
	values, err := r.askLoader(ctx, c)
	// A quick error must not pass for a quick database, but a timeout shows a slow one.
	if err != nil && !isTimeout(err) && !r.isNotFound(err) {
		c.permit.Discount()
	}
	return values, err
}

func (r *Runner) askLoader(ctx context.Context, c *call) ([]any, error) {
	if r.usesLoadMany(c.flights) {
		wanted := make([]any, len(c.flights))
		for i, f := range c.flights {
			wanted[i] = f.miss.Key
		}
		rows, err := r.cfg.LoadMany(ctx, wanted)
		if err != nil && !r.isNotFound(err) {
			return nil, err
		}
		values, mismatch := r.match(c.flights, rows)
		return values, cmp.Or(mismatch, err)
	}
	var value any
	var err error
	if only := c.flights[0]; only.load != nil {
		value, err = only.load(ctx)
	} else {
		value, err = r.cfg.Load(ctx, only.miss.Key)
	}
	if err != nil {
		value = nil
	}
	return []any{value}, err
}

// match returns each flight's value among rows, or nil. It goes by the keys' identities, since
// == tells apart two time.Time values whose locations are equal but were loaded twice.
func (r *Runner) match(flights []*Flight, rows []Row) ([]any, error) {
	byKey := make(map[keys.Identity]any, len(flights))
	for _, f := range flights { // A key has two flights if it was set while the first one queued.
		byKey[f.miss.ID] = nil
	}
	claim := func(key, value any) bool {
		id, err := r.cfg.Keys.Identity(key)
		have, asked := byKey[id]
		if asked && err == nil && have == nil {
			byKey[id] = value
		}
		return asked && err == nil
	}
	// A row under the very key that was asked for comes before one under another spelling.
	rows = slices.DeleteFunc(rows, func(row Row) bool { return claim(row.Key, row.Value) })
	rows = slices.DeleteFunc(rows, func(row Row) bool { return claim(r.cfg.Normalize(row.Key), row.Value) })
	values := make([]any, len(flights))
	for i, f := range flights {
		values[i] = byKey[f.miss.ID]
	}
	if r.cfg.Keys.HasSpellings() && slices.Contains(values, nil) && (len(rows) > 0 || mayShareARow(flights, values)) {
		return nil, errOtherSpelling
	}
	return values, nil
}

// mayShareARow reports whether a key without a value may be another spelling of one that has a
// value. The database would have returned their row only once.
func mayShareARow(flights []*Flight, values []any) bool {
	found := make(map[string]bool, len(flights))
	for i, f := range flights {
		text, _ := keys.InUTC(f.miss.Text)
		text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
		if other, seen := found[text]; seen && other != (values[i] != nil) {
			return true
		}
		found[text] = values[i] != nil
	}
	return false
}
