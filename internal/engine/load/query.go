package load

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/keys"
)

const (
	notFoundInBatchWarning = "LoadMany returned an error that says that a row is missing, so its batch is halved until that row is found. " +
		"To save those calls, leave a missing row out of the map and return no error."
	unaskedRowsWarning = "LoadMany left out keys that it was asked for, and returned rows under keys that nobody asked for. " +
		"The missing keys are cached as not found. If the database spells a key differently, in its case, padding or time zone, " +
		"put each row under the key as it was asked for."
)

// answer is what the loader said about one key.
type answer[V any] struct {
	value V
	found bool
}

// loadRows runs the user's code. It may outlive the flights, so it uses only those
// of their fields that never change.
func (r *Runner[K, V]) loadRows(ctx context.Context, c *call[K, V]) ([]row[V], error) {
	answers, err := r.query(ctx, c)
	switch {
	case err == nil:
	case !r.isNotFound(err):
		return nil, err
	case len(c.flights) > 1 && !speaksOfWholeBatch(err, &c.inputs):
		r.cfg.Cache.Warnings.Add(notFoundInBatchWarning)
		return nil, errSomeAbsent
	}
	rows := make([]row[V], len(c.flights))
	for i, f := range c.flights {
		row, variant := &rows[i], f.miss.ID.Variant
		if answers[i].found {
			row.forRedis, row.entry, row.err = r.cfg.Codec.Encode(f.miss.Key, variant, answers[i].value, c.asked)
		} else {
			row.forRedis, row.entry = r.cfg.Codec.EncodeAbsence(variant, c.asked)
		}
	}
	return rows, nil
}

func (r *Runner[K, V]) isNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, sql.ErrNoRows) || (r.cfg.IsNotFound != nil && r.cfg.IsNotFound(err))
}

// speaksOfWholeBatch reports whether err is the loader's own bare ErrNotFound. Any other
// such error comes from the query for one row, or from a cache that the loader read.
func speaksOfWholeBatch(err error, in *inputs) bool {
	return err == ErrNotFound && !in.sawAbsence.Load() //nolint:errorlint // A wrapped one does not.
}

// usesLoadMany reports whether a call for flights goes to Config.LoadMany.
func (r *Runner[K, V]) usesLoadMany(flights []*Flight[K, V]) bool {
	first := &flights[0].miss
	return first.Load == nil && r.cfg.LoadMany != nil && (r.cfg.Load == nil || len(flights) > 1 || first.OneOfMany)
}

// query makes the one call to the database, and returns an answer for each flight.
func (r *Runner[K, V]) query(ctx context.Context, c *call[K, V]) ([]answer[V], error) {
	defer c.permit.Release()
	c.permit.Spend(len(c.flights))
	answers, err := r.askLoader(ctx, c)
	// A quick error must not pass for a quick database, but a timeout shows a slow one.
	if err != nil && !isTimeout(err) && !r.isNotFound(err) {
		c.permit.Discount()
	}
	return answers, err
}

func (r *Runner[K, V]) askLoader(ctx context.Context, c *call[K, V]) ([]answer[V], error) {
	if r.usesLoadMany(c.flights) {
		wanted := make([]K, len(c.flights))
		for i, f := range c.flights {
			wanted[i] = f.miss.Key
		}
		values, err := r.cfg.LoadMany(ctx, wanted)
		return r.match(c.flights, values), err
	}
	var value V
	var err error
	if only := &c.flights[0].miss; only.Load != nil {
		value, err = only.Load(ctx)
	} else {
		value, err = r.cfg.Load(ctx, only.Key)
	}
	return []answer[V]{{value, err == nil}}, err
}

// match finds each flight's row among values.
func (r *Runner[K, V]) match(flights []*Flight[K, V], values map[K]V) []answer[V] {
	answers := make([]answer[V], len(flights))
	matched := 0
	for i, f := range flights {
		if value, found := values[f.miss.Key]; found {
			answers[i] = answer[V]{value, true}
			matched++
		}
	}
	if matched == len(flights) || rowsTaken(flights, answers) == len(values) {
		return answers
	}

	// Keys can be the same to the cache although == tells them apart, as it does two
	// time.Time values whose locations are equal but were loaded twice.
	unclaimed := make(map[keys.Identity]V, len(values))
	unasked := false
	for key, value := range values {
		if id, err := r.cfg.Keys.Identity(key); err == nil {
			unclaimed[id] = value
		} else {
			unasked = true
		}
	}
	for i, f := range flights {
		if value, found := unclaimed[f.miss.ID]; found && !answers[i].found {
			answers[i] = answer[V]{value, true}
			matched++
		}
	}
	for _, f := range flights {
		delete(unclaimed, f.miss.ID)
	}
	if (unasked || len(unclaimed) > 0) && matched < len(flights) {
		r.cfg.Cache.Warnings.Add(unaskedRowsWarning)
	}
	return answers
}

// rowsTaken returns how many different rows are among answers, or fewer if two keys have one
// hash. A key can have two flights in a call, if it was invalidated while the first one queued.
func rowsTaken[K comparable, V any](flights []*Flight[K, V], answers []answer[V]) int {
	hashes := make([]uint64, 0, len(flights))
	for i, f := range flights {
		if answers[i].found {
			hashes = append(hashes, f.miss.ID.Hash)
		}
	}
	slices.Sort(hashes)
	return len(slices.Compact(hashes))
}
