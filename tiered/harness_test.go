package tiered_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// config is that of most tests' caches, which hold the rows of a database.
type config = tiered.Config[int, string]

// off switches an optional field off.
const off = -1

// forever is how long a test waits for what must happen. It is long enough for
// a busy machine, and for anything that a test schedules in a bubble.
const forever = 30 * time.Second

var (
	errDatabase = errors.New("the database is down")
	withoutL1   = l1.Config{Disabled: true}
)

// bubble runs f beside other tests, on a fake clock.
func bubble(t *testing.T, f func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, f)
}

// pass lets d go by in a bubble, along with whatever was due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// open returns a cache that is closed with the test. Unless cfg says otherwise,
// it is named "c", has a TTL of an hour and a small L1, and logs nothing.
func open[K comparable, V any](t *testing.T, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	cfg.Name, cfg.TTL = cmp.Or(cfg.Name, "c"), cmp.Or(cfg.TTL, time.Hour)
	cfg.L1.MaxBytes = cmp.Or(cfg.L1.MaxBytes, 4<<20)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	c, err := tiered.New(cfg)
	noError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func ceiling(t *testing.T, cfg limiter.Config) *limiter.Limiter {
	t.Helper()
	l, err := limiter.New(cfg)
	noError(t, err)
	return l
}

// database has the row "row N" for each key N that is not negative, until a test
// writes another. It records its queries.
type database struct {
	mu      sync.Mutex
	written map[int]string
	queries [][]int
	err     error
	delay   time.Duration
	pauses  []pause
}

type pause struct{ reached, resumed chan struct{} }

func row(key int) string { return "row " + strconv.Itoa(key) }

func (db *database) locked(f func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	f()
}

// write sets a row, or with "" deletes it.
func (db *database) write(key int, value string) {
	db.locked(func() {
		if db.written == nil {
			db.written = map[int]string{}
		}
		db.written[key] = value
	})
}

func (db *database) failWith(err error) { db.locked(func() { db.err = err }) }

func (db *database) slowTo(d time.Duration) { db.locked(func() { db.delay = d }) }

// pauseNext stops the next query after it has read its rows.
func (db *database) pauseNext() (reached <-chan struct{}, resume func()) {
	p := pause{make(chan struct{}), make(chan struct{})}
	db.locked(func() { db.pauses = append(db.pauses, p) })
	return p.reached, func() { close(p.resumed) }
}

func (db *database) loadMany(ctx context.Context, keys []int) (map[int]string, error) {
	rows := make(map[int]string, len(keys))
	db.mu.Lock()
	db.queries = append(db.queries, slices.Clone(keys))
	for _, key := range keys {
		if value, written := db.written[key]; value != "" {
			rows[key] = value
		} else if !written && key >= 0 {
			rows[key] = row(key)
		}
	}
	err, delay := db.err, db.delay
	var p pause
	if len(db.pauses) > 0 {
		p, db.pauses = db.pauses[0], db.pauses[1:]
		close(p.reached)
	}
	db.mu.Unlock()

	if p.resumed != nil || delay > 0 {
		var elapsed <-chan time.Time
		if p.resumed == nil {
			elapsed = time.After(delay)
		}
		select {
		case <-p.resumed:
		case <-elapsed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (db *database) load(ctx context.Context, key int) (string, error) {
	rows, err := db.loadMany(ctx, []int{key})
	if err == nil && len(rows) == 0 {
		err = tiered.ErrNotFound
	}
	return rows[key], err
}

// sizes returns the number of keys in each query so far.
func (db *database) sizes() (sizes []int) {
	db.locked(func() {
		for _, keys := range db.queries {
			sizes = append(sizes, len(keys))
		}
	})
	return sizes
}

func (db *database) calls() int { return len(db.sizes()) }

// loadsOf counts the queries that had key in them.
func (db *database) loadsOf(key int) (n int) {
	db.locked(func() {
		for _, keys := range db.queries {
			if slices.Contains(keys, key) {
				n++
			}
		}
	})
	return n
}

// span returns the keys from first up to, but not including, end.
func span(first, end int) []int {
	keys := make([]int, end-first)
	for i := range keys {
		keys[i] = first + i
	}
	return keys
}

// stream is span for Warm and the filter.
func stream(first, end int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for key := first; key < end; key++ {
			if !yield(key, nil) {
				return
			}
		}
	}
}

// reader is a cache, on its own or as part of a process.
type reader interface {
	Lookup(context.Context, int) (tiered.Result[string], error)
	Stats() tiered.Stats
}

// describe words a read's outcome, as in "row 1 from l1, stale" or "not found".
func describe(res tiered.Result[string], err error) string {
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		return "not found"
	case errors.Is(err, tiered.ErrOverloaded):
		return "overloaded"
	case errors.Is(err, errDatabase):
		return "database error"
	case errors.Is(err, tiered.ErrClosed):
		return "closed"
	case err != nil:
		return err.Error()
	case res.Stale:
		return fmt.Sprintf("%s from %v, stale", res.Value, res.Source)
	default:
		return fmt.Sprintf("%s from %v", res.Value, res.Source)
	}
}

func lookup(t *testing.T, c reader, key int) string {
	defer harness.AwaitStores(c)
	return describe(c.Lookup(t.Context(), key))
}

func wantRead(t *testing.T, c reader, key int, want string) {
	t.Helper()
	if got := lookup(t, c, key); got != want {
		t.Fatalf("Lookup(%d) = %q, want %q", key, got, want)
	}
}

// wantFresh is wantRead for when any source will do.
func wantFresh(t *testing.T, c reader, key int, want string) {
	t.Helper()
	defer harness.AwaitStores(c)
	if res, err := c.Lookup(t.Context(), key); res.Value != want || res.Stale || err != nil {
		t.Fatalf("Lookup(%d) = %q, want a fresh %q", key, describe(res, err), want)
	}
}

// inBackground starts f, and returns where its result will be.
func inBackground[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

func startRead(t *testing.T, c reader, key int) <-chan string {
	return inBackground(func() string { return lookup(t, c, key) })
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(forever):
		t.Fatalf("still waiting after %v", forever)
	}
	return v
}

func wantResult[T comparable](t *testing.T, from <-chan T, want T) {
	t.Helper()
	equal(t, "the result", receive(t, from), want)
}

// wantWaiting gives a call that must not end yet a moment in which to do so.
func wantWaiting[T any](t *testing.T, from <-chan T) {
	t.Helper()
	select {
	case v := <-from:
		t.Fatalf("the call did not wait, and gave %v", v)
	case <-time.After(50 * time.Millisecond):
	}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %+v, want %+v", what, got, want)
	}
}

func within[T cmp.Ordered](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s = %v, want %v to %v", what, got, least, most)
	}
}

func wantSizes(t *testing.T, db *database, want ...int) {
	t.Helper()
	if got := db.sizes(); !slices.Equal(got, want) {
		t.Fatalf("keys in each query = %v, want %v", got, want)
	}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err is target, unless that is nil, and has each of words in it.
func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if err == nil || (target != nil && !errors.Is(err, target)) {
		t.Fatalf("error = %v, want one that is %v and mentions %q", err, target, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error = %v, want it to mention %q", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func cancelled(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func expiring(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// wantWarning checks that stats has one warning, with each of words in it.
func wantWarning(t *testing.T, stats tiered.Stats, words ...string) {
	t.Helper()
	if len(stats.Warnings) != 1 {
		t.Fatalf("Warnings = %q, want one that mentions %q", stats.Warnings, words)
	}
	wantError(t, errors.New(stats.Warnings[0]), nil, words...)
}

func wantNoWarning(t *testing.T, stats tiered.Stats) {
	t.Helper()
	if len(stats.Warnings) > 0 {
		t.Fatalf("Warnings = %q, want none", stats.Warnings)
	}
}

// wantValue checks the result of a Get in a cache of any type.
func wantValue[K, V comparable](t *testing.T, c *tiered.Cache[K, V], key K, want V) {
	t.Helper()
	defer harness.AwaitStores(c)
	if got, err := c.Get(t.Context(), key); got != want || err != nil {
		t.Fatalf("Get(%v) = %v, %v; want %v", key, got, err, want)
	}
}
