package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/repeat"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/keys"
)

// writer owns Invalidate, InvalidateTags, Clear and Set, and their delayed repeats.
// It may write to the local tier and to Redis. It never reads or loads.
type writer[K comparable, V any] struct {
	name   string
	keys   keys.Format[K]
	strict bool
	codec  *entryCodec[K, V]
	closed *atomic.Bool

	local *localTier[K, V]
	// A cache with Redis hands each write to the store, which puts it in the journal and
	// then calls the listener. A cache without Redis calls the listener itself.
	redis   redisWrites // Nil if the cache has none.
	here    seam.Listener
	repeats *repeat.Queue // Nil without Config.ReplicaLag.
}

// redisWrites is the part of seam.Remote that the writer uses.
type redisWrites interface {
	Write(ctx context.Context, change seam.Change) (delivered bool, err error)
	Set(ctx context.Context, key *seam.KeyState) error
}

// textsOf returns the texts of the valid keys, and an error that names the others.
func (w *writer[K, V]) textsOf(list []K) ([]string, error) {
	var invalid keys.Errors
	texts := make([]string, 0, len(list))
	for _, key := range list {
		if id, err := w.keys.ID(key); !invalid.Add(err) {
			texts = append(texts, w.ownText(key, id))
		}
	}
	return texts, invalid.Err()
}

// ownText returns key's text in memory that is not the caller's. The journal and the
// repeats keep it after the call has returned, when the caller may reuse its buffer.
func (w *writer[K, V]) ownText(key K, id keys.ID) string { return w.keys.Text(w.keys.Own(key, id)) }

// invalidate applies ch now, and again after ReplicaLag.
func (w *writer[K, V]) invalidate(ctx context.Context, ch seam.Change) error {
	if w.closed.Load() {
		return ErrClosed
	}
	delivered, err := w.apply(ctx, ch)
	w.repeats.Add(ch)
	if err == nil && !delivered && w.strict {
		return ErrDeferred
	}
	return err
}

// apply invalidates in this process, and through Redis if there is one.
func (w *writer[K, V]) apply(ctx context.Context, ch seam.Change) (delivered bool, err error) {
	if w.redis == nil {
		w.here.Apply(ch)
		return true, nil
	}
	delivered, err = w.redis.Write(ctx, ch)
	if err != nil { // A store fails a write only when it is closed.
		return false, fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return delivered, nil
}

func (w *writer[K, V]) set(ctx context.Context, key K, value V) error {
	id, err := w.keys.Identity(key)
	switch {
	case w.closed.Load():
		return ErrClosed
	case w.strict:
		return errStrictSet
	case err != nil:
		return err
	}
	text := w.ownText(key, id.ID)
	ch := seam.Change{Keys: []string{text}}
	forRedis, e, err := w.codec.Encode(key, id.Variant, value, w.local.Now())
	if err != nil { // The row has changed all the same, so the old value must go.
		err = load.Wrap(fmt.Sprintf("tiered: cache %q: setting %s", w.name, keys.Quote(text)), err)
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
		if err := w.redis.Set(ctx, &seam.KeyState{Key: text, Variant: id.Variant, Entry: forRedis}); err != nil {
			return fmt.Errorf("%w: %w", ErrClosed, err)
		}
		w.local.Fill(id, e, drops)
	}
	w.repeats.Add(ch)
	return nil
}

// applyAgain is for the repeat of a write.
func (w *writer[K, V]) applyAgain(ch seam.Change) error {
	_, err := w.apply(context.Background(), ch)
	return err
}
