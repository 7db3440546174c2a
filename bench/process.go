package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus" //nolint:depguard // No user links this module.

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics" //nolint:depguard // No user links this module.
	"github.com/tiercache/tiercache/tiered"
)

// againstFloor times an operation that no peer has, beside the least that it could cost.
func (b *bench) againstFloor(ctx context.Context, title, about string, ours func() error, floorName string, floor func() error) (table, error) {
	c := &contest{workers: 1}
	ops := map[string]func() error{tiercache: ours, floorName: floor}
	for _, name := range b.entrants(tiercache, floorName) {
		op := ops[name]
		c.runners = append(c.runners, &runner{name: name, path: anyPath, batch: 1, loaded: new(atomic.Int64), loop: eachOwn(1, func(int) error { return op() })})
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	t := c.results(title, about)
	t.dropColumns("Redis CPU")
	return t, nil
}

func derivedMiss(ctx context.Context, b *bench) (table, error) {
	const inputs = 50
	var opened closers
	defer opened.close()
	// build returns a miss in a cache of pages, whose loader reads rows that are in L1.
	build := func(name string) (func() error, error) {
		db := newDatabase[string](orders, 0)
		rows, err := open(ctx, name, setup[string, order]{db: db, capacity: roomFor(inputs), shared: true})
		if err != nil {
			return nil, err
		}
		opened.add(rows.close)
		pages, err := open(ctx, name, setup[int64, string]{db: newDatabase[int64](texts(100), 0), capacity: 1000, shared: true})
		if err != nil {
			return nil, err
		}
		opened.add(pages.close)
		keys := db.keys(0, inputs)
		render := func(ctx context.Context) (string, error) {
			for id, k := range keys {
				if err := db.expect(ctx, rows, k, int64(id)); err != nil {
					return "", err
				}
			}
			return "page", nil
		}
		var page int64
		return func() (err error) {
			if page++; pages.tiered != nil {
				_, err = pages.tiered.GetOrLoad(ctx, page, render)
			} else if _, err = render(ctx); err == nil {
				_, err = pages.get(ctx, page)
			}
			return err
		}, nil
	}
	ours, ourErr := build(tiercache)
	theirs, theirErr := build(bareOtter)
	if err := errors.Join(ourErr, theirErr); err != nil {
		return table{}, err
	}
	return b.againstFloor(ctx, "Building a page from 50 rows in L1, without Redis",
		"tiercache records the rows as the page's inputs. otter makes the same reads and one miss, and records nothing.", ours, bareOtter, theirs)
}

func middleware(ctx context.Context, b *bench) (table, error) {
	wrap, err := fresh.Middleware(fresh.Config{})
	if err != nil {
		return table{}, err
	}
	bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	request.Header.Set("Cookie", "session=0123456789abcdef0123456789abcdef; theme=dark; consent=all")
	serve := func(h http.Handler) func() error {
		return func() error {
			w := httptest.NewRecorder()
			if h.ServeHTTP(w, request); w.Code != http.StatusNoContent {
				return fmt.Errorf("the status is %d", w.Code)
			}
			return nil
		}
	}
	return b.againstFloor(ctx, "A GET through package fresh", "The request has three cookies of other names, and the handler only sets a status.",
		serve(wrap(bare)), "no middleware", serve(bare))
}

// manyCaches opens n caches on one store, and reads a key in each.
func (b *bench) manyCaches(ctx context.Context, opened *closers, n int) ([]metrics.Source, error) {
	client := dialGoRedis(b.server.Addr(), 0)
	opened.add(func() { _ = client.Close() })
	store, err := l2.New(client, l2.Config{Timeout: 5 * time.Second, Logger: silent})
	if err != nil {
		return nil, err
	}
	opened.add(func() { _ = store.Close() })
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	caches := make([]metrics.Source, n)
	return caches, inParallel(n, func(i int) error {
		db := newDatabase[string](orders, 0)
		c, err := tiered.New(orderConfig{Name: db.space, TTL: ttl, L2: store, Load: db.load, Logger: silent})
		if err != nil {
			return err
		}
		opened.add(func() { _ = c.Close() })
		caches[i] = c
		if err := c.WaitReady(ctx); err != nil {
			return err
		}
		_, err = c.Get(ctx, db.key(0))
		return err
	})
}

// madeMetrics is a collector that has nothing left to do.
type madeMetrics []prometheus.Metric

func (m madeMetrics) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, ch) }

func (m madeMetrics) Collect(ch chan<- prometheus.Metric) {
	for _, metric := range m {
		ch <- metric
	}
}

func scrape(ctx context.Context, b *bench) (table, error) {
	var opened closers
	defer opened.close()
	caches, err := b.manyCaches(ctx, &opened, b.scaled(200))
	if err != nil {
		return table{}, err
	}
	collector, collected := metrics.New(caches...), make(chan prometheus.Metric)
	go func() {
		collector.Collect(collected)
		close(collected)
	}()
	var made madeMetrics
	for metric := range collected {
		made = append(made, metric)
	}
	gather := func(c prometheus.Collector) func() error {
		registry := prometheus.NewRegistry()
		registry.MustRegister(c)
		return func() error {
			_, err := registry.Gather()
			return err
		}
	}
	return b.againstFloor(ctx, "A scrape of "+formatCount(len(caches))+" caches",
		"Prometheus gathers "+formatCount(len(made))+" metrics. The floor is to gather the same ones when they have been made beforehand.",
		gather(collector), "metrics made beforehand", gather(made))
}

func idleCaches(ctx context.Context, b *bench) (table, error) {
	length := 25 * b.time
	t := table{
		title: "What idle caches cost Redis", about: fmt.Sprintf("One process has so many caches on one store, and reads none of them for %v.", length),
		header: []string{"Caches", "Commands a second", "Share of a core"},
	}
	step := func(n int) error {
		var opened closers
		defer opened.close()
		if _, err := b.manyCaches(ctx, &opened, n); err != nil {
			return err
		}
		began := time.Now()
		spent, err := b.countDuring(ctx, &runner{loaded: new(atomic.Int64)}, func() error {
			time.Sleep(length)
			return nil
		})
		seconds := time.Since(began).Seconds()
		t.add(formatCount(n), strconv.FormatFloat(float64(spent.commands)/seconds, 'f', 1, 64), fmt.Sprintf("%.2f%%", 100*spent.redisCPU.Seconds()/seconds))
		return err
	}
	if len(b.entrants(tiercache)) == 0 {
		return t, nil
	}
	err := errors.Join(step(1), step(b.scaled(1000)))
	return t, err
}

func firstFill(ctx context.Context, b *bench) (table, error) {
	rows := b.scaled(1_000_000)
	t := table{
		title: "The longest write while an L1 first fills",
		about: "One goroutine sets twice as many strings of 100 bytes as the " + formatCount(rows) + " that the cache is sized for, without Redis. " +
			"The times include the collector's pauses.",
		header: []string{"Entrant", "Longest", "At write", "Writes over 10 ms", "Mean"},
	}
	fill := func(name string) error {
		db := newDatabase[int64](texts(100), 0)
		c, err := open(ctx, name, setup[int64, string]{db: db, capacity: rows, shared: true})
		if err != nil {
			return err
		}
		defer c.close()
		var longest, total time.Duration
		var at, slow int64
		last := 2 * int64(rows)
		err = b.profile(func() error {
			for id := int64(1); id <= last; id++ {
				row, began := db.current(id), time.Now()
				if err := c.set(ctx, id, row); err != nil {
					return err
				}
				took := time.Since(began)
				if total += took; took > longest {
					longest, at = took, id
				}
				if took > 10*time.Millisecond {
					slow++
				}
			}
			return nil
		})
		t.add(name, formatNanos(float64(longest)), formatCount(at), formatCount(slow), formatNanos(float64(total)/float64(last)))
		return err
	}
	for _, name := range b.entrants(tiercache, bareOtter) {
		if err := fill(name); err != nil {
			return t, fmt.Errorf("%s: %w", name, err)
		}
	}
	return t, nil
}
