package servers_test

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

const (
	filterKey = "tc:{rows}:filter"
	// tenPieces is the capacity of a filter that moves in ten pieces, of 1.2 MB in all.
	tenPieces = 1_000_000
)

// insert adds rows that were missing, and has w tell the fleet.
func (f *largeFilter) insert(t *testing.T, w *harness.Process, keys ...int) {
	t.Helper()
	for _, key := range keys {
		f.db.Update(key)
	}
	must(t, w.Invalidate(t.Context(), keys...))
}

// wantExact checks that p's filter passes every row, and rejects the last key, which has none.
func (f *largeFilter) wantExact(t *testing.T, p *harness.Process) {
	t.Helper()
	harness.WaitReady(t, p)
	before := p.Stats().Reads.Filtered
	keys := harness.Sequence(850, 150)
	got, err := p.GetMany(t.Context(), keys)
	want := f.db.Read(keys)
	if filtered := int(p.Stats().Reads.Filtered - before); err != nil || len(got) != len(want) || filtered != len(keys)-len(want) {
		t.Errorf("GetMany = %d rows and %d filtered, %v; want %d rows, and the rest filtered", len(got), filtered, err, len(want))
	}
}

func (f *largeFilter) startWriter(t *testing.T, server *redistest.Server) *harness.Process {
	t.Helper()
	return harness.StartFleet(t, 1, server, f.db, harness.Settings{Store: harness.LongTimeout})[0]
}

// duringScans has each scan call during, after it has read the table.
func (f *largeFilter) duringScans(during func(context.Context)) {
	keys := f.Cache.Bloom.Keys
	f.Cache.Bloom.Keys = func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			keys(ctx)(yield)
			during(ctx)
		}
	}
}

func awaitFilterProblem(t *testing.T, p *harness.Process, words string) {
	t.Helper()
	redistest.Eventually(t, "a problem with "+words, func() bool { return strings.Contains(p.Stats().Filter.Problem, words) })
}

// onPieces calls f for each request for a piece of the bitmap.
func onPieces(f func(*redistest.Request)) redistest.Edit {
	return func(r *redistest.Request) {
		if r.Is("evalsha") && r.Args[2] == "1" && r.Args[3] == filterKey {
			f(r)
		}
	}
}

// downloader is a process that counts the pieces that it asks for.
type downloader struct {
	*harness.Process
	pieces atomic.Int64
}

func (f *largeFilter) startDownloader(t *testing.T, server *redistest.Server, edits ...redistest.Edit) *downloader {
	t.Helper()
	d := new(downloader)
	edits = append(edits, onPieces(func(*redistest.Request) { d.pieces.Add(1) }))
	link := redistest.NewLink(t, redistest.NewRelay(t, server.Addr(), edits...).Addr())
	d.Process = harness.StartProcess(t, link.Client(), f.db, f.Settings)
	d.Link = link
	return d
}

func duringAGap(t *testing.T, p *harness.Process, do func()) {
	t.Helper()
	p.Link.CutFeed()
	redistest.Eventually(t, "the feed to go down", func() bool { return !p.Connected() })
	do()
	p.Link.Heal()
}

func TestGapDownloadsTheFilterOnlyIfItsLogIsNotWhole(t *testing.T) {
	t.Parallel()
	hashes := func(n int) []any { return []any{"APPEND", filterKey + ":log", strings.Repeat("12345678", n)} }
	for name, test := range map[string]struct {
		meanwhile []any
		pieces    int64
	}{
		"a few keys":          {hashes(1), 0},
		"two reads' worth":    {hashes(20_000), 0},
		"more than it holds":  {hashes(70_000), 10},
		"the log was evicted": {[]any{"DEL", filterKey + ":log"}, 10},
		"the log is damaged":  {[]any{"SET", filterKey + ":log", "rubbish"}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, f := redistest.Start(t), newLargeFilter(tenPieces)
			p, w := f.startDownloader(t, server), f.startWriter(t, server)
			harness.WaitReady(t, p.Process)
			for round, want := range []int64{test.pieces, 0} { // The log serves again after a download.
				p.pieces.Store(0)
				duringAGap(t, p.Process, func() {
					f.insert(t, w, 900+round)
					if round == 0 {
						server.Do(test.meanwhile...)
					}
					f.insert(t, w, 910+round)
				})
				f.wantExact(t, p.Process)
				if got, scans := p.pieces.Load(), f.scans.Load(); got != want || scans != 1 {
					t.Errorf("gap %d: %d pieces were downloaded, after %d scans; want %d after 1", round, got, scans, want)
				}
			}
			if n, _ := server.Do("STRLEN", filterKey+":log").(int64); n > 513<<10 {
				t.Errorf("the log has %d bytes, want 512 KiB at most", n)
			}
		})
	}
}

func TestInterruptedDownloadGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(tenPieces)
	w := harness.StartFleet(t, 1, server, f.db, f.Settings)[0]
	var served, refused atomic.Int64
	var mended atomic.Bool
	p := f.startDownloader(t, server, onPieces(func(r *redistest.Request) {
		if served.Load() == 8 && !mended.Load() {
			refused.Add(1)
			r.Refuse("ERR not now")
		} else {
			served.Add(1)
		}
	}))
	redistest.Eventually(t, "a retry", func() bool { return refused.Load() > 1 })
	duringAGap(t, p.Process, func() {
		f.insert(t, w, harness.Sequence(900, 50)...)
		mended.Store(true)
	})
	f.wantExact(t, p.Process)
	if n := served.Load(); n != 10 {
		t.Errorf("%d pieces were downloaded, want each of the 10 once", n)
	}
}

func TestBuildKeepsAdditionsAndNeverCopiesTheWholeFilter(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(tenPieces)
	w := f.startWriter(t, server)
	scanned, inserted := make(chan struct{}), make(chan struct{})
	f.duringScans(func(context.Context) { close(scanned); <-inserted })
	client := clientsOn(asUser(server, harness.DocumentedACL(t)...))()
	defer client.Close()
	p := harness.StartProcess(t, client, f.db, f.Settings)
	<-scanned
	f.insert(t, w, harness.Sequence(900, 50)...)
	close(inserted)
	f.wantExact(t, p)
	if renamed, problem := strings.HasPrefix(server.Info("cmdstat_rename"), "calls=1,"), p.Stats().L2.Problem; !renamed || problem != "" {
		t.Errorf("renamed: %t, with the problem %q", renamed, problem)
	}
	if keys, _ := server.Do("KEYS", filterKey+":[nus]*").([]any); len(keys) > 0 {
		t.Errorf("the build left %v behind", keys)
	}
}

func TestBuildThatMayNotRenameIsReportedAndHidesNoRow(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(tenPieces)
	client := clientsOn(asUser(server, append(harness.DocumentedACL(t), "-rename")...))()
	defer client.Close()
	p := harness.StartProcess(t, client, f.db, f.Settings)
	redistest.Eventually(t, "a problem", func() bool { return p.Stats().L2.Problem != "" })
	if _, err := p.Get(t.Context(), 1); err != nil {
		t.Errorf("Get of a row that exists: %v", err)
	}
}

// A builder that has died renews nothing. Its lease must run out however many keys are added.
func TestAdditionsDoNotProlongABuildersLease(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(1000)
	w := f.startWriter(t, server)
	server.Do("SET", filterKey+":next", "tf\x01\x07"+strings.Repeat("1", 1000), "EX", 1000)
	before := server.Do("PEXPIRETIME", filterKey+":next")
	f.insert(t, w, 900)
	if after := server.Do("PEXPIRETIME", filterKey+":next"); after != before {
		t.Errorf("the lease's end moved from %v to %v", before, after)
	}
}

// awaitPause calls evict until the fleet has paused its builds for over five seconds.
func awaitPause(t *testing.T, server *redistest.Server, evict func()) {
	t.Helper()
	redistest.Eventually(t, "a long pause", func() bool {
		evict()
		left, _ := server.Do("PTTL", filterKey+":next").(int64)
		return left > 5000
	})
}

func TestFleetBacksOffFromAFilterThatIsAlwaysEvicted(t *testing.T) {
	t.Parallel()
	var log warnings
	server, f := redistest.Start(t), newLargeFilter(1000)
	f.Cache.Logger = log.logger()
	fleet, w := harness.StartFleet(t, 4, server, f.db, f.Settings), f.startWriter(t, server)
	awaitPause(t, server, func() { server.Do("DEL", filterKey) })
	scans := f.scans.Load()
	if scans > 6 || !strings.Contains(log.String(), "maxmemory") {
		t.Errorf("%d scans before a pause of 8 seconds, want about 3, and a cause in the log:\n%s", scans, log.String())
	}

	f.insert(t, w, harness.Sequence(900, 50)...)
	for _, p := range fleet {
		awaitFilterProblem(t, p, "evicted")
		harness.AwaitCurrent(t, p, f.db, 949)
		f.wantExact(t, p)
	}
	newcomer := harness.StartLinked(t, server, f.db, f.Settings)
	awaitFilterProblem(t, newcomer, "evicted")
	if now := f.scans.Load(); now != scans {
		t.Errorf("%d more scans during the pause", now-scans)
	}

	must(t, w.Clear(t.Context())) // It ends the pause.
	if left, _ := server.Do("PTTL", filterKey+":next").(int64); left > 2000 {
		t.Errorf("the pause has %d ms left after a Clear", left)
	}
	for _, p := range append(fleet, newcomer) {
		redistest.Eventually(t, "the problem to go", func() bool { return p.Stats().Filter.Problem == "" })
		f.wantExact(t, p)
	}
}

func TestFleetBacksOffFromABuildThatIsAlwaysEvicted(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(1000)
	client := server.Client()
	f.duringScans(func(ctx context.Context) { client.Del(ctx, filterKey+":next") })
	var fleet []*harness.Process
	for range 8 {
		fleet = append(fleet, harness.StartLinked(t, server, f.db, f.Settings))
	}
	awaitPause(t, server, func() {})
	// A process may begin a build before it hears that the last one was lost.
	if scans := f.scans.Load(); scans > 8 {
		t.Errorf("%d scans before a pause of 8 seconds, want about 3, and not one for each process", scans)
	}
	p := slices.MaxFunc(fleet, func(a, b *harness.Process) int { return cmp.Compare(a.Stats().Filter.State, b.Stats().Filter.State) })
	awaitFilterProblem(t, p, "evicted")
	f.insert(t, f.startWriter(t, server), 900)
	harness.AwaitCurrent(t, p, f.db, 900)
	f.wantExact(t, p) // It uses its own scan.
}

func TestClearDuringABuildIsNoLoss(t *testing.T) {
	t.Parallel()
	var log warnings
	server, f := redistest.Start(t), newLargeFilter(1000)
	w := f.startWriter(t, server)
	f.Cache.Logger = log.logger()
	f.duringScans(func(ctx context.Context) {
		if f.scans.Load() < 4 && w.Clear(ctx) != nil {
			t.Error("Clear failed")
		}
	})
	f.wantExact(t, harness.StartLinked(t, server, f.db, f.Settings))
	if text := log.String(); text != "" {
		t.Errorf("the log is\n%swant nothing", text)
	}
}

func TestFilterThatCannotFitIsNotBuilt(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t, "--maxmemory", "12mb", "--maxmemory-policy", "allkeys-lru"), newLargeFilter(twelveMB)
	p := harness.StartLinked(t, server, f.db, f.Settings)
	awaitFilterProblem(t, p, "maxmemory is 12582912")
	if scans, evicted := f.scans.Load(), infoNumber(t, server, "evicted_keys"); scans != 0 || evicted != 0 {
		t.Errorf("%d scans and %d evicted keys, want none", scans, evicted)
	}
	server.Do("CONFIG", "SET", "maxmemory", "24mb")
	f.wantExact(t, p)
}

func TestFilterThatFitsOnceIsRebuiltWithoutEvictions(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t, "--maxmemory", "24mb", "--maxmemory-policy", "allkeys-lru"), newLargeFilter(twelveMB)
	p := harness.StartFleet(t, 1, server, f.db, f.Settings)[0]
	first := server.Do("GETRANGE", filterKey, 0, 39)
	eager := newLargeFilter(twelveMB)
	eager.Cache.Bloom.RebuildEvery = time.Millisecond
	eager.duringScans(func(ctx context.Context) {
		if eager.scans.Load() > 1 {
			<-ctx.Done()
		}
	})
	harness.StartLinked(t, server, f.db, eager.Settings)
	redistest.Eventually(t, "the second rebuild", func() bool { return eager.scans.Load() > 1 })
	if evicted := infoNumber(t, server, "evicted_keys"); evicted != 0 || server.Do("GETRANGE", filterKey, 0, 39) == first {
		t.Errorf("%d keys were evicted, want none, and the first filter gone", evicted)
	}
	f.wantExact(t, p)
}

func TestNoTableIsScannedWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(1000)
	server.Kill()
	f.Store.Timeout = time.Second
	p := harness.StartProcess(t, server.Client(), f.db, f.Settings)
	_, err := p.Get(t.Context(), 999)
	if s := p.Stats(); !errors.Is(err, tiered.ErrNotFound) || s.Loads.OK != 1 || s.Filter.State != bloom.Void || f.scans.Load() != 0 {
		t.Errorf("Get = %v after %d loads and %d scans, with %+v; want one load, and no filter", err, s.Loads.OK, f.scans.Load(), s.Filter)
	}
	awaitFilterProblem(t, p, "until Redis")
	server.Restart()
	f.wantExact(t, p)
}

// The snapshot has the builder's lease, without the key that was added after it.
func TestBuildDoesNotOutlastAHiddenRestart(t *testing.T) {
	t.Parallel()
	server, f := redistest.Start(t), newLargeFilter(1000)
	f.Store.LeaseTTL = time.Minute
	relay := redistest.NewRelay(t, server.Addr(), harness.InfoDenied()...)
	w := harness.StartProcess(t, relay.Client(), f.db, harness.Settings{Store: harness.LongTimeout})
	harness.WaitReady(t, w)
	scanned, restarted := make(chan struct{}), make(chan struct{})
	f.duringScans(func(context.Context) {
		if f.scans.Load() == 1 {
			close(scanned)
			<-restarted
		}
	})
	p := harness.StartProcess(t, relay.Client(), f.db, f.Settings)
	<-scanned
	server.Snapshot()
	f.insert(t, w, 900)
	must(t, w.Store.Close()) // Or it would send the key again.
	server.RestartFromSnapshot()
	redistest.Eventually(t, "the builder to reconnect", func() bool { return p.Stats().L2.FeedGaps > 0 && p.Connected() })
	close(restarted)
	f.wantExact(t, p)
}
