package api_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/cmd/demo/internal/api"
	"github.com/tiercache/tiercache/cmd/demo/internal/database"
	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

const (
	order1 = `{"id":1,"customer":"customer-1","status":"paid","total_cents":537}`
	order2 = `{"id":2,"customer":"customer-2","status":"shipped","total_cents":574}`
)

type cacheConfig = tiered.Config[int64, orders.Order]

// shop is a database of 100 orders and a Redis, for any number of instances.
type shop struct {
	tb    testing.TB
	db    *database.Database
	redis *redistest.Server
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newShop(tb testing.TB) shop {
	tb.Helper()
	db := must(database.Open(tb.Context(), "", 100))
	tb.Cleanup(func() { _ = db.Close() })
	return shop{tb, db, redistest.Start(tb)}
}

func (s shop) instance(clientRate float64, adjust ...func(*cacheConfig)) *http.ServeMux {
	quiet := slog.New(slog.DiscardHandler)
	shared := must(l2.New(s.redis.Client(), l2.Config{Timeout: 10 * time.Second, Logger: quiet}))
	cfg := orders.CacheConfig(s.db.Orders, shared, nil)
	cfg.Logger = quiet
	cfg.Bloom.VerifyRate = -1 // Only an invalidation may let a new order through the filter.
	for _, f := range adjust {
		f(&cfg)
	}
	cache := must(tiered.New(cfg))
	s.tb.Cleanup(func() { _, _ = cache.Close(), shared.Close() })
	mux := http.NewServeMux()
	if err := errors.Join(cache.WaitReady(s.tb.Context()), api.Register(mux, orders.NewStore(s.db.Orders, cache), clientRate, quiet)); err != nil {
		s.tb.Fatal(err)
	}
	return mux
}

func send(ctx context.Context, h http.Handler, route, body string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(route, " ")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, target, strings.NewReader(body)))
	return w
}

// step is a request, its status, and some text that its headers or body must have.
type step struct {
	route, body string
	status      int
	want        string
}

func play(t *testing.T, h http.Handler, steps ...step) {
	t.Helper()
	for _, s := range steps {
		w := send(t.Context(), h, s.route, s.body)
		var got strings.Builder
		_ = w.Header().Write(&got)
		_, _ = io.Copy(&got, w.Body)
		if w.Code != s.status || !strings.Contains(got.String(), s.want) {
			t.Errorf("%.60s %.60s = %d\n%s\nwant %d with %s", s.route, s.body, w.Code, &got, s.status, s.want)
		}
	}
}

func TestReadsNameTheirSource(t *testing.T) {
	s := newShop(t)
	play(t, s.instance(0),
		step{"GET /orders/1", "", 200, "X-Cache: loader; fresh\r\n" + order1},
		step{"GET /orders/1", "", 200, "X-Cache: l1; fresh\r\n" + order1},
		step{"GET /orders?ids=2,999,1&ids=2", "", 200, "[" + order2 + "," + order1 + "]"},
		step{"GET /orders?ids=999", "", 200, "[]"},
		step{"GET /orders/999", "", 404, "no such order"},
	)
	play(t, s.instance(0), step{"GET /orders/1", "", 200, "X-Cache: l2; fresh\r\n" + order1})
}

func TestWritesReachEveryInstance(t *testing.T) {
	s := newShop(t)
	writer, reader := s.instance(0), s.instance(0)
	for _, tc := range []struct{ write, read step }{
		{step{"PUT /orders/101", `{"customer":"a"}`, 404, ""}, step{"GET /orders/101", "", 404, ""}},
		{step{"POST /orders", `{"customer":"a"}`, 201, "Location: /orders/101"}, step{"GET /orders/101", "", 200, `"customer":"a","status":"new"`}},
		{step{"PUT /orders/101", `{"id":101,"customer":"b"}`, 200, `"b"`}, step{"GET /orders/101", "", 200, `"customer":"b"`}},
		{step{"DELETE /orders/101", "", 204, ""}, step{"GET /orders/101", "", 404, ""}},
		{step{"DELETE /orders/101", "", 404, ""}, step{"GET /orders/101", "", 404, ""}},
	} {
		play(t, writer, tc.write, tc.read)
		redistest.Eventually(t, "the other instance to see "+tc.write.route, func() bool {
			w := send(t.Context(), reader, tc.read.route, "")
			return w.Code == tc.read.status && strings.Contains(w.Body.String(), tc.read.want)
		})
	}
}

func TestWriteOutlivesItsCaller(t *testing.T) {
	h := newShop(t).instance(0)
	play(t, h, step{"GET /orders/1", "", 200, order1})
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	send(gone, h, "PUT /orders/1", `{"customer":"b"}`)
	play(t, h, step{"GET /orders/1", "", 200, `"customer":"b"`})
}

func TestBadRequestsChangeNothing(t *testing.T) {
	play(t, newShop(t).instance(0),
		step{"GET /orders/abc", "", 400, "an id must"},
		step{"GET /orders/-1", "", 400, "an id must"},
		step{"DELETE /orders/9223372036854775808", "", 400, "an id must"},
		step{"GET /orders", "", 400, "ids=1,2,3"},
		step{"GET /orders?ids=1,,2", "", 400, "an id must"},
		step{"GET /orders?ids=1" + strings.Repeat(",1", 10_000), "", 413, "10000 ids"},
		step{"POST /orders", "", 400, "one JSON object"},
		step{"POST /orders", `{"customer":"a"} {}`, 400, "one JSON object"},
		step{"POST /orders", `null`, 400, "customer must"},
		step{"POST /orders", `{"customer":"a","cents":1}`, 400, "cents"},
		step{"POST /orders", `{"customer":"a\u0000"}`, 400, "customer must"},
		step{"POST /orders", strings.Repeat("x", 64<<10+1), 413, "65536 bytes"},
		step{"PUT /orders/1", `{"customer":"a","total_cents":-1}`, 400, "total_cents must"},
		step{"PUT /orders/1", `{"customer":"` + strings.Repeat("a", 201) + `"}`, 400, "customer must"},
		step{"PUT /orders/1", `{"id":2,"customer":"a"}`, 400, "not the path's"},
		step{"PATCH /orders/1", "", 405, ""},
		step{"GET /orders?ids=1,2,101", "", 200, "[" + order1 + "," + order2 + "]"},
	)
}

func TestClientOverItsRateGetsOnlyWhatIsCached(t *testing.T) {
	play(t, newShop(t).instance(0.001),
		step{"GET /orders/1", "", 200, order1},
		step{"GET /orders/2", "", 429, "Retry-After"},
		step{"DELETE /orders/1", "", 429, "Retry-After"},
		step{"GET /orders/1", "", 200, "X-Cache: l1; fresh\r\n" + order1},
	)
}

func TestOverloadAsksForARetry(t *testing.T) {
	oneLoad := func(cfg *cacheConfig) { cfg.Limiter = must(limiter.New(limiter.Config{Rate: 0.001, Burst: 1})) }
	play(t, newShop(t).instance(0, oneLoad),
		step{"GET /orders/1", "", 200, order1},
		step{"GET /orders/2", "", 503, "Retry-After: 1\r\n" + `{"error":"overloaded"}`},
		step{"GET /orders?ids=1,2", "", 503, "Retry-After: 1"},
	)
}

func TestFailedDatabaseLeavesStaleOrders(t *testing.T) {
	s := newShop(t)
	h := s.instance(0, func(cfg *cacheConfig) { cfg.TTL = 50 * time.Millisecond })
	play(t, h, step{"GET /orders/1", "", 200, order1})
	_ = s.db.Close()
	redistest.Eventually(t, "a stale answer", func() bool {
		return strings.HasSuffix(send(t.Context(), h, "GET /orders/1", "").Header().Get("X-Cache"), "; stale")
	})
	play(t, h,
		step{"GET /orders/1", "", 200, order1},
		step{"GET /orders/2", "", 503, "Retry-After"},
		step{"POST /orders", `{"customer":"a"}`, 503, `{"error":"the database cannot answer"}`},
	)
}
