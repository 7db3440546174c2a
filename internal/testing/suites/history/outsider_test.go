package history_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/l2"
)

// outsider is a writer that has none of its fleet's caches. It knows only the name of the
// one for rows, and neither its ReplicaLag nor what is built from it.
type outsider struct {
	*member
	// usesJobs says that each write gets a store of its own, which is closed at once.
	usesJobs bool
	jobs     atomic.Int64 // Those that delivered their write.
}

// write reports whether the write is known to be delivered.
func (o *outsider) write(ctx context.Context, cache, call string, keys []int) (delivered bool, err error) {
	if o.usesJobs {
		job, err := l2.New(o.Client, l2.Config{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return false, err
		}
		err = writeThrough(ctx, job, cache, call, keys)
		if lost := job.Close(); err != nil {
			return false, err
		} else if lost == nil {
			o.jobs.Add(1)
			return true, nil
		}
		// The job has said that it lost the write, so a store that lasts takes over.
	}
	if err := writeThrough(ctx, o.Store, cache, call, keys); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	return o.Store.Flush(ctx) == nil, nil
}

func writeThrough(ctx context.Context, store *l2.Store, cache, call string, keys []int) error {
	switch call {
	case "Clear":
		return store.Clear(ctx, cache)
	case "InvalidateTags":
		return store.InvalidateTags(ctx, cache, harness.TagOf(keys[0]))
	}
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = strconv.Itoa(key)
	}
	return store.Invalidate(ctx, cache, texts...)
}
