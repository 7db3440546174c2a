package harness

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// PairRows is the size of a pair's database. The last row starts out missing.
const (
	PairRows   = 200
	MissingRow = PairRows - 1
)

// Pair is two processes with tags and a filter: one that writes and one that reads.
type Pair struct {
	Writer, Reader *Process
	DB             *Database
}

// StartPair gives each process a client of its own, and waits until both are ready.
func StartPair[C redis.UniversalClient](tb testing.TB, connect func() C, store l2.Config, options ...func(*Settings)) Pair {
	tb.Helper()
	db := NewDatabase(PairRows)
	db.Commit(MissingRow, true)
	s := Settings{Store: store, Batched: true}
	s.Cache.Tags = func(key int, _ Row) []string { return []string{TagOf(key)} }
	s.Cache.Bloom = filterOf(db)
	for _, option := range options {
		option(&s)
	}
	start := func() *Process {
		client := connect()
		tb.Cleanup(func() { _ = client.Close() })
		return StartProcess(tb, client, db, s)
	}
	p := Pair{start(), start(), db}
	WaitReady(tb, p.Writer, p.Reader)
	return p
}

func filterOf(db *Database) *bloom.Config[int] {
	return &bloom.Config[int]{Keys: db.Keys, Capacity: 10_000, VerifyRate: -1}
}

// Write updates rows and invalidates them.
func (p Pair) Write(tb testing.TB, keys ...int) {
	tb.Helper()
	for _, key := range keys {
		p.DB.Update(key)
	}
	Must(tb, p.Writer.Invalidate(tb.Context(), keys...))
}

// AwaitRows waits until the reader gets the latest version of each key, as a
// fresh value. The text of after names the preceding step, for the failure
// message.
func (p Pair) AwaitRows(tb testing.TB, after string, keys ...int) {
	tb.Helper()
	for _, key := range keys {
		redistest.Eventually(tb, "the latest row after "+after, func() bool {
			res, err := p.Reader.Lookup(tb.Context(), key)
			return err == nil && !res.Stale && res.Value.Version == p.DB.Version(key)
		})
	}
	AwaitStores(p.Reader)
}

// CheckNewProcess starts a third process, which knows only what Redis tells it,
// and fails the test unless it reads the latest version of each key.
func (p Pair) CheckNewProcess(tb testing.TB, client redis.UniversalClient, keys ...int) *Process {
	tb.Helper()
	tb.Cleanup(func() { _ = client.Close() })
	s := Settings{Store: LongTimeout}
	s.Cache.Bloom = filterOf(p.DB)
	late := StartProcess(tb, client, p.DB, s)
	WaitReady(tb, late)
	for _, key := range keys {
		if got, err := late.Get(tb.Context(), key); err != nil || got.Version != p.DB.Version(key) {
			tb.Errorf("a new process: Get(%d) = %+v, %v; want version %d", key, got, err, p.DB.Version(key))
		}
	}
	return late
}

// AwaitSharing waits until what the writer loads reaches the reader through
// Redis.
func (p Pair) AwaitSharing(tb testing.TB, key int) {
	tb.Helper()
	redistest.Eventually(tb, "the processes to share a load", func() bool {
		if !p.Writer.Connected() || !p.Reader.Connected() {
			return false
		}
		p.Write(tb, key)
		_, err := p.Writer.Get(tb.Context(), key)
		Must(tb, err)
		AwaitStores(p.Writer)
		p.AwaitRows(tb, "recovery", key)
		res, _ := p.Reader.Peek(tb.Context(), key)
		mine, _ := p.Writer.Peek(tb.Context(), key)
		return res.Value == mine.Value
	})
}

// CheckEveryCall takes a healthy pair through each call that speaks to Redis.
func (p Pair) CheckEveryCall(tb testing.TB) {
	tb.Helper()
	ctx, keys := tb.Context(), Sequence(0, 100)
	_, err := p.Writer.Warm(ctx, KeySeq(keys[:50]), tiered.WarmOptions{})
	Must(tb, err)
	for _, q := range []*Process{p.Writer, p.Reader} {
		if rows, err := q.GetMany(ctx, keys); len(rows) != len(keys) || err != nil {
			tb.Fatalf("GetMany = %d rows, %v; want %d", len(rows), err, len(keys))
		}
	}
	if _, err := p.Reader.Get(ctx, MissingRow); !errors.Is(err, tiered.ErrNotFound) {
		tb.Errorf("Get of a missing row: %v, want ErrNotFound", err)
	}
	if n := p.Reader.Loads().Total; n != 0 {
		tb.Errorf("the reader made %d loads, want all from Redis and the filter", n)
	}

	p.Write(tb, append(keys[:50:50], MissingRow)...)
	p.AwaitRows(tb, "Invalidate", append(keys[:50:50], MissingRow)...)

	Must(tb, p.Writer.Set(ctx, 50, p.DB.Update(50)))
	p.AwaitRows(tb, "Set", 50)
	if n := p.DB.LoadsOf(50); n != 1 {
		tb.Errorf("the row that was Set has had %d loads, want only the first", n)
	}

	p.DB.Update(60)
	p.DB.Update(70)
	Must(tb, p.Writer.InvalidateTags(ctx, TagOf(60), TagOf(70)))
	p.AwaitRows(tb, "InvalidateTags", 60, 70)

	for _, key := range keys[90:] {
		p.DB.Update(key)
	}
	Must(tb, p.Writer.Clear(ctx))
	p.AwaitRows(tb, "Clear", keys[90:]...)
	WaitReady(tb, p.Writer, p.Reader) // The filter has been built again.

	for _, q := range []*Process{p.Writer, p.Reader} {
		if s := q.Stats().L2; s.Problem != "" || s.JournalDepth != 0 || s.FeedGaps != 0 {
			tb.Errorf("problem %q, %d undelivered, %d gaps; want none", s.Problem, s.JournalDepth, s.FeedGaps)
		}
	}
}

// BeginSlowLoad has the reader take key's lease and read its row. finish lets
// that load end, and waits for it.
func (p Pair) BeginSlowLoad(tb testing.TB, key int) (finish func()) {
	tb.Helper()
	began, ended := make(chan struct{}), make(chan error, 1)
	held, release := context.WithCancel(tb.Context())
	go func() {
		_, err := p.Reader.GetOrLoad(tb.Context(), key, func(context.Context) (Row, error) {
			old := p.DB.Read([]int{key})[key]
			close(began)
			<-held.Done()
			return old, nil
		})
		ended <- err
	}()
	select {
	case <-began:
	case err := <-ended:
		tb.Fatalf("key %d was not loaded (error: %v)", key, err)
	}
	return func() {
		release()
		Must(tb, <-ended)
		AwaitStores(p.Reader)
	}
}

// WantRead fails the test unless the reader gets the latest version of key, from
// the given source and with the given staleness.
func (p Pair) WantRead(tb testing.TB, key int, source tiered.Source, stale bool) {
	tb.Helper()
	res, err := p.Reader.Lookup(tb.Context(), key)
	AwaitStores(p.Reader)
	if err != nil || res.Source != source || res.Stale != stale || res.Value.Version != p.DB.Version(key) {
		tb.Errorf("Lookup(%d) = %+v, %v; want version %d from %v, stale=%t", key, res, err, p.DB.Version(key), source, stale)
	}
}
