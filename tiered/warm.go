package tiered

import (
	"context"
	"iter"
	"time"

	"github.com/tiercache/tiercache/internal/engine"
	keyformat "github.com/tiercache/tiercache/internal/keys"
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
	var pointers iter.Seq2[any, error]
	if keys != nil {
		pointers = keyformat.Pointers(keys)
	}
	return warm(ctx, c.engine, pointers, opts)
}

func warm(ctx context.Context, e *engine.Cache, keys iter.Seq2[any, error], opts WarmOptions) (WarmProgress, error) {
	erased := engine.WarmOptions{BatchSize: opts.BatchSize, Rate: opts.Rate, MinRemaining: opts.MinRemaining}
	if opts.OnProgress != nil {
		erased.OnProgress = func(p engine.WarmProgress) { opts.OnProgress(WarmProgress(p)) }
	}
	progress, err := e.Warm(ctx, keys, erased)
	return WarmProgress(progress), err
}
