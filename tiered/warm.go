package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// WarmOptions tunes Warm. The zero value works.
type WarmOptions struct {
	// BatchSize is how many keys are looked up and loaded at a time. The
	// default, and the most, is Config.MaxBatch or one second's worth of Rate.
	BatchSize int
	// Rate is the most keys loaded per second. By default Warm takes whatever
	// the limiter has to spare.
	Rate float64
	// MinRemaining has Warm load a fresh value again if it expires sooner than this.
	MinRemaining time.Duration
	// OnProgress is called after each batch, on Warm's own goroutine.
	OnProgress func(WarmProgress)
}

// WarmProgress counts keys. Seen is the sum of the others.
type WarmProgress struct {
	Seen    int
	Loaded  int
	Skipped int // Already fresh.
	Absent  int // The loader found no row.
	Failed  int
}

// Warm loads keys ahead of their readers, in constant memory and from the
// limiter's spare capacity. It skips those that are fresh, so a second run
// resumes the first. It loads under the same leases as a read, so it cannot undo
// an invalidation.
//
// It stops when ctx ends, keys yields an error, or the loader's breaker opens.
// Other failures are counted and passed over, and the first is returned at the end.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq2[K, error], opts WarmOptions) (WarmProgress, error) {
	var problems check.Fields
	check.NotNegative(&problems, "BatchSize", opts.BatchSize)
	check.Require(&problems, !math.IsNaN(opts.Rate), "Rate", opts.Rate, "a number")
	switch err := problems.Err("tiered: WarmOptions"); {
	case err != nil:
		return WarmProgress{}, err
	case c.closed.Load():
		return WarmProgress{}, ErrClosed
	case keys == nil:
		return WarmProgress{}, errors.New("tiered: Warm's keys is nil")
	case !c.loads.HasLoader():
		return WarmProgress{}, errors.New("tiered: Warm needs Config.Load or Config.LoadMany")
	}
	w := newWarming(&c.reader, opts)
	err := w.run(ctx, keys)
	if err == nil && w.firstFailure != nil {
		err = fmt.Errorf("tiered: Warm failed for %d keys, first with: %w", w.progress.Failed, w.firstFailure)
	}
	return w.progress, err
}

// warmRetry is Warm's pause after the limiter had nothing to spare.
const warmRetry = 50 * time.Millisecond

// warming is one call of Warm.
type warming[K comparable, V any] struct {
	reader   *reader[K, V]
	opts     WarmOptions
	waveSize int
	pace     *rate.Limiter

	progress     WarmProgress
	firstFailure error
	stop         error // Why Warm cannot go on, or nil.
}

func newWarming[K comparable, V any](rd *reader[K, V], opts WarmOptions) *warming[K, V] {
	opts.BatchSize = min(cmp.Or(opts.BatchSize, rd.maxBatch), rd.maxBatch)
	limit := rate.Inf
	if opts.Rate > 0 {
		limit = min(rate.Limit(opts.Rate), rate.Inf)
		opts.BatchSize = max(int(min(opts.Rate, float64(opts.BatchSize))), 1)
	}
	waveSize := min(rd.loads.WaveSize(), opts.BatchSize)
	return &warming[K, V]{reader: rd, opts: opts, waveSize: waveSize, pace: rate.NewLimiter(limit, waveSize)}
}

func (w *warming[K, V]) run(ctx context.Context, keys iter.Seq2[K, error]) error {
	var batch []K
	for key, err := range keys {
		if err != nil {
			return errors.Join(fmt.Errorf("tiered: Warm's keys: %w", err), w.warmBatch(ctx, batch))
		}
		batch = append(batch, w.reader.keys.Clone(key)) // The iterator may reuse its buffer.
		if len(batch) == w.opts.BatchSize {
			if err := w.warmBatch(ctx, batch); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return cmp.Or(w.warmBatch(ctx, batch), ctx.Err())
}

func (w *warming[K, V]) warmBatch(ctx context.Context, keys []K) error {
	if len(keys) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	if w.opts.OnProgress != nil {
		defer func() { w.opts.OnProgress(w.progress) }()
	}
	reads := w.reader.newReads(keys, forWarm)
	w.count(&w.progress.Skipped, len(keys)-len(reads)) // These were duplicates.
	for _, r := range reads {
		if r.finished() {
			w.record(ctx, r)
		}
	}
	w.reader.lookUp(ctx, reads, w.loadCold)
	return w.stop
}

// loadCold is Warm's step after Redis. It finishes every read.
func (w *warming[K, V]) loadCold(ctx context.Context, reads []*read[K, V]) {
	for _, r := range reads {
		if e, source := w.cached(r); e != nil && e.FreshUntil.Sub(mono.Now()) > max(w.opts.MinRemaining, 0) {
			r.answerFresh(e, source)
			w.record(ctx, r)
		}
	}
	for wave := range slices.Chunk(unfinished(reads), w.waveSize) {
		w.loadWave(ctx, wave)
	}
	for _, r := range unfinished(reads) {
		r.finish(canceled, w.stop)
	}
}

// cached returns the entry that Redis has for r, or L1's copy if Redis cannot be used.
func (w *warming[K, V]) cached(r *read[K, V]) (*local.Entry[V], Source) {
	if r.redis == redisUsable && !r.reply.Doubtful {
		return w.reader.codec.Decode(&r.reply.KeyState, r.reply.asked), SourceL2
	}
	r.stopUsingRedis()
	e := w.reader.local.Servable(r.id, mono.Now())
	return e, SourceL1
}

// loadWave loads a wave, and asks again for as long as there is no capacity to spare.
// It leaves reads unfinished only if Warm must stop.
func (w *warming[K, V]) loadWave(ctx context.Context, wave []*read[K, V]) {
	pause := w.pace.ReserveN(time.Now(), len(wave)).Delay()
	for ; len(wave) > 0 && w.stop == nil; pause = warmRetry {
		if pause > 0 {
			select { // If the pause is cut short, loadAt gives the reads the reason.
			case <-time.After(pause):
			case <-ctx.Done():
			case <-w.reader.closing:
			}
		}
		w.reader.loadAt(ctx, wave, load.Warm)
		for _, r := range wave {
			if errors.Is(r.err, seam.ErrNoPlace) || errors.Is(r.err, seam.ErrQueueFull) {
				r.reopen()
			} else if r.finished() {
				w.record(ctx, r)
			}
		}
		wave = unfinished(wave)
	}
}

// record counts a finished read, or notes that Warm cannot go on.
func (w *warming[K, V]) record(ctx context.Context, r *read[K, V]) {
	switch {
	case w.stop != nil:
	case r.err != nil && ctx.Err() != nil:
		w.stop = ctx.Err()
	case errors.Is(r.err, ErrClosed):
		w.stop = ErrClosed
	case errors.Is(r.err, load.ErrBreakerOpen):
		w.stop = errors.Join(r.err, w.firstFailure)
	case r.err != nil:
		w.count(&w.progress.Failed, 1)
		w.firstFailure = cmp.Or(w.firstFailure, r.err)
	case r.answer.source != SourceLoader:
		w.count(&w.progress.Skipped, 1)
	case r.isAbsent():
		w.count(&w.progress.Absent, 1)
	default:
		w.count(&w.progress.Loaded, 1)
	}
}

func (w *warming[K, V]) count(outcome *int, n int) {
	*outcome += n
	w.progress.Seen += n
}
