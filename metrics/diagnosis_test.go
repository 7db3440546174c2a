package metrics_test

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// scene is a cache under ordinary traffic, for a test to disturb.
type scene struct {
	*testing.T
	cache *cache
	db    *database
	page  http.Handler
}

func newScene(t *testing.T, cfg config) scene {
	t.Helper()
	s := scene{T: t, db: new(database)}
	s.db.delay.Store(int64(2 * time.Millisecond))
	cfg.Load = s.db.load
	s.cache = ready(t, newCache(t, cfg))
	s.page = metrics.New(s.cache).Handler(metrics.ShowKeys())
	return s
}

func (s scene) read(perSecond int, next keyStream) (stop func()) {
	return read(s.T, s.cache, perSecond, next)
}

// setAll caches the first n rows at one instant.
func (s scene) setAll(n int) {
	for key := range n {
		if err := s.cache.Set(s.Context(), key, secret); err != nil {
			s.Fatal(err)
		}
	}
}

// awaitDiagnosis waits until the page names these causes and no others, in a
// sentence that has the phrase.
func awaitDiagnosis(t *testing.T, page http.Handler, phrase string, causes ...string) status {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		got := statusOf(t, page)
		if got.names(causes...) && strings.Contains(got.Summary, phrase) {
			for _, cause := range causes {
				checkRunbookLink(t, runbookURL+cause)
			}
			return got
		}
		if time.Now().After(deadline) {
			t.Fatalf("after a minute the page says %q, for %v; want %q, for %v", got.Summary, got.Findings, phrase, causes)
		}
	}
}

// The clock is synctest's, so minutes of real reads pass in a moment.
func TestDiagnosisNamesTheCauseWithinAMinute(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg                   config
		limits                limiter.Config
		disturb               func(scene)
		cause, status, phrase string
	}{
		"unknown keys at the filter": {
			config{Bloom: filter()}, limiter.Config{}, func(s scene) { s.read(200, unknownKeys()) },
			"penetration", "notice", "keys that do not exist, and the filter stops 9",
		},
		"unknown keys at the database": {
			config{}, limiter.Config{}, func(s scene) { s.read(200, unknownKeys()) },
			"penetration", "notice", "keys that do not exist",
		},
		"few unknown keys that fill the limiter": {
			config{}, limiter.Config{Rate: 20, Burst: 1}, func(s scene) { s.read(30, unknownKeys()) },
			"penetration", "failing", "loads are at their ceiling",
		},
		"one key read a lot": {
			config{}, limiter.Config{}, func(s scene) { s.read(1000, oneKey) },
			"a-hot-key", "notice", "of the last minute's reads",
		},
		"one missing key read a lot": {
			config{}, limiter.Config{}, func(s scene) { s.read(1000, func() int { return rows }) },
			"a-hot-key", "notice", "of the last minute's reads",
		},
		"one key written a lot": {
			config{}, limiter.Config{}, func(s scene) {
				s.read(10, func() int { _ = s.cache.Invalidate(s.Context(), 42); return 42 }) // The diagnosis shows that it worked.
			},
			"a-hot-key", "notice", "times a second",
		},
		"values expire together": {
			config{TTL: 40 * time.Second, Jitter: -1}, limiter.Config{}, func(scene) {},
			"mass-expiry", "notice", "expired together",
		},
		"values expire together, and none may be stale": {
			config{TTL: 40 * time.Second, Jitter: -1, StaleWhileRevalidate: -1, Fallback: fallback.Policy[int, string]{StaleIfError: -1}}, limiter.Config{Rate: 10, Burst: 1}, func(scene) {},
			"mass-expiry", "failing", "of reads are refused",
		},
		"the database fails": {
			config{TTL: 40 * time.Second}, limiter.Config{}, func(s scene) { s.db.failEvery.Store(1) },
			"the-database-is-sick", "degraded", "loads are paused",
		},
		"the database fails now and then": {
			config{}, limiter.Config{}, func(s scene) { s.db.failEvery.Store(5); s.read(20, uncachedKeys()) },
			"the-database-is-sick", "failing", "% of loads",
		},
		"the database is slow": {
			config{}, limiter.Config{MaxInFlight: 1}, func(s scene) { s.db.delay.Store(int64(300 * time.Millisecond)); s.read(20, uncachedKeys()) },
			"the-database-is-sick", "failing", "a load takes 300 ms, and every slot",
		},
		"the database slows down": {
			config{}, limiter.Config{}, func(s scene) {
				s.read(20, uncachedKeys())
				time.Sleep(20 * time.Second)
				s.db.delay.Store(int64(300 * time.Millisecond))
			},
			"the-database-is-sick", "degraded", "up from 2 ms",
		},
		"the database hangs": {
			config{}, limiter.Config{}, func(s scene) { s.db.delay.Store(int64(time.Hour)); s.read(20, uncachedKeys()) },
			"the-database-is-sick", "failing", "loads are paused",
		},
		"the cache is cleared": {
			config{}, limiter.Config{Rate: 10, Burst: 1}, func(s scene) { _ = s.cache.Clear(s.Context()) }, // The diagnosis shows that it worked.
			"too-many-misses", "failing", "of reads are refused",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				tc.cfg.Limiter = must(limiter.New(tc.limits))
				s := newScene(t, tc.cfg)
				s.setAll(rows / 2)
				s.read(100, keysInTurn(rows/2))
				time.Sleep(30 * time.Second)
				if got := statusOf(t, s.page); got.Status != "healthy" || !got.names() {
					t.Fatalf("before the disturbance: %+v", got)
				}
				tc.disturb(s)
				awaitDiagnosis(t, s.page, tc.phrase, tc.cause)
				time.Sleep(5 * time.Second)
				if got := statusOf(t, s.page); !got.names(tc.cause) || got.Status != tc.status {
					t.Errorf("5s later the cache is %s, for %v: %q; want %s, for %s", got.Status, got.Findings, got.Summary, tc.status, tc.cause)
				}
			})
		})
	}
}

// uncachedKeys streams the rows that the scene's ordinary traffic leaves alone.
func uncachedKeys() keyStream {
	next := keysInTurn(rows / 2)
	return func() int { return rows/2 + next() }
}

func TestHealthyTrafficRaisesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A cold start, skewed reads, values that keep expiring, and some unknown keys.
		s := newScene(t, config{TTL: 30 * time.Second})
		s.read(300, popularKeys())
		s.read(10, unknownKeys())
		for second := range 150 {
			time.Sleep(time.Second)
			if got := statusOf(t, s.page); got.Status != "healthy" || !got.names() {
				t.Fatalf("after %d s: %s", second+1, got.Summary)
			}
		}
		if loads := s.cache.Stats().Loads; loads.Expired < 1000 {
			t.Errorf("only %d values expired", loads.Expired)
		}
	})
}

func TestDiagnosisEndsWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, config{Bloom: filter()})
		stopFlood, stopHot := s.read(300, unknownKeys()), s.read(500, oneKey)
		awaitDiagnosis(t, s.page, "; one key took", "penetration", "a-hot-key")
		stopFlood()
		stopHot()
		awaitDiagnosis(t, s.page, "nothing is being read")
	})
}

func TestDiagnosisOfTheFilter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := &bloom.Config[int]{Keys: func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) { yield(0, errors.New("no such table")) }
		}}
		awaitDiagnosis(t, metrics.New(newCache(t, config{Bloom: broken})).Handler(), "void for 10 s", "the-filter-is-void")

		s := newScene(t, config{Bloom: &bloom.Config[int]{Keys: func(context.Context) iter.Seq2[int, error] {
			return func(func(int, error) bool) {}
		}}})
		if _, err := s.cache.Get(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		awaitDiagnosis(t, s.page, "hiding 1 row,", "the-filter-healed-a-key")
	})
}

func TestDiagnosisOnARealRedis(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		ttl           time.Duration
		disturb       func(scene, *redistest.Server)
		cause, phrase string
	}{
		"penetration": {0, func(s scene, _ *redistest.Server) { s.read(300, unknownKeys()) }, "penetration", "do not exist"},
		"hot key":     {0, func(s scene, _ *redistest.Server) { s.read(2000, oneKey) }, "a-hot-key", "One key took"},
		"mass expiry": {4 * time.Second, func(scene, *redistest.Server) {}, "mass-expiry", "expired together"},
		"dead Redis":  {0, func(_ scene, srv *redistest.Server) { srv.Kill() }, "redis-is-down", "Redis has been unreachable for"},
		"sick database": {0, func(s scene, _ *redistest.Server) { s.db.failEvery.Store(1); s.read(50, uncachedKeys()) },
			"the-database-is-sick", "of reads are refused"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := redistest.Start(t)
			s := newScene(t, config{TTL: tc.ttl, L2: newStore(t, srv.Options())})
			s.setAll(200)
			s.read(200, keysInTurn(200))
			if tc.ttl == 0 { // Otherwise the values may have expired already.
				redistest.Eventually(t, "some reads", func() bool { return s.cache.Stats().Reads.L1.Fresh > 100 })
				if got := statusOf(t, s.page); got.Status != "healthy" {
					t.Fatalf("before the disturbance: %s", got.Summary)
				}
			}
			tc.disturb(s, srv)
			awaitDiagnosis(t, s.page, tc.phrase, tc.cause)
		})
	}
}

func TestDiagnosisTellsWhatIsWrongWithRedis(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		user, password string
		phrase         string
		causes         []string
	}{
		"wrong password": {"reader", "guess", "WRONGPASS", []string{"redis-refuses-commands"}},
		"no channels":    {"deaf", "pw", "NOPERM", []string{"redis-refuses-commands", "the-feed-is-down", "the-journal-is-not-draining"}},
		"no deletes":     {"reader", "pw", "NOPERM", []string{"redis-refuses-commands", "the-journal-is-not-draining"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := redistest.Start(t)
			srv.Do("ACL", "SETUSER", "deaf", "on", ">pw", "~*", "resetchannels", "+@all")
			srv.Do("ACL", "SETUSER", "reader", "on", ">pw", "~*", "&*", "+@all", "-del", "-unlink")
			options := srv.Options()
			options.Username, options.Password = tc.user, tc.password
			c := newCache(t, config{L2: newStore(t, options)})
			page := metrics.New(c).Handler()
			if err := c.Invalidate(t.Context(), 1); err != nil {
				t.Fatal(err)
			}
			got := awaitDiagnosis(t, page, tc.phrase, tc.causes...)
			// Redis words a denial differently inside a script, and either may be the latest.
			shown := matches(`class="problem">([^<]*(`+tc.phrase+`|The user executing the script))`, html(page))
			if !strings.Contains(got.RedisProblem, tc.phrase) || len(shown) != 1 {
				t.Errorf("redis_problem is %q; want %s there and on the page:\n%s", got.RedisProblem, tc.phrase, html(page))
			}
		})
	}
}

func TestDiagnosisOfABypass(t *testing.T) {
	t.Parallel()
	store := newStore(t, redistest.Start(t).Options())
	s := newScene(t, config{L2: store})
	store.SetBypass(true)
	awaitDiagnosis(t, s.page, "Redis is being bypassed", "redis-is-down")
	store.SetBypass(false)
	awaitDiagnosis(t, s.page, "Nothing is wrong")
}

func TestDiagnosisOfAFullRedis(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t)
	s := newScene(t, config{L2: newStore(t, srv.Options())})
	srv.Do("CONFIG", "SET", "maxmemory", "1")
	s.read(10, keysInTurn(rows))
	awaitDiagnosis(t, s.page, "OOM", "redis-refuses-commands")
}

func TestDiagnosisOfAReplica(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t).Addr()
	replica := redistest.Start(t, append([]string{"--replicaof"}, strings.Split(master, ":")...)...)
	page := metrics.New(newCache(t, config{L2: newStore(t, replica.Options())})).Handler()
	awaitDiagnosis(t, page, "(the server is a replica", "redis-refuses-commands")
}

func TestProcessThatStartsWithoutRedisNeverSaysThatNothingIsWrong(t *testing.T) {
	for name, fault := range map[string]func(*redistest.Server){"dead": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := redistest.Start(t)
			fault(srv)
			page := metrics.New(newCache(t, config{L2: newStore(t, srv.Options())})).Handler()
			redistest.Eventually(t, "an outage", func() bool {
				if body := html(page); strings.Contains(body, "Nothing is wrong") {
					t.Fatalf("the page says:\n%s", body)
				}
				return statusOf(t, page).Status == "degraded"
			})
		})
	}
}

func TestAClusterThatHasNeverAnsweredIsDown(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t)
	srv.Kill()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{srv.Addr()}, DialerRetries: 1})
	defer client.Close()
	store := must(l2.New(client, l2.Config{}))
	defer store.Close()
	collector := metrics.New(newCache(t, config{L2: store}))
	awaitDiagnosis(t, collector.Handler(), "Redis has been unreachable", "redis-is-down")
	scrape(t, collector).Expect(t, map[string]float64{"breaker_state breaker=redis redis_node=cluster state=closed": 0})
}

// snapshot is a cache that always reports the same.
type snapshot tiered.Stats

func (s *snapshot) Stats() tiered.Stats { return tiered.Stats(*s) }

func TestDiagnosisSaysHowMuchOfAClusterIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stats := snapshot(newCache(t, config{}).Stats())
		stats.L2 = &tiered.L2Stats{Nodes: []tiered.NodeStats{{Addr: "a:1"}, {Addr: "b:1"}, {Addr: "c:1"}}}
		for i, want := range []string{
			"Redis node a:1 has been unreachable for 90 s.",
			"2 of 3 Redis nodes have been unreachable for 3 min.",
			"Redis has been unreachable for 4 min.",
		} {
			stats.L2.Nodes[i].Breaker = breaker.Stats{State: breaker.Open, Since: time.Now()}
			time.Sleep(90 * time.Second)
			collector := metrics.New(&stats)
			if got := statusOf(t, collector.Handler()).Summary; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			collector.Remove(&stats)
		}
	})
}
