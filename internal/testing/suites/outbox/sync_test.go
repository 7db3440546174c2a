package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func (p *process) sync() {
	p.w.t.Helper()
	must(p.w.t, p.box.Sync(p.w.t.Context()))
}

// derive returns a cache whose values are built from the users' names.
func (p *process) derive() *tiered.Cache[int64, string] {
	p.w.t.Helper()
	pages, err := tiered.New(tiered.Config[int64, string]{Name: "pages", TTL: time.Hour, L2: p.store, Load: p.users.Get})
	must(p.w.t, err)
	p.w.t.Cleanup(func() { _ = pages.Close() })
	return pages
}

// outlastStalls keeps Sync from taking a busy machine for a dead Redis.
func (w *world) outlastStalls() { w.redisTimeout = 10 * time.Second }

var lastName atomic.Int64

// wantOwnWrites has the writer rename a user some times. After Sync, its own first reads must
// be new, and so must a strict read in each of the others.
func (p *process) wantOwnWrites(others ...*process) {
	w := p.w
	w.t.Helper()
	pages := p.derive()
	defer pages.Close()
	for range 5 {
		for _, reader := range append(others, p) {
			reader.read(1)
		}
		_, _ = pages.Get(w.t.Context(), 1)
		name := fmt.Sprint("name ", lastName.Add(1))
		w.rename(1, name)
		p.sync()
		if page, err := pages.Get(w.t.Context(), 1); page != name || p.read(1) != name {
			w.t.Fatalf("After Sync, the writer has %q and the page %q, %v; want %q.", p.read(1), page, err, name)
		}
		for i, other := range others {
			if got, err := other.users.GetStrict(w.t.Context(), 1); got != name {
				w.t.Fatalf("After Sync, a strict read in process %d got %q, %v; want %q.", i, got, err, name)
			}
		}
	}
}

// awaitUseOfRedis waits until the process takes a user's entry from Redis.
func (p *process) awaitUseOfRedis(id int64) {
	p.w.t.Helper()
	redistest.Eventually(p.w.t, "the process to use Redis for the key", func() bool {
		probe, err := tiered.New(tiered.Config[int64, string]{Name: "users", TTL: time.Hour, L2: p.store, Load: p.w.loadName})
		must(p.w.t, err)
		defer probe.Close()
		r, err := probe.Lookup(p.w.t.Context(), id)
		return err == nil && r.Source == tiered.SourceL2
	})
}

func TestSyncMakesAWriteReadableInEveryRole(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.outlastStalls()
		w.install(usersWatch)
		job, bystander := w.start(options{stopped: true}).awaitRedis(), w.start(options{stopped: true}).awaitRedis()
		job.wantOwnWrites(bystander) // No process runs the outbox.

		relay := w.startRelay(options{})
		listener := w.startListener(options{})
		relay.wantOwnWrites(listener, job)
		listener.wantOwnWrites(relay, job)
		job.wantOwnWrites(relay, listener)

		relay.stop()
		listener.wantOwnWrites(relay, job)
		job.wantOwnWrites(relay, listener)
	})
}

// A copy that is only distrusted could still be served, marked stale.
func TestWriteThatAGapHidLeavesNoCopy(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	w.install(usersWatch)
	w.startRelay(options{})
	job := w.start(options{stopped: true}).awaitRedis()
	job.sync()
	job.hold(1, job.read(1))

	job.link.CutFeed()
	redistest.Eventually(t, "the feed to end", func() bool { return !job.users.Stats().L2.Nodes[0].FeedUp })
	w.rename(1, "new")
	w.awaitDelivery()
	job.link.Heal()
	redistest.Eventually(t, "the feed to be back", func() bool { return job.users.Stats().L2.Nodes[0].FeedUp })
	job.sync()
	if res, found := job.users.Peek(t.Context(), 1); found {
		t.Errorf("After Sync, Peek = %+v.", res)
	}
}

func TestSyncWorksWithoutRedisAndUsesItAgainAfterwards(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		fleet := []*process{w.startRelay(options{}), w.startListener(options{}), w.start(options{stopped: true})}
		fleet[0].holdShared(1)
		w.redis.Freeze()
		for _, p := range fleet {
			p.wantOwnWrites()
		}
		w.redis.Thaw()
		for _, p := range fleet {
			p.awaitUseOfRedis(1)
		}
		w.redis.Kill()
		for _, p := range fleet {
			p.wantOwnWrites()
		}
	})
}

// Such a row is marked as delivered, but its message has not come.
func TestSyncInAProcessThatIsCutOffCoversWhatTheRelayHasDelivered(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	w.startRelay(options{})
	for id, p := range map[int64]*process{1: w.startListener(options{}), 2: w.start(options{stopped: true})} {
		p.holdShared(id)
		p.link.HoldFeed()
		w.rename(int(id), "new")
		w.awaitDelivery()
		p.sync()
		if got := p.read(id); got != "new" {
			t.Errorf("After Sync, user %d is %q, want \"new\".", id, got)
		}
	}
}

func TestRowsThatSyncFollowedAreNotReadFromRedisUntilItHasThem(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	job, other := w.start(options{stopped: true}), w.start(options{stopped: true})
	job.holdShared(1)
	other.holdShared(1)
	job.store.SetBypass(true)
	w.rename(1, "new")
	job.sync()
	job.store.SetBypass(false)
	if got := job.awaitRedis().read(1); got != "new" {
		t.Errorf("With Redis back, the user is %q, want \"new\".", got)
	}
	other.hold(1, "new") // There is no relay, so the job delivers the row.
	job.awaitUseOfRedis(1)
}

func TestSyncDoesNotTakeAResetConnectionForAnOutage(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	w.install(usersWatch)
	writer, other := w.start(options{stopped: true}).awaitRedis(), w.start(options{stopped: true})
	other.holdShared(1)
	for i := range 3 {
		w.rename(1, strconv.Itoa(i))
		writer.link.Cut()
		writer.link.Heal()
		writer.sync()
		if got, err := other.users.GetStrict(t.Context(), 1); got != strconv.Itoa(i) {
			t.Fatalf("After Sync, a strict read in another process got %q, %v; want \"%d\".", got, err, i)
		}
	}
}

func TestSyncLetsANewRowPassEveryFilter(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	w.install(usersWatch)
	w.startRelay(options{filter: true}).awaitRedis()
	writer, other := w.startListener(options{filter: true}).awaitRedis(), w.startListener(options{filter: true}).awaitRedis()
	for i, bypassed := range []bool{false, true} {
		id := int64(10 + i)
		writer.store.SetBypass(bypassed)
		w.exec(fmt.Sprintf("INSERT INTO users VALUES (%d, 'new', 7)", id))
		writer.sync()
		if got := writer.read(id); got != "new" {
			t.Errorf("After Sync, the writer has %q for the new user %d.", got, id)
		}
	}
	if got, err := other.users.GetStrict(t.Context(), 10); got != "new" {
		t.Errorf("After Sync, another process has %q, %v for the new user.", got, err)
	}
}

func TestSyncDoesWithoutARelayThatIsSilent(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	w.install(usersWatch)
	db, table := w.state()
	renew := func() {
		_, err := db.ExecContext(t.Context(), fmt.Sprintf("UPDATE %s SET relay = 1234, lease_ends = %d", table, time.Now().Add(5*time.Second).UnixMilli()))
		must(t, err)
	}
	job, other := w.start(options{stopped: true}).awaitRedis(), w.start(options{stopped: true}).awaitRedis()
	for range 2 {
		renew()
		job.wantOwnWrites(other)
	}
}

// A busy machine may make the relay seem silent, and so this tries again.
func TestSyncLeavesItsQueriesToARelayThatIsSlow(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	relaysDB, ownDB := w.database.Open(t), w.database.Open(t)
	relaysDB.SetMaxOpenConns(1)
	w.startRelay(options{db: relaysDB})
	p := w.startListener(options{db: ownDB})
	must(t, ownDB.Close())
	redistest.Eventually(t, "Sync to wait for the relay", func() bool {
		p.read(1)
		only, err := relaysDB.Conn(t.Context())
		must(t, err)
		name := fmt.Sprint("name ", lastName.Add(1))
		w.rename(1, name)
		time.AfterFunc(700*time.Millisecond, func() { _ = only.Close() })
		if p.box.Sync(t.Context()) != nil {
			return false
		}
		if got := p.read(1); got != name {
			t.Errorf("After Sync, the user is %q, want %q.", got, name)
		}
		return true
	})
}

func TestSyncCoversALargeWrite(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		// The first has no relay, the second no Redis, and the third has both.
		for i, o := range []options{{stopped: true}, {stopped: true, bypassed: true}, {}} {
			if !o.stopped {
				w.startRelay(options{})
			}
			p, name := w.start(o), fmt.Sprint("new ", i)
			p.hold(1, p.read(1))
			others := make([]int64, 5000)
			for j := range others {
				others[j] = int64(100 + j)
			}
			must(t, w.box.Add(t.Context(), w.db, outbox.Keys("others", others...)))
			w.rename(1, name)
			p.sync()
			if got := p.read(1); got != name {
				t.Errorf("After Sync, process %d has %q, want %q.", i, got, name)
			}
		}
	})
}

func TestSyncCoversEverySpelling(t *testing.T) {
	w := onAny(t)
	w.outlastStalls()
	typ, value, others := w.looseText()
	w.exec("CREATE TABLE passes (code "+typ+", state text)", "INSERT INTO passes VALUES ('"+value+"', 'first')")
	w.install(outbox.Watch{Table: "passes", Cache: "passes", Key: []string{"code"}})
	relay, listener, cutOff := w.startRelay(options{}), w.startListener(options{}), w.start(options{bypassed: true})
	shared, alone := listener.newPasses("passes", nil), cutOff.newPasses("passes", nil)
	for _, state := range []string{"second", "third"} { // Then every process knows of the spellings.
		w.exec("UPDATE passes SET state = '" + state + "'")
		shared.hold(others[0], state)
		alone.hold(others[0], state)
	}
	redistest.Eventually(t, "the relay to leave them in Redis", func() bool {
		return slices.ContainsFunc(w.redis.Do("KEYS", "*relay*").([]any), func(key any) bool {
			return strings.Contains(fmt.Sprint(w.redis.Do("GET", key)), "Loose")
		})
	})
	job := w.start(options{stopped: true}).awaitRedis()
	for i, writer := range []*process{relay, listener, job, cutOff, job} {
		read := shared.GetStrict
		if i == 4 { // The job has only what the relay leaves in Redis.
			listener.stop()
			relay.stop()
		}
		if writer == cutOff {
			read = alone.Get
		}
		_, _ = read(t.Context(), others[0])
		w.exec(fmt.Sprintf("UPDATE passes SET state = '%d'", i))
		writer.sync()
		if got, err := read(t.Context(), others[0]); got != strconv.Itoa(i) {
			t.Errorf("After Sync in process %d, another spelling has %q, %v; want \"%[1]d\".", i, got, err)
		}
	}
}

// Each time that Sync applies a row of user 2, over a page of rows is added, with another such row.
func TestSyncDoesNotWaitForLaterWrites(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	var flooding atomic.Bool
	var floods atomic.Int64
	flood := func() error {
		return w.box.Add(t.Context(), w.db, outbox.Keys("others", make([]int, 4000)...), outbox.Keys("users", 2))
	}
	p := w.start(options{stopped: true, bypassed: true, cache: func(cfg *tiered.Config[int64, string]) {
		cfg.Normalize = func(id int64) int64 {
			if id == 2 && flooding.Load() && floods.Add(1) < 20 {
				check(flood())
			}
			return id
		}
	}})
	p.hold(1, "old")
	must(t, w.box.Add(t.Context(), w.db, outbox.Keys("users", 2)))
	must(t, flood())
	w.rename(1, "new")
	flooding.Store(true)
	p.sync()
	flooding.Store(false)
	if got := p.read(1); got != "new" || floods.Load() == 0 || floods.Load() >= 20 {
		t.Errorf("Sync returned after %d later writes, and the user is %q; want a few, and \"new\".", floods.Load(), got)
	}
}

func TestSyncSaysWhyItFails(t *testing.T) {
	w := onAny(t)
	wantError(t, w.box.Sync(t.Context()), "needs a store")

	db := w.database.Open(t)
	db.SetMaxOpenConns(1)
	p := w.start(options{stopped: true, db: db})
	wantError(t, p.box.Sync(t.Context()), "tiercache_outbox", "Install")
	w.install(usersWatch)
	p.sync()

	only, err := db.Conn(t.Context())
	must(t, err)
	defer only.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := p.box.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Sync without a connection = %v, want its context's error.", err)
	}
	waiting := make(chan error)
	go func() { waiting <- p.box.Sync(t.Context()) }()
	must(t, p.store.Close())
	for _, err := range []error{<-waiting, p.box.Sync(t.Context())} {
		if !errors.Is(err, l2.ErrClosed) {
			t.Errorf("Sync on a closed store = %v, want l2.ErrClosed.", err)
		}
	}
}

func TestConcurrentCallsOfSyncShareTheirQueries(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	db := w.database.Open(t)
	db.SetMaxOpenConns(1)
	p := w.start(options{stopped: true, db: db}).awaitRedis()
	p.sync()
	only, err := db.Conn(t.Context())
	must(t, err)
	// A caller has joined a round once it looks at its context's channel.
	const callers = 100
	var joined, done sync.WaitGroup
	joined.Add(callers)
	for range callers {
		done.Go(func() {
			if err := p.box.Sync(watchedContext{t.Context(), sync.OnceFunc(joined.Done)}); err != nil {
				t.Error(err)
			}
		})
	}
	joined.Wait()
	pings := w.calls("ping")
	began := time.Now()
	_ = only.Close()
	done.Wait()
	// Each round ends with a heartbeat, and the feed sends four a second by itself.
	if got, most := w.calls("ping")-pings, 2+2+int(8*time.Since(began).Seconds()); got > most {
		t.Errorf("%d calls took %d heartbeats, want those of two rounds: %d at most.", callers, got, most)
	}
}

type watchedContext struct {
	context.Context
	onDone func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.onDone()
	return c.Context.Done()
}

// calls returns how often Redis has run a command.
func (w *world) calls(command string) (n int) {
	_, stats, _ := strings.Cut(w.redis.Do("INFO", "commandstats").(string), "cmdstat_"+command+":")
	_, _ = fmt.Sscanf(stats, "calls=%d", &n)
	return n
}

// crowd is ten processes with five writers each. Every writer has a user of its own.
type crowd struct {
	*world
	fleet []*process
	loads [crowdWriters]atomic.Int64
}

const crowdWriters, firstOfCrowd = 50, 100

func newCrowd(w *world, withRelay bool) *crowd {
	c := &crowd{world: w}
	w.outlastStalls()
	for i := range crowdWriters {
		w.exec(fmt.Sprintf("INSERT INTO users VALUES (%d, '0', 0)", firstOfCrowd+i))
	}
	w.install(usersWatch)
	w.db.SetMaxOpenConns(10)
	w.db.SetMaxIdleConns(10)
	for i := range 10 {
		o := options{stopped: !withRelay, cache: func(cfg *tiered.Config[int64, string]) {
			cfg.Load = func(ctx context.Context, id int64) (string, error) {
				c.loads[id-firstOfCrowd].Add(1)
				return w.loadName(ctx, id)
			}
		}}
		switch o.client = w.redis.Client(); {
		case !withRelay:
			c.fleet = append(c.fleet, w.start(o).awaitRedis())
		case i == 0:
			c.fleet = append(c.fleet, w.startRelay(o))
		default:
			c.fleet = append(c.fleet, w.start(o))
		}
	}
	for _, p := range c.fleet[1:] {
		if withRelay {
			p.await("to hear the relay", listening)
		}
	}
	return c
}

// write has each writer make so many writes. After each it calls Sync, and then reads the user
// here and, strictly, in another process. It returns how long each Sync took, sorted.
func (c *crowd) write(times int) (took []time.Duration) {
	var mu sync.Mutex
	var writing sync.WaitGroup
	ctx := c.t.Context()
	for i := range crowdWriters {
		writing.Go(func() {
			id, p := int64(firstOfCrowd+i), c.fleet[i%len(c.fleet)]
			for n := 1; n <= times; n++ {
				_, err := c.db.ExecContext(ctx, fmt.Sprintf("UPDATE users SET name = '%d' WHERE id = %d", n, id))
				began := time.Now()
				err = errors.Join(err, p.box.Sync(ctx))
				mu.Lock()
				took = append(took, time.Since(began))
				mu.Unlock()
				own, want := p.read(id), strconv.Itoa(n)
				strict, readErr := c.fleet[(i+n)%len(c.fleet)].users.GetStrict(ctx, id)
				if err = errors.Join(err, readErr); err != nil || own != want || strict != want {
					c.t.Errorf("After write %d of user %d, the writer read %q and another process %q: %v", n, id, own, strict, err)
					return
				}
				for range 20 { // Any further invalidation costs a load.
					time.Sleep(5 * time.Millisecond)
					p.read(id)
				}
			}
		})
	}
	writing.Wait()
	slices.Sort(took)
	return took
}

// loadsForEachWrite returns the mean over the keys, and the highest.
func (c *crowd) loadsForEachWrite(times int) (mean, most float64) {
	for i := range c.loads {
		each := float64(c.loads[i].Load()) / float64(times)
		mean, most = mean+each/crowdWriters, max(most, each)
	}
	return mean, most
}

func TestWriteCostsAtMostTwoLoadsAmongFiftyWriters(t *testing.T) {
	const times = 10
	c := newCrowd(newWorld(t, anyEngine), true) // It runs alone, since a relay that stalls is not waited for.
	c.write(times)
	if mean, most := c.loadsForEachWrite(times); most > 2 {
		t.Errorf("A write cost %.2f loads, and %.2f for the worst key; want 2 at most.", mean, most)
	}
}

func BenchmarkSync(b *testing.B) {
	for _, e := range engines {
		for _, role := range []string{"relay", "listener", "alone", "no-redis"} {
			b.Run(e.Name+"/"+role, func(b *testing.B) {
				w := newWorld(b, e)
				w.install(usersWatch)
				o := options{client: w.redis.Client(), stopped: role == "alone", bypassed: role == "no-redis"}
				start := map[string]func(options) *process{"relay": w.startRelay, "listener": w.startListener, "alone": w.start, "no-redis": w.start}[role]
				if role == "listener" {
					w.startRelay(options{client: w.redis.Client()})
				}
				p := start(o)
				var took []time.Duration
				for b.Loop() {
					w.rename(1, strconv.Itoa(len(took)))
					began := time.Now()
					p.sync()
					took = append(took, time.Since(began))
				}
				slices.Sort(took)
				reportTimes(b, took)
			})
		}
		for name, withRelay := range map[string]bool{"crowd": true, "crowd-alone": false} {
			b.Run(e.Name+"/"+name, func(b *testing.B) {
				const times = 20
				c := newCrowd(newWorld(b, e), withRelay)
				reportTimes(b, c.write(times))
				mean, _ := c.loadsForEachWrite(times)
				b.ReportMetric(mean, "loads/write")
			})
		}
	}
}

func reportTimes(b *testing.B, sorted []time.Duration) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sorted[len(sorted)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(sorted[len(sorted)*99/100].Seconds()*1000, "p99-ms")
}
