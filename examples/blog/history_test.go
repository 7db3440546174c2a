package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

var (
	reads = flag.Int("reads", 8000, "how many answers each history compares")
	seed  = flag.Uint64("seed", 1, "the seed of the histories")
)

func TestMain(m *testing.M) {
	logging.Disable()
	dbtest.Main(m)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestRandomHistoryOnSQLite(t *testing.T) {
	newHistory(t, config{database: dbtest.NewSQLite(t).Name}).run()
}

// The keys are few, so that writes keep meeting what is cached.
const users, articles, tags = 6, 30, 4

// history has rounds. In each, writes and faults race with reads, which try to leave an old value in
// some tier. Then every answer of every process is compared with the database's.
type history struct {
	*rand.Rand
	t      *testing.T
	cfg    config
	redis  *redistest.Server
	fleet  []*blog
	direct *direct
	paths  []string
	// faults may be added to before the run.
	faults  []func()
	isDown  bool // Redis is.
	refused int
}

func newHistory(t *testing.T, cfg config) *history {
	t.Helper()
	h := &history{Rand: rand.New(rand.NewPCG(*seed, 0)), t: t, cfg: cfg, redis: redistest.Start(t), fleet: make([]*blog, 3)}
	h.cfg.redis, h.cfg.logger = "redis://"+h.redis.Addr(), slog.New(slog.DiscardHandler)
	for i := range h.fleet {
		h.restart(i)
	}
	outsider := &blog{isSQLite: h.fleet[0].isSQLite}
	db, err := outsider.connect(cfg.database)
	must(t, err)
	h.direct = &direct{db: db, isSQLite: outsider.isSQLite}
	t.Cleanup(func() {
		for _, b := range append(h.fleet, outsider) {
			b.close()
		}
	})
	for n := range users {
		for _, form := range []string{"/users/%d", "/users/%d/articles", "/users/%d/feed", "/emails/U%d@x", "/emails/u%d@X", "/names/n%d"} {
			h.paths = append(h.paths, fmt.Sprintf(form, n))
		}
	}
	for n := range articles {
		h.paths = append(h.paths, fmt.Sprint("/articles/s", n), fmt.Sprint("/pages/s", n))
	}
	for n := range tags {
		h.paths = append(h.paths, fmt.Sprint("/tags/t", n))
	}
	h.faults = []func(){h.toggleRedis, h.migrate}
	return h
}

// restart gives a process no chance to deliver what it holds, since it closes the store first.
func (h *history) restart(i int) {
	if old := h.fleet[i]; old != nil {
		for _, c := range old.closers {
			_ = c.Close()
		}
	}
	var err error
	h.fleet[i], err = open(h.t.Context(), h.cfg)
	must(h.t, err)
}

func (h *history) toggleRedis() {
	if h.isDown = !h.isDown; h.isDown {
		h.redis.Snapshot()
		h.redis.Kill()
	} else {
		h.redis.RestartFromSnapshot()
	}
}

func (h *history) migrate() {
	h.exec("ALTER TABLE articles ADD COLUMN draft text", "UPDATE articles SET draft = title || '!'",
		"UPDATE articles SET title = draft WHERE length(draft) < 9", "ALTER TABLE articles DROP COLUMN draft")
}

// exec lets a statement break a constraint.
func (h *history) exec(statements ...string) {
	for _, statement := range statements {
		if _, err := h.direct.db.Exec(statement); err != nil && !strings.Contains(err.Error(), "constraint") {
			h.t.Fatalf("%s: %v", statement, err)
		}
	}
}

func (h *history) writeByHand() {
	u, a := h.IntN(users), h.IntN(articles)
	statements := []string{
		fmt.Sprintf("UPDATE users SET bio = 'b%d'", h.IntN(99)),
		fmt.Sprintf("UPDATE users SET last_seen = %d", h.IntN(99)),
		fmt.Sprintf("UPDATE articles SET slug = 's%d' WHERE id = %d", h.IntN(articles), a),
		fmt.Sprintf("UPDATE articles SET author_id = %d WHERE id %% 3 = %d", u, h.IntN(3)),
		fmt.Sprintf("UPDATE articles SET published_at = nullif((id + %d) %% 7, 0)", h.IntN(7)),
		fmt.Sprintf("UPDATE articles SET tags = %s WHERE author_id = %d", h.direct.pick("'{t0}'", `'["t0"]'`), u),
		fmt.Sprintf("UPDATE comments SET article_id = %d WHERE author_id = %d", a, u),
		fmt.Sprintf("INSERT INTO favourites SELECT id, %d FROM articles WHERE true ON CONFLICT DO NOTHING", u),
		h.direct.pick("TRUNCATE favourites", "DELETE FROM favourites"),
	}
	h.exec(statements[h.IntN(len(statements))])
}

func (h *history) writeThrough(b *blog) {
	u, a, other, method := h.IntN(users), h.IntN(articles), h.IntN(users), http.MethodPut
	articlePath := fmt.Sprintf("/articles/%d?slug=s%d&author_id=%d&title=t%d&body=b%[4]d&tags=t%d+t%d", a, h.IntN(articles), u, h.IntN(99), h.IntN(tags), h.IntN(tags))
	paths := []string{
		fmt.Sprintf("/users/%d?email=U%d@X&name=n%d&bio=b%d", u, other, h.IntN(users), h.IntN(99)),
		articlePath, articlePath,
		fmt.Sprintf("/comments/%d?article_id=%d&author_id=%d&body=c%d", h.IntN(200), a, u, h.IntN(99)),
		fmt.Sprintf("/users/%d/favourites/%d", u, a),
		fmt.Sprintf("/users/%d/follows/%d", u, other),
	}
	if h.IntN(12) == 0 {
		method = http.MethodDelete
	}
	path := paths[h.IntN(len(paths))]
	response := serve(h.t.Context(), b, method, path)
	if response.Code != http.StatusNoContent && response.Code != http.StatusConflict {
		h.t.Fatalf("%s %s gives %d.", method, path, response.Code)
	}
}

func serve(ctx context.Context, b *blog, method, path string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequestWithContext(ctx, method, path, nil), httptest.NewRecorder()
	b.ServeHTTP(response, request)
	return response
}

func (h *history) run() {
	compared, found, rounds := 0, 0, 0
	for ; compared < *reads && !h.t.Failed(); rounds++ {
		if h.IntN(15) == 0 {
			h.restart(h.IntN(len(h.fleet)))
		}
		h.race()
		wanted := map[string]string{}
		for _, path := range h.paths {
			answer, err := h.direct.answer(h.t.Context(), path)
			must(h.t, err)
			if wanted[path] = answer; len(answer) > len("[]\n") {
				found += len(h.fleet)
			}
		}
		for _, b := range h.fleet {
			must(h.t, b.db.Sync(h.t.Context()))
			for _, path := range h.paths {
				h.compare(rounds, b, path, wanted[path])
				compared++
			}
		}
	}
	h.t.Logf("%d rounds compared %d answers, of which %d had rows. %d reads were refused, and repeated.", rounds, compared, found, h.refused)
	if found < compared/10 {
		h.t.Error("Too few answers had rows.")
	}
}

func (h *history) race() {
	ctx, stop := context.WithCancel(h.t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	for _, b := range h.fleet {
		reading.Go(func() {
			for ctx.Err() == nil {
				serve(ctx, b, http.MethodGet, h.paths[rand.N(len(h.paths))])
				time.Sleep(50 * time.Microsecond)
			}
		})
	}
	for range 8 {
		switch n := h.IntN(100); {
		case n < 3:
			h.faults[h.IntN(len(h.faults))]()
		case n < 15:
			h.writeByHand()
		default:
			h.writeThrough(h.fleet[h.IntN(len(h.fleet))])
		}
	}
}

// compare repeats a read that the ceiling refuses, which is no wrong answer.
func (h *history) compare(round int, b *blog, path, wanted string) {
	got := serve(h.t.Context(), b, http.MethodGet, path)
	for began := time.Now(); got.Code == http.StatusServiceUnavailable; got = serve(h.t.Context(), b, http.MethodGet, path) {
		if h.refused++; time.Since(began) > 30*time.Second {
			h.t.Fatalf("Round %d, with Redis down: %t. %s is still refused. The limiter has %+v.", round, h.isDown, path, b.db.Limiter().Stats())
		}
		time.Sleep(10 * time.Millisecond)
	}
	if wanted == "" && got.Code != http.StatusNotFound || wanted != "" && got.Body.String() != wanted {
		h.t.Errorf("Round %d, with Redis down: %t. %s gives %d:\n%s\nThe database has:\n%s", round, h.isDown, path, got.Code, got.Body, wanted)
	}
}
