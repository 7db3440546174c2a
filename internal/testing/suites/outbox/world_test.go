// Package outbox_test tests package outbox on real databases.
package outbox_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "6") // The tests spend their time waiting.
	dbtest.Main(m)
}

var dialectOfDriver = map[string]outbox.Dialect{dbtest.Postgres: outbox.Postgres, dbtest.MariaDB: outbox.MySQL, dbtest.SQLite: outbox.SQLite}

// The build tag "databases" adds the servers.
var (
	sqlite  = dbtest.SQLiteEngine
	engines = []dbtest.Engine{sqlite}
	// anyEngine is for tests of what does not depend on the database.
	anyEngine = sqlite
)

func onEach(t *testing.T, list []dbtest.Engine, test func(t *testing.T, w *world)) {
	t.Helper()
	t.Parallel()
	aloneOnEach(t, list, test)
}

// aloneOnEach runs no other test meanwhile.
func aloneOnEach(t *testing.T, list []dbtest.Engine, test func(t *testing.T, w *world)) {
	t.Helper()
	dbtest.OnEach(t, list, func(t *testing.T, e dbtest.Engine) { test(t, newWorld(t, e)) })
}

func onAny(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return newWorld(t, anyEngine)
}

var usersWatch = outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}}

// world is a Redis, and a database whose table "users" has the rows 1 to 3, each named "old".
type world struct {
	dbtest.Engine
	dialect  outbox.Dialect
	t        testing.TB
	redis    *redistest.Server
	database dbtest.Database
	db       *sql.DB
	box      *outbox.Outbox // It has no store.

	redisTimeout time.Duration // That of the processes which start from now on, unless it is zero.
}

func newWorld(tb testing.TB, e dbtest.Engine) *world {
	tb.Helper()
	w := &world{Engine: e, t: tb, redis: redistest.Start(tb), database: e.New(tb)}
	w.dialect = dialectOfDriver[w.database.Driver]
	w.db = w.database.Open(tb)
	var err error
	w.box, err = outbox.New(w.db, nil, outbox.Config{Dialect: w.dialect})
	must(tb, err)
	w.exec("CREATE TABLE users (id bigint PRIMARY KEY, name varchar(2000), team integer)",
		"INSERT INTO users VALUES (1, 'old', 7), (2, 'old', 7), (3, 'old', 8)")
	return w
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			tb.Errorf("The error is %v, want one with %q.", err, part)
		}
	}
}

func (w *world) exec(statements ...string) {
	w.t.Helper()
	dbtest.Exec(w.t, w.db, statements...)
}

// exactText returns a type of text in which case and accents matter.
func (w *world) exactText() string {
	if w.dialect == outbox.MySQL {
		return "varchar(200) COLLATE utf8mb4_bin"
	}
	return "text"
}

func (w *world) install(watches ...outbox.Watch) {
	w.t.Helper()
	must(w.t, w.box.Install(w.t.Context(), watches...))
}

func (w *world) rename(id int, name string) {
	w.t.Helper()
	w.exec(fmt.Sprintf("UPDATE users SET name = '%s' WHERE id = %d", name, id))
}

func (w *world) begin() *sql.Tx {
	w.t.Helper()
	tx, err := w.db.BeginTx(w.t.Context(), nil)
	must(w.t, err)
	return tx
}

func (w *world) count(query string) (n int) {
	w.t.Helper()
	must(w.t, w.db.QueryRowContext(w.t.Context(), query).Scan(&n))
	return n
}

// wantRows checks the outbox's rows, each written as its cache, kind and item, and deletes them.
func (w *world) wantRows(want ...string) {
	w.t.Helper()
	if got := w.takeRows(); !slices.Equal(got, want) {
		w.t.Errorf("The outbox has\n%q, want\n%q.", got, want)
	}
}

// wantRowsInAnyOrder ignores repeats too.
func (w *world) wantRowsInAnyOrder(want ...string) {
	w.t.Helper()
	slices.Sort(want)
	if got := slices.Compact(slices.Sorted(slices.Values(w.takeRows()))); !slices.Equal(got, want) {
		w.t.Errorf("The outbox has\n%q, want\n%q.", got, want)
	}
}

func (w *world) takeRows() (got []string) {
	w.t.Helper()
	rows, err := w.db.QueryContext(w.t.Context(), "SELECT cache, kind, item FROM tiercache_outbox ORDER BY id")
	must(w.t, err)
	defer rows.Close()
	for rows.Next() {
		var cache, kind, item string
		must(w.t, rows.Scan(&cache, &kind, &item))
		got = append(got, cache+" "+kind+" "+item)
	}
	must(w.t, rows.Err())
	w.exec("DELETE FROM tiercache_outbox")
	return got
}

// state returns where the outbox keeps its lease and its positions, and the table's name there.
func (w *world) state() (*sql.DB, string) {
	w.t.Helper()
	if w.dialect != outbox.SQLite {
		return w.db, "tiercache_outbox_state"
	}
	file := w.database
	file.Name += "-tiercache_outbox.state"
	db := file.Open(w.t)
	dbtest.Exec(w.t, db, "CREATE TABLE IF NOT EXISTS state AS SELECT 1 id, 0 relay, 0 lease_ends, 0 delivered, 0 checkpoint, 0 checkpoint_at, 0 settled")
	return db, "state"
}

// awaitDeletion waits until the rows that are in the table have gone. On SQLite the writers
// delete them, and only old ones.
func (w *world) awaitDeletion() {
	w.t.Helper()
	if w.dialect == outbox.SQLite {
		w.awaitDelivery()
		w.exec("UPDATE tiercache_outbox SET written_at = 1 WHERE id < (SELECT max(id) FROM tiercache_outbox)")
	}
	redistest.Eventually(w.t, "the rows to be deleted", func() bool {
		if w.dialect != outbox.SQLite {
			return w.count("SELECT count(*) FROM tiercache_outbox") == 0
		}
		must(w.t, w.box.Add(w.t.Context(), w.db, outbox.Keys("other", make([]int, 128)...)))
		return w.count("SELECT count(*) FROM tiercache_outbox WHERE written_at = 1") == 0
	})
}

// options change one process.
type options struct {
	db       *sql.DB
	client   redis.UniversalClient
	store    l2.Config
	outbox   outbox.Config
	cache    func(*tiered.Config[int64, string])
	filter   bool
	bypassed bool
	watches  []outbox.Watch // It installs them itself.
	stopped  bool           // Its outbox does not run until run is called.
}

// process has a cache of the users' names. It never calls Invalidate, and nothing expires.
type process struct {
	w     *world
	link  *redistest.Link
	store *l2.Store
	users *tiered.Cache[int64, string]
	box   *outbox.Outbox
	log   logBuffer
	stop  func() // It ends Run.
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (w *world) loadName(ctx context.Context, id int64) (name string, err error) {
	err = w.db.QueryRowContext(ctx, fmt.Sprint("SELECT name FROM users WHERE id = ", id)).Scan(&name)
	return name, err
}

func (w *world) start(o options) *process {
	w.t.Helper()
	p := &process{w: w, link: redistest.NewLink(w.t, w.redis.Addr())}
	logger := slog.New(slog.NewTextHandler(&p.log, nil))
	if o.client == nil {
		o.client = p.link.Client()
	}
	if o.db == nil {
		o.db = w.database.Open(w.t)
	}
	o.store.Timeout, o.store.Logger = cmp.Or(w.redisTimeout, 500*time.Millisecond), logger
	var err error
	p.store, err = l2.New(o.client, o.store)
	must(w.t, err)
	p.store.SetBypass(o.bypassed)
	cfg := tiered.Config[int64, string]{
		Name: "users", TTL: time.Hour, NotFoundTTL: time.Hour, L1: l1.Config{TTL: time.Hour, MaxBytes: 1 << 20}, L2: p.store, Logger: logger,
		Load: w.loadName, Tags: func(id int64, _ string) []string { return []string{fmt.Sprint("user:", id)} },
	}
	if o.filter {
		cfg.Bloom = &bloom.Config[int64]{Capacity: 10_000, VerifyRate: -1, Keys: func(context.Context) iter.Seq2[int64, error] {
			return func(yield func(int64, error) bool) { _ = yield(1, nil) && yield(2, nil) && yield(3, nil) }
		}}
	}
	if o.cache != nil {
		o.cache(&cfg)
	}
	p.users, err = tiered.New(cfg)
	must(w.t, err)
	o.outbox.Dialect, o.outbox.Logger = w.dialect, logger
	p.box, err = outbox.New(o.db, p.store, o.outbox)
	must(w.t, err)
	w.t.Cleanup(func() {
		_, _ = p.users.Close(), p.store.Close()
		if w.t.Failed() {
			w.t.Logf("A process's outbox ended with %+v, and it logged:\n%s", p.box.Stats(), &p.log)
		}
	})
	if o.watches != nil {
		must(w.t, p.box.Install(w.t.Context(), o.watches...))
	}
	if !o.stopped {
		p.run()
	}
	return p
}

// timing may be changed before run is called.
func (p *process) timing() *seam.OutboxTiming { return seam.Reveal(p.box) }

func (p *process) run() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- p.box.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil && !errors.Is(err, l2.ErrClosed) {
			p.w.t.Errorf("Run: %v", err)
		}
	})
	p.w.t.Cleanup(p.stop)
}

// startRelay starts a process, and waits until it is the relay.
func (w *world) startRelay(o options) *process {
	w.t.Helper()
	p := w.start(o)
	p.await("to be the relay", func(s outbox.Stats) bool { return s.Relaying })
	return p
}

// startListener starts a process, and waits until it hears the relay.
func (w *world) startListener(o options) *process {
	w.t.Helper()
	p := w.start(o)
	p.await("to hear the relay", listening)
	return p
}

func listening(s outbox.Stats) bool { return s.HasRelay && !s.Relaying && !s.Following }
func following(s outbox.Stats) bool { return s.Following }

func (p *process) await(what string, cond func(outbox.Stats) bool) {
	p.w.t.Helper()
	redistest.Eventually(p.w.t, "a process "+what, func() bool { return cond(p.box.Stats()) })
}

func (p *process) awaitRedis() *process {
	p.w.t.Helper()
	must(p.w.t, p.users.WaitReady(p.w.t.Context()))
	return p
}

var outboxWarning = regexp.MustCompile(`level=WARN .* outbox=`)

// outboxHasWarned leaves out the store's warnings, which a slow machine may cause.
func (p *process) outboxHasWarned() bool { return outboxWarning.MatchString(p.log.String()) }

func (p *process) read(id int64) string {
	name, err := p.users.Get(p.w.t.Context(), id)
	harness.AwaitStores(p.users)
	if err != nil {
		return "error: " + err.Error()
	}
	return name
}

// hold reads until L1 has the value, so that only an invalidation can change the answer.
func (p *process) hold(id int64, want string) {
	p.w.t.Helper()
	redistest.Eventually(p.w.t, fmt.Sprintf("L1 to have %q for user %d", want, id), func() bool {
		r, err := p.users.Lookup(p.w.t.Context(), id)
		return err == nil && r.Value == want && r.Source == tiered.SourceL1 && !r.Stale
	})
	harness.AwaitStores(p.users)
}

// holdShared is hold for a user's first value, which Redis must have too.
func (p *process) holdShared(id int64) {
	p.w.t.Helper()
	const want = "old"
	p.awaitRedis().hold(id, want)
	if !p.w.redisHas(id, want) {
		p.w.t.Fatalf("Redis lacks %q for user %d.", want, id)
	}
}

// share is hold for a value that Redis must have too. A process keeps a value to itself if Redis
// was slow, or if it has just read the key's row from the outbox. A new process then stores it.
func (p *process) share(id int64, want string) {
	w := p.w
	w.t.Helper()
	p.awaitRedis()
	redistest.Eventually(w.t, fmt.Sprintf("Redis to have %q for user %d", want, id), func() bool {
		if p.hold(id, want); w.redisHas(id, want) {
			return true
		}
		other := w.start(options{stopped: true}).awaitRedis()
		other.read(id)
		must(w.t, errors.Join(other.users.Close(), other.store.Close()))
		return false
	})
}

func (w *world) redisHas(id int64, name string) bool {
	entry, _ := w.redis.Do("GET", fmt.Sprint("tc:users:", id)).(string)
	return strings.HasSuffix(entry, name)
}

func (w *world) awaitDelivery() {
	w.t.Helper()
	redistest.Eventually(w.t, "the backlog to go", func() bool {
		s, err := w.box.ReadStats(w.t.Context())
		return err == nil && s.Backlog == 0
	})
}
