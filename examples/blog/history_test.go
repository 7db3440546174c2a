package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/internal/testing/child"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

var (
	reads = flag.Int("reads", 5400, "how many answers each history compares")
	calm  = flag.Int("calm", 3, "how many rounds there are to each fault")
	seed  = flag.Uint64("seed", 1, "the seed of the histories")
)

func TestMain(m *testing.M) {
	logging.Disable()
	child.Main(runRemote)
	dbtest.Main(m)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestRandomHistoryOnSQLite(t *testing.T) {
	newHistory(t, addresses{Database: dbtest.NewSQLite(t).Name}).run()
}

// The keys are few, so that writes keep meeting what is cached.
const users, articles, tags = 6, 30, 4

// history has rounds. In each, writes and faults race with reads, which try to leave an old value in
// some tier. Then every answer of every process is compared with the database's.
type history struct {
	*rand.Rand
	t      *testing.T
	where  addresses
	redis  *cachetest.Redis
	fleet  []process // The first is a real one.
	direct *direct
	paths  []string
	// faults may be added to before the run. They take turns, so that a short history has each.
	faults []func()
	isDown bool // Redis is.

	faultsMade, kills, refused int
	longestRefusal             time.Duration
}

func newHistory(t *testing.T, where addresses) *history {
	t.Helper()
	h := &history{Rand: rand.New(rand.NewPCG(*seed, 0)), t: t, where: where, redis: cachetest.StartRedis(t), fleet: make([]process, 3)}
	h.where.Redis = "redis://" + h.redis.Addr()
	for i := range h.fleet {
		h.start(i)
	}
	outsider := &blog{isSQLite: h.fleet[1].(*blog).isSQLite}
	db, err := outsider.connect(where.Database)
	must(t, err)
	h.direct = &direct{db: db, isSQLite: outsider.isSQLite}
	t.Cleanup(func() {
		for _, p := range h.fleet {
			p.kill()
		}
		outsider.close()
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
	h.faults = []func(){h.killReal, h.toggleRedis, h.migrate, func() { h.restart(1 + h.IntN(len(h.fleet)-1)) }}
	return h
}

func (h *history) start(i int) {
	if i == 0 {
		h.fleet[i] = startRemote(h.t, h.where)
		return
	}
	b, err := h.where.open(h.t.Context())
	must(h.t, err)
	h.fleet[i] = b
}

// restart kills a process just after a write, which it may be relaying.
func (h *history) restart(i int) {
	h.writeByHand()
	h.fleet[i].kill()
	h.start(i)
}

func (h *history) killReal() {
	h.kills++
	h.restart(0)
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
		fmt.Sprintf("DELETE FROM articles WHERE id %% 10 = %d", h.IntN(10)), // These two cascade.
		fmt.Sprintf("DELETE FROM users WHERE id = %d", h.IntN(3*users)),
		h.direct.pick("TRUNCATE favourites", "DELETE FROM favourites"),
	}
	h.exec(statements[h.IntN(len(statements))])
}

func (h *history) writeThrough(p process) {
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
	if status, body := p.request(h.t.Context(), method, path); status != http.StatusNoContent && status != http.StatusConflict {
		h.t.Fatalf("%s %s gives %d: %s", method, path, status, body)
	}
}

func (h *history) run() {
	compared, found, rounds := 0, 0, 0
	for ; compared < *reads && !h.t.Failed(); rounds++ {
		h.race((rounds+1)%*calm == 0)
		if rounds%200 == 199 {
			h.t.Logf("%d answers so far, and %d refusals.", compared, h.refused)
		}
		wanted := map[string]string{}
		for _, path := range h.paths {
			answer, err := h.direct.answer(h.t.Context(), path)
			must(h.t, err)
			if wanted[path] = answer; len(answer) > len("[]\n") {
				found += len(h.fleet)
			}
		}
		for _, p := range h.fleet {
			if status, body := p.request(h.t.Context(), http.MethodGet, "/sync"); status != http.StatusOK {
				h.t.Fatalf("Round %d: Sync gives %d: %s", rounds, status, body)
			}
			for _, path := range h.paths {
				h.compare(rounds, p, path, wanted[path])
				compared++
			}
		}
	}
	h.t.Logf("%d rounds compared %d answers, of which %d had rows. Of %d faults, %d were SIGKILL. %d reads were refused and repeated, one for %v.",
		rounds, compared, found, h.faultsMade, h.kills, h.refused, h.longestRefusal.Round(time.Millisecond))
	if found < compared/10 {
		h.t.Error("Too few answers had rows.")
	}
	if h.isDown {
		h.toggleRedis()
	}
	cachetest.CheckAgreement(h.t, h.fleet[1].(*blog).store, h.fleet[2].(*blog).store)
}

func (h *history) race(withFault bool) {
	ctx, stop := context.WithCancel(h.t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	for _, p := range h.fleet {
		reading.Go(func() {
			for status := http.StatusOK; ctx.Err() == nil && !isDead(status); time.Sleep(50 * time.Microsecond) {
				status, _ = p.request(ctx, http.MethodGet, h.paths[rand.N(len(h.paths))])
			}
		})
	}
	const steps = 8
	faultAt := h.IntN(steps)
	for step := range steps {
		switch {
		case withFault && step == faultAt:
			h.makeFault()
		case h.IntN(8) == 0:
			h.writeByHand()
		default:
			h.writeThrough(h.fleet[h.IntN(len(h.fleet))])
		}
	}
}

func isDead(status int) bool { return status == 0 || status == http.StatusInternalServerError }

func (h *history) makeFault() {
	if h.faultsMade%len(h.faults) == 0 {
		h.Shuffle(len(h.faults), func(i, j int) { h.faults[i], h.faults[j] = h.faults[j], h.faults[i] })
	}
	h.faults[h.faultsMade%len(h.faults)]()
	h.faultsMade++
}

// compare repeats a read that the ceiling refuses, which is no wrong answer.
func (h *history) compare(round int, p process, path, wanted string) {
	began := time.Now()
	status, body := p.request(h.t.Context(), http.MethodGet, path)
	for ; status == http.StatusServiceUnavailable; status, body = p.request(h.t.Context(), http.MethodGet, path) {
		h.refused++
		if h.longestRefusal = max(h.longestRefusal, time.Since(began)); h.longestRefusal > 30*time.Second {
			_, stats := p.request(h.t.Context(), http.MethodGet, "/stats")
			h.t.Fatalf("Round %d, with Redis down: %t. %s is still refused. %s", round, h.isDown, path, stats)
		}
		time.Sleep(10 * time.Millisecond)
	}
	if wanted == "" && status != http.StatusNotFound || wanted != "" && body != wanted {
		h.t.Errorf("Round %d, with Redis down: %t. %s gives %d:\n%s\nThe database has:\n%s", round, h.isDown, path, status, body, wanted)
	}
}
