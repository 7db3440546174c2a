package engine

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
	"github.com/tiercache/tiercache/internal/keys"
)

// WarmOptions is tiered.WarmOptions, which documents it.
type WarmOptions struct {
	BatchSize    int
	Rate         float64
	MinRemaining time.Duration
	OnProgress   func(WarmProgress)
}

// WarmProgress is tiered.WarmProgress, which documents it.
type WarmProgress struct{ Seen, Loaded, Skipped, Absent, Failed int }

// Warm loads keys ahead of their readers. Each pointer need be valid only until the next.
func (c *Cache) Warm(ctx context.Context, keys iter.Seq2[any, error], opts WarmOptions) (WarmProgress, error) {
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
type warming struct {
	reader   *reader
	opts     WarmOptions
	waveSize int
	pace     *rate.Limiter

	progress     WarmProgress
	firstFailure error
	stop         error // Why Warm cannot go on, or nil.
}

func newWarming(rd *reader, opts WarmOptions) *warming {
	opts.BatchSize = min(cmp.Or(opts.BatchSize, rd.maxBatch), rd.maxBatch)
	limit := rate.Inf
	if opts.Rate > 0 {
		limit = min(rate.Limit(opts.Rate), rate.Inf)
		opts.BatchSize = max(int(min(opts.Rate, float64(opts.BatchSize))), 1)
	}
	waveSize := min(rd.loads.WaveSize(), opts.BatchSize)
	return &warming{reader: rd, opts: opts, waveSize: waveSize, pace: rate.NewLimiter(limit, waveSize)}
}

func (w *warming) run(ctx context.Context, keys iter.Seq2[any, error]) error {
	var batch []any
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

func (w *warming) warmBatch(ctx context.Context, batch []any) error {
	if len(batch) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	if w.opts.OnProgress != nil {
		defer func() { w.opts.OnProgress(w.progress) }()
	}
	seen := make(map[keys.Identity]bool, len(batch))
	reads := slices.DeleteFunc(w.reader.newReads(batch, forWarm), func(r *read) bool {
		isDuplicate := seen[r.id] && !r.finished()
		seen[r.id] = seen[r.id] || !r.finished()
		return isDuplicate
	})
	w.count(&w.progress.Skipped, len(batch)-len(reads)) // These were duplicates.
	for _, r := range reads {
		if r.finished() {
			w.record(ctx, r)
		}
	}
	w.reader.lookUp(ctx, reads, w.loadCold)
	return w.stop
}

// loadCold is Warm's step after Redis. It finishes every read.
func (w *warming) loadCold(ctx context.Context, reads []*read) {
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
func (w *warming) cached(r *read) (*local.Entry, Source) {
	if r.redis == redisUsable && !r.reply.Doubtful {
		if r.reply.found.Stale {
			return nil, SourceL2
		}
		return r.reply.found.Entry, SourceL2
	}
	r.stopUsingRedis()
	e := w.reader.local.Servable(r.id, mono.Now())
	return e, SourceL1
}

// loadWave loads a wave, and asks again for as long as there is no capacity to spare.
// It leaves reads unfinished only if Warm must stop.
func (w *warming) loadWave(ctx context.Context, wave []*read) {
	pause := w.pace.ReserveN(time.Now(), len(wave)).Delay()
	for ; len(wave) > 0 && w.stop == nil; pause = warmRetry {
		// What is loaded while a replica may be behind would not last.
		if pause = max(pause, w.reader.lag.LeftForAll()); pause > 0 {
			select { // If the pause is cut short, loadAt gives the reads the reason.
			case <-time.After(pause):
			case <-ctx.Done():
			case <-w.reader.closing:
			}
		}
		if w.reader.lag.LeftForAll() > 0 && ctx.Err() == nil && !w.reader.closed.Load() {
			continue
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
func (w *warming) record(ctx context.Context, r *read) {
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

func (w *warming) count(outcome *int, n int) {
	*outcome += n
	w.progress.Seen += n
}
