//go:build databases && linux

package main

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

//go:embed schema.sql
var schema string

func TestMain(m *testing.M) {
	logging.Disable()
	dbtest.Main(m)
}

func TestTenantsAreKeptApart(t *testing.T) {
	f := newFleet(t, false)

	// One batch for both tenants would look for the hammer among the teas.
	got, err := f.a.products.GetMany(t.Context(), []productKey{{"tea", 1}, {"tools", 1}, {"tools", 2}})
	want := map[productKey]product{{"tea", 1}: {"Assam", 350}, {"tools", 1}: {"Hammer", 1200}}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("GetMany = %v, %v; want %v", got, err, want)
	}

	f.wantPage("/tea/products/1", "The Tea Shop", "Assam: 350")
	f.wantPage("/tools/products/1", "The Tool Shop", "Hammer: 1200")
	f.a.post("/tools/products/2", "cents=1", http.StatusNotFound)
	f.a.post("/tools/products/1", "cents=1", http.StatusSeeOther)
	f.awaitPage("/tools/products/1", "Hammer: 1 cents")
	f.wantPage("/tea/products/1", "Assam: 350")
	f.wantPage("/tea/products/2", "Sencha: 500")
}

func TestMissingRowsAndBadFormsGetTheirStatus(t *testing.T) {
	f := newFleet(t, false)
	// The first is GORM's ErrRecordNotFound, and the second a row that LoadMany left out.
	for _, path := range []string{"/nobody/products/1", "/tools/products/2", "/tea/products/x", "/%ff%00/products/1"} {
		if got := f.a.get(path); got.Code != http.StatusNotFound {
			t.Errorf("GET %s = %d %s, want 404", path, got.Code, got.Body)
		}
	}
	for _, form := range []string{"", "cents=-1&title=%00", "cents=1.5&title=%ff", "title=" + strings.Repeat("x", 101)} {
		f.a.post("/tea/products/1", form, http.StatusBadRequest)
		f.a.post("/tea", form, http.StatusBadRequest)
	}
}

func TestPlainSQLReachesThePageInBothInstances(t *testing.T) {
	f := newFleet(t, false)
	f.wantPage("/tea/products/1", "Assam")
	dbtest.Exec(t, f.db, "UPDATE products SET name = 'Darjeeling' WHERE tenant = 'tea' AND id = 1")
	f.awaitPage("/tea/products/1", "Darjeeling")

	f.wantPage("/tea/products/3", "404")
	dbtest.Exec(t, f.db, "INSERT INTO products VALUES ('tea', 3, 'Oolong', 700)")
	f.awaitPage("/tea/products/3", "Oolong")
	dbtest.Exec(t, f.db, "DELETE FROM products WHERE id = 3")
	f.awaitPage("/tea/products/3", "404")
}

func TestAGORMTransactionInvalidatesOnlyIfItCommits(t *testing.T) {
	for _, prepareStmt := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepareStmt), func(t *testing.T) {
			f := newFleet(t, prepareStmt)
			f.wantPage("/tea/products/1", "The Tea Shop")
			f.wantPage("/tools/products/1", "The Tool Shop")
			// No trigger watches this table, so this title shows only after an invalidation.
			dbtest.Exec(t, f.db, "UPDATE sellers SET title = 'Invalidated' WHERE tenant = 'tea'")

			// Each has called Add by the time it fails: one in the database, and one in Go.
			f.a.post("/tea", "title=The+Tool+Shop", http.StatusConflict)
			f.a.post("/nobody", "title=Nothing", http.StatusNotFound)
			var rows int
			check(t, f.db.QueryRow("SELECT count(*) FROM tiercache_outbox").Scan(&rows))
			if rows != 0 {
				t.Errorf("the outbox has %d rows after two rollbacks, want none", rows)
			}

			// The outbox keeps its order, so whatever came before this commit has arrived too.
			f.a.post("/tools", "title=Nuts+%26+<Bolts>", http.StatusNoContent)
			f.awaitPage("/tools/products/1", "Nuts &amp; &lt;Bolts&gt;")
			f.wantPage("/tea/products/1", "The Tea Shop")

			f.a.post("/tea", "title=Leaves", http.StatusNoContent)
			f.awaitPage("/tea/products/1", "Leaves")
		})
	}
}

func TestASellerReadsTheirOwnWriteOnAnotherInstance(t *testing.T) {
	f := newFleet(t, false)
	f.wantPage("/tea/products/1", "350")

	f.b.link.HoldFeed() // So b does not hear of the write.
	defer f.b.link.Heal()
	reply := f.a.post("/tea/products/1", "cents=400", http.StatusSeeOther)
	for _, in := range []*instance{f.a, f.b} {
		if page := in.get(reply.Header.Get("Location"), reply.Cookies()...).Body.String(); !strings.Contains(page, "400") {
			t.Errorf("the page after the write is %q, want 400 cents", page)
		}
	}
}

func TestTheLoadersSQLIsInTheRequestsTrace(t *testing.T) {
	f := newFleet(t, false)
	f.a.get("/tea/products/1")

	const page = "GET /{tenant}/products/{id} > tiercache.read shop.pages > tiercache.load shop.pages"
	for table, want := range map[string]string{
		"products":  page + " > tiercache.read shop.products > tiercache.load shop.products",
		`"sellers"`: page + " > tiercache.read shop.sellers > tiercache.load shop.sellers",
	} {
		redistest.Eventually(t, "a query of "+table+" under "+want, func() bool {
			spans := f.a.spans.Ended()
			return slices.ContainsFunc(spans, func(span sdktrace.ReadOnlySpan) bool {
				return strings.Contains(queryOf(span), "FROM "+table) && ancestry(spans, span.Parent()) == want
			})
		})
	}
	for _, span := range slices.Concat(f.a.spans.Ended(), f.b.spans.Ended()) {
		if !span.Parent().IsValid() && span.SpanKind() != trace.SpanKindServer {
			t.Errorf("%q is a trace of its own, with no request", span.Name())
		}
	}
}

func queryOf(span sdktrace.ReadOnlySpan) string {
	for _, a := range span.Attributes() {
		if a.Key == "db.query.text" {
			return a.Value.AsString()
		}
	}
	return ""
}

// ancestry names the spans from the root down to last.
func ancestry(spans []sdktrace.ReadOnlySpan, last trace.SpanContext) string {
	for _, span := range spans {
		if span.SpanContext().SpanID() == last.SpanID() {
			return strings.TrimPrefix(ancestry(spans, span.Parent())+" > "+span.Name(), " > ")
		}
	}
	return ""
}

func TestTheShopAnswersWithRedisDead(t *testing.T) {
	f := newFleet(t, false)
	f.wantPage("/tea/products/1", "Assam: 350")
	f.redis.Kill()

	f.wantPage("/tea/products/1", "Assam: 350")
	f.wantPage("/tools/products/1", "Hammer") // No tier has this one.
	dbtest.Exec(t, f.db, "UPDATE products SET cents = 400 WHERE tenant = 'tea' AND id = 1")
	f.awaitPage("/tea/products/1", "Assam: 400")

	// A newcomer has room for one load at a time, and a page takes three.
	f.b = f.start()
	f.wantPage("/tea/products/2", "Sencha")
}

// fleet is two instances of the shop, on one database and one Redis.
type fleet struct {
	t      *testing.T
	config config
	db     *sql.DB
	redis  *redistest.Server
	a, b   *instance
}

type instance struct {
	*shop
	t     *testing.T
	link  *redistest.Link
	spans *tracetest.SpanRecorder
}

func newFleet(t *testing.T, prepareStmt bool) *fleet {
	t.Helper()
	t.Parallel()
	database := dbtest.NewPostgres(t)
	f := &fleet{t: t, db: database.Open(t), redis: redistest.Start(t)}
	// On a busy machine, a healthy Redis can miss the default timeout.
	f.config = config{databaseURL: database.URL(), prepareStmt: prepareStmt, store: l2.Config{Timeout: 2 * time.Second}}
	dbtest.Exec(t, f.db, schema)
	f.a, f.b = f.start(), f.start()
	for _, in := range []*instance{f.a, f.b} {
		check(t, in.products.WaitReady(t.Context()))
		check(t, in.sellers.WaitReady(t.Context()))
		check(t, in.pages.WaitReady(t.Context()))
		redistest.Eventually(t, "the outbox's relay", func() bool {
			stats := in.box.Stats()
			return stats.HasRelay && !stats.Following
		})
	}
	return f
}

func (f *fleet) start() *instance {
	t := f.t
	t.Helper()
	in := &instance{t: t, link: redistest.NewLink(t, f.redis.Addr()), spans: tracetest.NewSpanRecorder()}
	cfg := f.config
	cfg.redisURL = "redis://" + in.link.Addr()
	cfg.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(in.spans))
	var err error
	in.shop, err = open(t.Context(), cfg)
	check(t, err)

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := in.box.Run(ctx); err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
		in.close()
	})
	return in
}

// wantPage checks that both instances serve a page with these texts.
func (f *fleet) wantPage(path string, texts ...string) {
	f.t.Helper()
	for _, in := range []*instance{f.a, f.b} {
		page := in.get(path).Body.String()
		for _, text := range texts {
			if !strings.Contains(page, text) {
				f.t.Errorf("GET %s = %q, want %q in it", path, page, text)
			}
		}
	}
}

// awaitPage waits until both instances serve a page with this text.
func (f *fleet) awaitPage(path, text string) {
	f.t.Helper()
	for _, in := range []*instance{f.a, f.b} {
		redistest.Eventually(f.t, text+" on "+path, func() bool { return strings.Contains(in.get(path).Body.String(), text) })
	}
}

func (in *instance) get(path string, cookies ...*http.Cookie) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(in.t.Context(), http.MethodGet, path, nil)
	for _, c := range cookies {
		r.AddCookie(c)
	}
	w := httptest.NewRecorder()
	in.handler().ServeHTTP(w, r)
	return w
}

// post sends a form, and returns the reply without its body.
func (in *instance) post(path, form string, status int) http.Response {
	in.t.Helper()
	r := httptest.NewRequestWithContext(in.t.Context(), http.MethodPost, path, strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	w := httptest.NewRecorder()
	in.handler().ServeHTTP(w, r)
	if w.Code != status {
		in.t.Errorf("POST %s with %q = %d %s, want %d", path, form, w.Code, w.Body, status)
	}
	return http.Response{Header: w.Header()}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
