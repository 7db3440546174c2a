package tiered_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// verdictTime is enough for the audit to reach a verdict on a key that is being read.
const verdictTime = 7 * time.Second

// readFor reads keys twenty times a second, for d.
func readFor[V any](t *testing.T, c *tiered.Cache[int, V], d time.Duration, keys ...int) {
	t.Helper()
	for range d / (50 * time.Millisecond) {
		for _, key := range keys {
			_, _ = c.Get(t.Context(), key)
		}
		pass(50 * time.Millisecond)
	}
}

// wantWrong checks the audit's latest findings, each as "key: difference", in any order.
func wantWrong(t *testing.T, stats tiered.Stats, want ...string) {
	t.Helper()
	var got []string
	for _, wrong := range stats.Audit.Latest {
		got = append(got, wrong.Key+": "+wrong.Difference)
	}
	if slices.Sort(got); !slices.Equal(got, want) || stats.Audit.Wrong != uint64(len(want)) {
		t.Fatalf("the audit found %d wrong answers, %q; want %q", stats.Audit.Wrong, got, want)
	}
}

func TestAuditFindsAndRepairsWritesThatWereNotInvalidated(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var log strings.Builder
		db := new(database)
		c := open(t, config{Load: db.load, AuditRate: 10, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		readFor(t, c, time.Second, 1, 2, -3, 4)
		db.write(1, "secret")
		db.write(2, "")
		db.write(-3, "secret")
		readFor(t, c, 2*verdictTime, 1, 2, -3, 4)

		stats := c.Stats()
		wantWrong(t, stats, "-3: the row exists, but was cached as not found", "1: the value differs", "2: the row no longer exists")
		latest := stats.Audit.Latest[0]
		within(t, "the age", latest.Age, 6*time.Second, 15*time.Second)
		equal(t, "the newest comes first", latest.FoundAt.After(stats.Audit.Latest[2].FoundAt), true)
		wantFresh(t, c, 1, "secret")
		wantRead(t, c, 2, "not found")
		wantFresh(t, c, -3, "secret")
		wantNoWarning(t, stats)
		if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, " difference=") || strings.Contains(got, "key=") || strings.Contains(got, "secret") {
			t.Errorf("the log is %q, want one line with no key and no value", got)
		}
	})
}

func TestAuditKeepsTenWrongAnswersAndCountsThemAll(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{LoadMany: db.loadMany, AuditRate: 20})
		wantRows(t, c, span(0, 15)...)
		for key := range 15 {
			db.write(key, "new")
		}
		for range 600 {
			noError(t, errorOf(c.GetMany(t.Context(), span(0, 15))))
			pass(50 * time.Millisecond)
		}
		equal(t, "wrong answers", c.Stats().Audit.Wrong, 15)
		equal(t, "those listed", len(c.Stats().Audit.Latest), 10)
	})
}

func TestAuditKeepsToItsRateAndSamplesEveryReadAlike(t *testing.T) {
	for _, rate := range []float64{0.3, 10} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := new(database)
				c := open(t, config{Load: db.load, AuditRate: rate})
				readFor(t, c, time.Duration(200/rate*float64(time.Second)), 1, 2)
				within(t, "answers compared", c.Stats().Audit.Compared, 190, 202)
				within(t, "loads of the key that is always read second", db.loadsOf(2), 55, 145)
				wantWrong(t, c.Stats())
			})
		})
	}
}

func TestAuditIsOffByDefault(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, rate := range []float64{0, off} {
			db := new(database)
			c := open(t, config{Load: db.load, AuditRate: rate})
			readFor(t, c, verdictTime, 1)
			equal(t, "loads", db.calls(), 1)
			equal(t, "Audit", c.Stats().Audit, nil)
		}
	})
}

func TestAuditSaysWhenItCanCompareNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		wantWarning(t, open(t, config{AuditRate: math.Inf(1)}).Stats(), "AuditRate", "neither Load nor LoadMany")
		c := open(t, config{AuditRate: math.Inf(1), Load: new(database).load, TTL: 6 * time.Second, ReplicaLag: time.Second})
		readFor(t, c, time.Second, 1)
		wantWarning(t, c.Stats(), "AuditRate", "6s")
		equal(t, "answers compared", c.Stats().Audit.Compared, 0)
	})
}

func TestAuditLeavesOutPeekGetOrLoadAndStaleAnswers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, AuditRate: 10, Jitter: off})
		for range 10 {
			noError(t, errorOf(c.GetOrLoad(t.Context(), 1, giving("other", nil))))
			equal(t, "Peek", peek(t, c, 1), "other from l1")
			pass(time.Second)
		}
		equal(t, "loads", db.calls(), 0)
		pass(time.Hour)
		db.failWith(errDatabase)
		wantRead(t, c, 1, "other from l1, stale")
		pass(verdictTime)
		equal(t, "samples", c.Stats().Audit.Compared+c.Stats().Audit.Skipped, 0)
	})
}

func TestAuditWaitsForAnInvalidationThatIsOnItsWay(t *testing.T) {
	for name, invalidate := range map[string]func(*tiered.Cache[int, string], context.Context, int) error{
		"key": func(c *tiered.Cache[int, string], ctx context.Context, key int) error { return c.Invalidate(ctx, key) },
		"tag": func(c *tiered.Cache[int, string], ctx context.Context, key int) error {
			return c.InvalidateTags(ctx, row(key))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := new(database)
				c := open(t, config{Load: db.load, AuditRate: 100, Tags: func(key int, _ string) []string { return []string{row(key)} }})
				db.slowTo(5 * time.Millisecond)
				var writers sync.WaitGroup
				for key := range 4 { // Each flips a row between two values, from ten times a second to once in ten seconds.
					writers.Go(func() {
						pause := 200 * time.Millisecond << (2 * key)
						for i, began := 0, time.Now(); time.Since(began) < time.Minute; i++ {
							db.write(key, strconv.Itoa(i%2))
							time.AfterFunc(rand.N(4*time.Second), func() { _ = invalidate(c, context.Background(), key) })
							time.Sleep(rand.N(pause))
						}
					})
				}
				readFor(t, c, time.Minute+2*verdictTime, span(0, 4)...)
				writers.Wait()
				stats := c.Stats()
				wantWrong(t, stats)
				wantNoWarning(t, stats)
				within(t, "answers compared", stats.Audit.Compared, 100, math.MaxUint64)
				within(t, "samples skipped", stats.Audit.Skipped, 10, math.MaxUint64)
			})
		})
	}
}

func TestAuditWaitsOutReplicaLag(t *testing.T) {
	bubble(t, func(t *testing.T) {
		replica := new(database)
		c := open(t, config{Load: replica.load, AuditRate: 10, ReplicaLag: 20 * time.Second})
		noError(t, c.Invalidate(t.Context(), 1))
		readFor(t, c, time.Second, 1) // This caches the old row again.
		replica.write(1, "new")
		readFor(t, c, time.Minute, 1)
		wantWrong(t, c.Stats())

		replica.write(1, "never invalidated")
		readFor(t, c, 20*time.Second+verdictTime, 1)
		wantWrong(t, c.Stats(), "1: the value differs")
	})
}

type product struct {
	Price   int
	Sizes   map[string]int
	Colors  []string
	Fetched time.Time
	Dropped int
}

// sloppyCodec writes maps in any order, and loses a field.
type sloppyCodec struct{}

func (sloppyCodec) Marshal(p product) ([]byte, error) {
	var b bytes.Buffer
	p.Dropped = 0
	err := gob.NewEncoder(&b).Encode(p)
	return b.Bytes(), err
}

func (sloppyCodec) Unmarshal(b []byte) (p product, err error) {
	err = gob.NewDecoder(bytes.NewReader(b)).Decode(&p)
	return p, err
}

func TestAuditIsNotMisledByTheCodecOrByTheOrderOfRows(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var price, loads atomic.Int64
		c := open(t, tiered.Config[int, product]{
			AuditRate: 10, Codec: sloppyCodec{},
			Load: func(context.Context, int) (product, error) {
				p := product{Price: int(price.Load()), Sizes: map[string]int{"S": 1, "M": 2, "L": 3}, Colors: []string{"red", "blue"}, Dropped: rand.Int()}
				if loads.Add(1) > 1 { // The database has chosen another plan.
					slices.Reverse(p.Colors)
				}
				return p, nil
			},
		})
		readFor(t, c, verdictTime, 1)
		wantWrong(t, c.Stats())
		equal(t, "samples skipped", c.Stats().Audit.Skipped, 0)
		wantNoWarning(t, c.Stats())

		noError(t, c.Invalidate(t.Context(), 1))
		readFor(t, c, time.Second, 1)
		price.Store(5)
		readFor(t, c, verdictTime, 1)
		wantWrong(t, c.Stats(), "1: the value differs at Price")
	})
}

func TestLoaderThatChangesOnEveryCallIsNamedOnceAndItsOtherFieldsAreAudited(t *testing.T) {
	for name, tick := range map[string]time.Duration{"fine clock": time.Nanosecond, "clock that counts seconds": time.Second} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				var price atomic.Int64
				c := open(t, tiered.Config[int, product]{AuditRate: 10, Load: func(context.Context, int) (product, error) {
					time.Sleep(time.Microsecond)
					return product{Price: int(price.Load()), Fetched: time.Now().Truncate(tick)}, nil
				}})
				readFor(t, c, 4*verdictTime, 1)
				wantWrong(t, c.Stats())
				wantWarning(t, c.Stats(), "at Fetched changes on every call")

				price.Store(5)
				readFor(t, c, 2*verdictTime, 1)
				wantWrong(t, c.Stats(), "1: the value differs at Price")
				wantWarning(t, c.Stats(), "at Fetched changes on every call")
			})
		})
	}
}

func TestWriteBetweenTwoConfirmingLoadsDoesNotBlindTheAudit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{AuditRate: 10, Load: func(ctx context.Context, key int) (string, error) {
			if db.calls() == 3 { // The read, the first look and one confirmation.
				db.write(1, "newer")
			}
			return db.load(ctx, key)
		}})
		wantFresh(t, c, 1, row(1))
		db.write(1, "new")
		readFor(t, c, 2*verdictTime, 1)
		wantWrong(t, c.Stats(), "1: the value differs")
		wantNoWarning(t, c.Stats())
	})
}

func TestRowsThatKeepChangingHideNeitherOtherKeysNorLaterWrites(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var busy atomic.Int64 // The keys below it change on every call.
		db := new(database)
		c := open(t, config{AuditRate: 10, Load: func(ctx context.Context, key int) (string, error) {
			if key < int(busy.Load()) {
				db.write(key, fmt.Sprint(db.calls()))
			}
			return db.load(ctx, key)
		}})
		busy.Store(1)
		readFor(t, c, 4*verdictTime, 0, 9)
		wantWarning(t, c.Stats(), "changes on every call")
		db.write(9, "new")
		readFor(t, c, verdictTime, 0, 9)
		wantWrong(t, c.Stats(), "9: the value differs")

		busy.Store(3)
		readFor(t, c, 2*verdictTime, 1, 2)
		loads := db.loadsOf(9)
		readFor(t, c, verdictTime, 9)
		equal(t, "loads of another key, once three have changed", db.loadsOf(9), loads)

		busy.Store(0)
		pass(10 * time.Minute)
		readFor(t, c, verdictTime, 1)
		wantWrong(t, c.Stats(), "1: the value differs", "9: the value differs")
	})
}

func TestLoaderThatWasSeenToVaryIsNotBelievedAfterAShortRun(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var loads atomic.Int64
		c := open(t, config{AuditRate: 10, Load: func(context.Context, int) (string, error) {
			if n := loads.Add(1); n == 4 || n%12 == 1 {
				return "heads", nil
			}
			return "tails", nil
		}})
		readFor(t, c, 5*verdictTime, 1)
		wantWrong(t, c.Stats())
	})
}

func TestAuditIsNotMisledByTheOrderOfRowsThatHaveAClock(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var loads, price atomic.Int64
		c := open(t, tiered.Config[int, []product]{AuditRate: 10, Load: func(context.Context, int) ([]product, error) {
			time.Sleep(time.Microsecond)
			list := []product{{Price: int(price.Load()), Fetched: time.Now()}, {Price: 9, Colors: []string{"red"}, Fetched: time.Now()}}
			if loads.Add(1) > 1 {
				slices.Reverse(list)
			}
			return list, nil
		}})
		readFor(t, c, 3*verdictTime, 1)
		wantWrong(t, c.Stats())
		price.Store(5)
		readFor(t, c, verdictTime, 1)
		wantWrong(t, c.Stats(), "1: the value differs at [].Price")
	})
}

func TestAuditsLoadsMakeNoKeyLookHot(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: new(database).load, AuditRate: 20})
		readFor(t, c, 70*time.Second, 1)
		within(t, "answers compared", c.Stats().Audit.Compared, 1000, 1400)
		equal(t, "keys among the most loaded", len(c.Stats().MostLoaded), 0)
	})
}

func TestValueThatChangesAsAWholeIsNoLongerLoadedForTheAudit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var loads atomic.Int64
		c := open(t, config{AuditRate: 10, Load: func(context.Context, int) (string, error) { return fmt.Sprint(loads.Add(1)), nil }})
		readFor(t, c, 3*verdictTime, 1)
		wantWarning(t, c.Stats(), "The loader's result changes on every call")
		equal(t, "answers compared", c.Stats().Audit.Compared, 0)
		equal(t, "loads, of which each of three checks makes three", loads.Load(), 10)
	})
}

func TestAuditOfACacheThatIsBuiltFromAnother(t *testing.T) {
	t.Run("a missed write is repaired in both", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			db := new(database)
			in := open(t, config{Name: "rows", Load: db.load, AuditRate: 10})
			middle := open(t, config{Name: "middle", Load: func(ctx context.Context, key int) (string, error) {
				rows, err := in.GetMany(ctx, []int{key + 1, key + 2})
				return rows[key+2], err
			}})
			out := open(t, config{Load: middle.Get, AuditRate: 10})
			readFor(t, out, time.Second, 1)
			samples := in.Stats().Audit.Skipped + in.Stats().Audit.Compared
			db.write(3, "new")
			readFor(t, out, verdictTime, 1)
			wantWrong(t, out.Stats(), "1: the value differs")
			wrong := out.Stats().Audit.Latest[0]
			equal(t, "the input at fault", wrong.InputCache+" "+wrong.InputKey, "rows 3")
			wantFresh(t, out, 1, "new")
			within(t, "the inner cache's samples of the audit's reads", in.Stats().Audit.Skipped+in.Stats().Audit.Compared-samples, 0, 1)
		})
	})
	t.Run("an inner result that changes on every call", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			var loads atomic.Int64
			in := open(t, config{Load: func(context.Context, int) (string, error) { return fmt.Sprint(loads.Add(1)), nil }})
			middle := open(t, config{Load: in.Get})
			out := open(t, config{Load: middle.Get, AuditRate: 10})
			wantFresh(t, out, 1, "1")
			noError(t, in.Clear(t.Context())) // As an eviction would.
			noError(t, middle.Clear(t.Context()))
			readFor(t, out, 3*verdictTime, 1)
			wantWrong(t, out.Stats())
			wantWarning(t, out.Stats(), "changes on every call")
			wantFresh(t, in, 1, "2")
		})
	})
	t.Run("an inner answer that is stale, a substitute or missing", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			for _, fallback := range []policy{{}, {Substitute: substitute}} {
				db := new(database)
				in := open(t, config{Load: db.load, Fallback: fallback})
				out := open(t, config{AuditRate: 10, Load: func(ctx context.Context, key int) (string, error) {
					optional, _ := in.Get(ctx, key)
					return "page with " + optional, nil
				}})
				wantFresh(t, out, 1, "page with row 1")
				db.failWith(errDatabase)
				noError(t, in.Clear(t.Context()))
				readFor(t, out, 2*verdictTime, 1)
				wantWrong(t, out.Stats())
				equal(t, "answers compared", out.Stats().Audit.Compared, 0)
			}
		})
	})
	t.Run("a batch of inner rows stays a batch", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			db := new(database)
			in := open(t, config{LoadMany: db.loadMany})
			out := open(t, config{AuditRate: 10, Load: func(ctx context.Context, _ int) (string, error) {
				rows, err := in.GetMany(ctx, span(0, 3))
				return fmt.Sprint(rows), err
			}})
			readFor(t, out, time.Second, 1)
			db.write(2, "new")
			readFor(t, out, verdictTime, 1)
			wantWrong(t, out.Stats(), "1: the value differs")
			equal(t, "the loads that are no batch", fmt.Sprint(slices.DeleteFunc(db.sizes(), func(size int) bool { return size == 3 })), "[1]")
		})
	})
}

func TestAuditLoadsWithTheContextValuesOfTheSampledRead(t *testing.T) {
	type tenantKey struct{}
	bubble(t, func(t *testing.T) {
		tenantOf := func(key int) string { return "tenant " + strconv.Itoa(key%2) }
		c := open(t, config{
			AuditRate: 10, Partition: tenantOf,
			LoadContext: func(caller context.Context) context.Context { return caller },
			LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
				rows := map[int]string{}
				for _, key := range keys {
					if ctx.Value(tenantKey{}) == tenantOf(key) {
						rows[key] = row(key)
					}
				}
				return rows, ctx.Err()
			},
		})
		for i := range 200 {
			ctx, cancel := context.WithCancel(context.WithValue(t.Context(), tenantKey{}, tenantOf(i)))
			noError(t, errorOf(c.Lookup(ctx, i%4)))
			cancel()
			pass(100 * time.Millisecond)
		}
		within(t, "answers compared", c.Stats().Audit.Compared, 180, 196)
		wantWrong(t, c.Stats())
	})
}

func TestAuditTakesOnlySpareCapacity(t *testing.T) {
	for name, limits := range map[string]limiter.Config{
		"most of the rate is in use":   {Rate: 25, Burst: 2},
		"half of the slots are in use": {MaxInFlight: 2},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db, shared := new(database), ceiling(t, limits)
				c, busy := open(t, config{Load: new(database).load, AuditRate: 1000, Limiter: shared}), open(t, config{Load: db.load, Limiter: shared})
				wantFresh(t, c, 1, row(1))
				pass(time.Second)
				db.slowTo(50 * time.Millisecond)
				for key := range 100 {
					read := inBackground(func() time.Duration { return timed(func() { lookup(t, busy, key) }) })
					pass(10 * time.Millisecond)
					wantFresh(t, c, 1, row(1))
					wantResult(t, read, 50*time.Millisecond)
				}
				within(t, "answers compared", c.Stats().Audit.Compared, 0, 1) // The first sample sees the quiet second before it.
				equal(t, "refusals", shared.Stats().RefusedSpare, 0)
				readFor(t, c, time.Second, 1)
				within(t, "answers compared once there is room", c.Stats().Audit.Compared, 5, 20)
			})
		})
	}
}

func TestAuditsFailedLoadsHarmNobody(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var loads atomic.Int64
		c := open(t, config{AuditRate: 10, Load: func(_ context.Context, key int) (string, error) {
			switch n := loads.Add(1); {
			case n == 1 || key == 2:
				return row(key), nil
			case n%2 == 0:
				panic("broken")
			}
			return "", errDatabase
		}})
		readFor(t, c, verdictTime, 1)
		within(t, "samples skipped", c.Stats().Audit.Skipped, 60, 70)
		equal(t, "answers compared", c.Stats().Audit.Compared, 0)
		wantRead(t, c, 1, "row 1 from l1")
		wantRead(t, c, 2, "row 2 from loader")
	})
}

// The audit's wait passes on the real clock here, so the cases share it.
func TestAuditInAFleet(t *testing.T) {
	srv := startRedis(t)
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, test func(t *testing.T, db *database, writer, auditor process[int, string])) {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				db := new(database)
				cfg := config{Name: name, Load: db.load}
				writer := join(t, srv, cfg)
				cfg.AuditRate, cfg.L1.Disabled = 50, name == "repairWithoutL1"
				auditor := join(t, srv, cfg)
				wantFresh(t, writer, 1, row(1))
				test(t, db, writer, auditor)
			})
		})
	}
	repair := func(t *testing.T, db *database, writer, auditor process[int, string]) {
		db.write(1, "new")
		redistest.Eventually(t, "a verdict", func() bool { return lookup(t, auditor, 1) != "" && auditor.Stats().Audit.Wrong > 0 })
		wantWrong(t, auditor.Stats(), "1: the value differs")
		eventuallyReads(t, writer, 1, "new")
	}
	run("repair", repair)
	run("repairWithoutL1", repair)

	// sampleOnce has the auditor find a difference, and returns a function that waits for the end of that check.
	sampleOnce := func(t *testing.T, db *database, auditor process[int, string]) (wantSkipped func()) {
		db.write(1, "new")
		wantRead(t, auditor, 1, "row 1 from l2")
		redistest.Eventually(t, "the audit's load", func() bool { return db.calls() == 2 })
		return func() {
			redistest.Eventually(t, "the check to end", func() bool { s := auditor.Stats().Audit; return s.Skipped+s.Compared > 0 })
			wantWrong(t, auditor.Stats())
		}
	}
	run("lateInvalidation", func(t *testing.T, db *database, writer, auditor process[int, string]) {
		wantSkipped := sampleOnce(t, db, auditor)
		time.Sleep(2 * time.Second)
		noError(t, writer.Invalidate(t.Context(), 1))
		wantFresh(t, writer, 1, "new")
		wantSkipped()
	})
	run("heldFeed", func(t *testing.T, db *database, writer, auditor process[int, string]) {
		wantSkipped := sampleOnce(t, db, auditor)
		auditor.link.HoldFeed()
		noError(t, writer.Invalidate(t.Context(), 1))
		time.Sleep(5500 * time.Millisecond)
		auditor.link.Heal()
		wantSkipped()
	})
	for name, trouble := range map[string]seam.OutboxStats{"outboxBacklog": {Lag: 4 * time.Second}, "outboxProblem": {Problem: "no database"}} {
		run(name, func(t *testing.T, db *database, _, auditor process[int, string]) {
			wantSkipped := sampleOnce(t, db, auditor)
			defer seam.Reveal(auditor.store).OpenOutboxLink(func() seam.OutboxStats { return trouble }).Close()
			wantSkipped()
		})
	}
	run("outageThatEndsLaterForTheWriter", func(t *testing.T, db *database, writer, auditor process[int, string]) {
		wantSkipped := sampleOnce(t, db, auditor)
		writer.store.SetBypass(true)
		auditor.loseFeed(t)
		noError(t, writer.Invalidate(t.Context(), 1))
		auditor.recover(t)
		wantSkipped()
	})
}

func ExampleConfig_audit() {
	type order struct{ Status string }
	loadOrder := func(context.Context, int) (order, error) { return order{"paid"}, nil }

	orders, err := tiered.New(tiered.Config[int, order]{
		Name: "orders", TTL: time.Hour, Load: loadOrder,
		AuditRate: 5,
	})
	if err != nil {
		panic(err)
	}
	defer orders.Close()

	audit := orders.Stats().Audit
	fmt.Printf("%d of %d sampled answers were wrong\n", audit.Wrong, audit.Compared)
	// Output: 0 of 0 sampled answers were wrong
}
