package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value/codecs"
)

// writer owns Invalidate, InvalidateTags, Clear and Set.
// It may write to the local tier and to Redis. It never reads or loads.
type writer struct {
	name   string
	keys   keyFormat
	strict bool
	codec  *entries.Codec
	closed *atomic.Bool

	local *local.Tier
	// A cache with Redis hands each write to the store, which puts it in the journal and
	// then calls the listener. A cache without Redis calls the listener itself.
	redis redisWrites // Nil if the cache has none.
	here  seam.Listener
}

// redisWrites is the part of seam.Remote that the writer uses.
type redisWrites interface {
	Write(ctx context.Context, change seam.Change) (delivered bool, err error)
	Set(ctx context.Context, key *seam.KeyState) error
}

// Invalidate invalidates the valid keys, and returns an error that names the others.
func (c *Cache) Invalidate(ctx context.Context, keys []any) error {
	texts, invalid := c.writer.textsOf(keys)
	err := c.Write(ctx, seam.Change{Keys: texts})
	if invalid != nil {
		return errors.Join(invalid, err)
	}
	return err
}

// Write makes a change in every process.
func (c *Cache) Write(ctx context.Context, change seam.Change) error {
	return c.writer.invalidate(ctx, change)
}

// Set replaces key's value in every process.
func (c *Cache) Set(ctx context.Context, key, value any) error { return c.writer.set(ctx, key, value) }

// textsOf returns the texts of the valid keys, and an error that names the others.
func (w *writer) textsOf(list []any) ([]string, error) {
	var invalid keys.Errors
	texts := make([]string, 0, len(list))
	for _, key := range list {
		if id, err := w.keys.ID(w.keys.Normalize(key)); !invalid.Add(err) {
			texts = append(texts, w.ownText(id))
		}
	}
	return texts, invalid.Err()
}

// ownText returns a key's text in memory that is not the caller's. The journal
// keeps it after the call has returned, when the caller may reuse its buffer.
func (w *writer) ownText(id keys.ID) string { return w.keys.Text(w.keys.Own(id)) }

// invalidate makes a change in every process.
func (w *writer) invalidate(ctx context.Context, ch seam.Change) error {
	if w.closed.Load() {
		return ErrClosed
	}
	delivered, err := w.apply(ctx, ch)
	if err == nil && !delivered && w.strict {
		return ErrDeferred
	}
	return err
}

// apply invalidates in this process, and through Redis if there is one.
func (w *writer) apply(ctx context.Context, ch seam.Change) (delivered bool, err error) {
	if w.redis == nil {
		w.here.Apply(ch.InEveryZone())
		return true, nil
	}
	delivered, err = w.redis.Write(ctx, ch)
	if err != nil { // A store fails a write only when it is closed.
		return false, fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return delivered, nil
}

func (w *writer) set(ctx context.Context, key any, value any) error {
	key = w.keys.Normalize(key)
	id, err := w.keys.Identity(key)
	switch {
	case w.closed.Load():
		return ErrClosed
	case w.strict:
		return errStrictSet
	case err != nil:
		return err
	}
	text := w.ownText(id.ID)
	ch := seam.Change{Keys: []string{text}}
	if w.codec.HasInputs.Load() { // Nothing would say when the value ends.
		return w.invalidate(ctx, ch)
	}
	if _, hasTime := keys.InUTC(text); hasTime { // The value replaces only the entry in the key's own zone.
		if err := w.invalidate(ctx, ch); err != nil {
			return err
		}
	}
	forRedis, e, err := w.codec.Encode(entries.Key{Value: key, Text: text, Variant: id.Variant}, value, w.local.Now())
	if err != nil { // The row has changed all the same, so the old value must go.
		err = codecs.Wrap(fmt.Sprintf("tiered: cache %q: setting a key", w.name), err)
		if invalidateErr := w.invalidate(ctx, ch); invalidateErr != nil {
			return errors.Join(err, invalidateErr)
		}
		return err
	}
	if w.redis == nil {
		w.here.Apply(ch)
		w.local.Replace(id.ID, e)
	} else {
		// The store drops the key once for this write. If it is dropped more often,
		// another write has overlapped this one, and L1 must not get the value.
		drops := w.local.Drops(id.ID) + 1
		w.local.Detach(id.ID)
		if err := w.redis.Set(ctx, &seam.KeyState{Key: text, Variant: w.keys.storedVariant(key, id), Entry: forRedis}); err != nil {
			return fmt.Errorf("%w: %w", ErrClosed, err)
		}
		w.local.Fill(id, e, drops)
	}
	return nil
}

func (w *writer) repair(ctx context.Context, text string) {
	// An error says that the cache is closed, or that the journal will deliver the write.
	_ = w.invalidate(ctx, seam.Change{Keys: []string{text}})
}
