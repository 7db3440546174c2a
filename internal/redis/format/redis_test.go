package format_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// These names are part of the format, so they are spelled out.
const (
	entryKey   = "tc:orders:42"
	absentKey  = "tc:orders:7"
	controlKey = "tc:{orders}:control"
	tagsKey    = "tc:{orders}:tags"
	filterKey  = "tc:{orders}:filter"
	channel    = "tc:feed:0"

	century = 100 * 365 * 24 * time.Hour
)

type order struct{ Status string }

// shop is the cache of the golden files, on a server of its own. Order 7 is in
// its filter, but has been deleted.
type shop struct {
	*tiered.Cache[int, order]
	t       testing.TB
	server  *redistest.Server
	rdb     *redis.Client
	store   *l2.Store
	status  string // Of every order in the database.
	loading func() // Called by the loader, unless nil.
	scans   atomic.Int32
}

func newShop(t *testing.T) *shop {
	t.Helper()
	t.Parallel()
	return shopOn(t)
}

func shopOn(tb testing.TB) *shop {
	server := redistest.Start(tb)
	return &shop{t: tb, server: server, rdb: server.Client(), status: "loaded"}
}

func (s *shop) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *shop) open() {
	s.t.Helper()
	quiet := slog.New(slog.DiscardHandler)
	var err error
	s.store, err = l2.New(s.server.Client(), l2.Config{Timeout: 10 * time.Second, LeaseTTL: time.Minute, Logger: quiet})
	s.must(err)
	s.t.Cleanup(func() { _ = s.store.Close() }) // Tests that care call Flush.
	s.Cache, err = tiered.New(tiered.Config[int, order]{
		Name: "orders", Version: 3, TTL: century, NotFoundTTL: century, Jitter: -1, L2: s.store, Logger: quiet,
		Load: s.load, LoadTimeout: time.Minute,
		Tags:  func(int, order) []string { return []string{"shop:1", "user:9"} },
		Bloom: &bloom.Config[int]{Keys: s.keys, Capacity: 100, RebuildEvery: -1, VerifyRate: -1},
	})
	s.must(err)
	s.t.Cleanup(func() { s.must(s.Close()) })
}

func (s *shop) openAndWait() {
	s.t.Helper()
	s.open()
	ctx, cancel := context.WithTimeout(s.t.Context(), 30*time.Second)
	defer cancel()
	s.must(s.WaitReady(ctx))
}

func (s *shop) load(_ context.Context, id int) (order, error) {
	if s.loading != nil {
		s.loading()
	}
	if id == 7 {
		return order{}, tiered.ErrNotFound
	}
	return order{s.status}, nil
}

func (s *shop) keys(context.Context) iter.Seq2[int, error] {
	s.scans.Add(1)
	return func(yield func(int, error) bool) { _ = yield(7, nil) && yield(42, nil) }
}

// read returns an answer in words, such as "paid from l2".
func (s *shop) read(ctx context.Context, id int) string {
	res, err := s.Lookup(ctx, id)
	harness.AwaitStores(s)
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		return "not found"
	case err != nil:
		return err.Error()
	case res.Stale:
		return fmt.Sprint("stale ", res.Value.Status, " from ", res.Source)
	default:
		return fmt.Sprint(res.Value.Status, " from ", res.Source)
	}
}

func (s *shop) want(id int, want string) {
	s.t.Helper()
	wantEqual(s.t, fmt.Sprint("order ", id), s.read(s.t.Context(), id), want)
}

func (s *shop) await(id int, prefix string) {
	s.t.Helper()
	redistest.Eventually(s.t, prefix, func() bool { return strings.HasPrefix(s.read(s.t.Context(), id), prefix) })
}

func (s *shop) raw(key string) string { return s.rdb.Get(s.t.Context(), key).Val() }

// control returns the commands that make the golden control key and tag table.
func (s *shop) control(latest, floor string) [][]any {
	given := map[string]string{"LATEST": latest, "FLOOR": floor, "run_id": s.server.Info("run_id"), "master_replid": s.server.Info("master_replid")}
	var commands [][]any
	for _, line := range goldenLines(s.t, "control") {
		var args []any
		for word := range strings.FieldsSeq(line) {
			args = append(args, os.Expand(word, func(name string) string { return given[name] }))
		}
		commands = append(commands, args)
	}
	return commands
}

// stock puts the golden data in Redis, from before the tag was invalidated.
func (s *shop) stock() {
	for _, args := range s.control(strconv.Itoa(past), strconv.Itoa(past)) {
		s.server.Do(args...)
	}
	for key, name := range map[string]string{entryKey: "entry-value", absentKey: "entry-absent", filterKey: "filter"} {
		s.server.Do("SET", key, readGolden(s.t, name).bytes)
	}
}

func TestGoldenDataIsServed(t *testing.T) {
	s := newShop(t)
	s.stock()
	s.openAndWait()
	s.want(42, "paid from l2")
	s.want(7, "not found")
	s.want(8, "not found")
	stats := s.Stats()
	wantEqual(t, "Reads", stats.Reads, tiered.ReadStats{L2: tiered.Answers{Fresh: 1, NotFound: 1}, Filtered: 1})
	wantEqual(t, "scans", s.scans.Load(), 0)

	s.server.Do("PUBLISH", channel, readGolden(t, "message-keys").bytes)
	s.await(42, "paid from l2")
	s.server.Do("PUBLISH", channel, readGolden(t, "message-added").bytes)
	s.await(8, "loaded")
	for _, args := range s.control(strconv.Itoa(past+5), strconv.Itoa(past)) {
		s.server.Do(args...)
	}
	s.server.Do("PUBLISH", channel, readGolden(t, "message-generation").bytes)
	s.await(42, "loaded")
	wantEqual(t, "FeedGaps", s.Stats().L2.FeedGaps, stats.L2.FeedGaps)
}

func TestWhatIsWrittenMatchesTheGoldenData(t *testing.T) {
	s, ctx := newShop(t), t.Context()
	feed := s.rdb.Subscribe(ctx, channel)
	defer feed.Close()
	next := func() string {
		reply, err := feed.ReceiveTimeout(ctx, 30*time.Second)
		s.must(err)
		if m, ok := reply.(*redis.Message); ok {
			return m.Payload
		}
		return ""
	}
	next() // The acknowledgement.
	began := s.rdb.Time(ctx).Val().UnixMicro()
	s.status = "paid"
	s.openAndWait()
	next() // The first generation.
	readGolden(t, "message-filter").check(t, next())
	readGolden(t, "filter").check(t, s.raw(filterKey))

	s.loading = func() { readGolden(t, "entry-lease").check(t, s.raw(entryKey)) }
	s.want(42, "paid from loader")
	s.loading = nil
	s.want(7, "not found")
	readGolden(t, "entry-sealed").check(t, s.raw(entryKey))
	readGolden(t, "entry-absent-tagged").check(t, s.raw(absentKey))
	e, _, _ := format.ParseEntry(s.raw(entryKey))
	if now := s.rdb.Time(ctx).Val().UnixMicro(); !slices.IsSorted([]int64{began, e.Generation, e.LoadedAt, now}) {
		t.Errorf("%+v is not in Redis's microseconds, from %d to %d", e, began, now)
	}
	wantEqual(t, "the time for which it is fresh", e.FreshUntil-e.LoadedAt, century.Microseconds())

	s.must(s.InvalidateTags(ctx, "user:9"))
	readGolden(t, "message-generation").check(t, next())
	fields, want := s.rdb.HGetAll(ctx, controlKey).Val(), map[string]string{}
	for _, args := range s.control(fields["latest"], strconv.FormatInt(e.Generation, 10)) {
		if a, b := fmt.Sprint(args[2]), fmt.Sprint(args[3]); args[1] == controlKey {
			want[a] = b
		} else {
			wantEqual(t, "the tag's generation", fmt.Sprintf("%.0f", s.rdb.ZScore(ctx, tagsKey, b).Val()), a)
		}
	}
	// These fields may be missing, and the golden key is read without them.
	want["unannounced"] = "0"
	want["lifetime"], want["lifetimeat"] = fmt.Sprint((century+10*time.Minute).Milliseconds()+1), want["floor"]
	wantEqual(t, controlKey, fields, want)

	expires := map[string]bool{}
	for _, key := range s.rdb.Keys(ctx, "*").Val() {
		expires[key] = s.rdb.TTL(ctx, key).Val() > 0
	}
	if want := map[string]bool{entryKey: true, absentKey: true, controlKey: true, tagsKey: true, filterKey: true}; !maps.Equal(expires, want) {
		t.Errorf("the keys, and whether they expire, are %v; want %v", expires, want)
	}

	s.must(s.Invalidate(ctx, 42, 8))
	both := slices.Sorted(slices.Values([]string{next(), next()}))
	readGolden(t, "message-added").check(t, both[0])
	readGolden(t, "message-keys").check(t, both[1])
}

// The scripts parse entries too.
func FuzzLoadReplacesWhateverHasAnEntrysName(f *testing.F) {
	for _, name := range entries {
		g := readGolden(f, name)
		for _, raw := range []string{g.bytes[:35], g.bytes[:36], g.bytes + "x", g.with(3, "?"), g.with(28, "\x7f"), g.with(28, "\xff")} {
			f.Add(raw)
		}
	}
	s := shopOn(f)
	s.openAndWait()
	f.Fuzz(func(t *testing.T, raw string) {
		ctx := t.Context()
		now := s.rdb.Time(ctx).Val()
		if until := time.UnixMicro(format.ParseHead(raw).LeaseUntil); until.After(now) && until.Before(now.Add(time.Hour)) {
			return // A live lease is waited for.
		}
		if e, _, ok := format.ParseEntry(raw); ok && e.Generation > past {
			return // It may be valid.
		}
		if err := errors.Join(s.Invalidate(ctx, 42), s.rdb.Set(ctx, entryKey, raw, 0).Err()); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "the order", s.read(ctx, 42), "loaded from loader")
		_, payload, _ := format.ParseEntry(s.rdb.Get(ctx, entryKey).Val())
		wantEqual(t, "the stored payload", payload, "\x01\x00\x00\x00\x06loaded")
	})
}
