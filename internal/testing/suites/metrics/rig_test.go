package metrics_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// go-redis keeps dialling a dead server for up to a second after Close.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newStore returns a store that a busy machine cannot make time out.
func newStore(t *testing.T, options *redis.Options) *l2.Store {
	t.Helper()
	options.MaxRetries, options.DialerRetries = -1, 1
	client := redis.NewClient(options)
	store := must(l2.New(client, l2.Config{Timeout: 5 * time.Second}))
	t.Cleanup(func() {
		store.Close()
		client.Close()
	})
	return store
}

type cache = tiered.Cache[int, string]

func newCache(t *testing.T, name string, store *l2.Store) *cache {
	t.Helper()
	c := must(tiered.New(tiered.Config[int, string]{Name: name, TTL: time.Hour, L2: store}))
	t.Cleanup(func() { c.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if err := c.WaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	return c
}

// scraped maps a series, written as "name label=value ... ", to its value. A
// histogram's value is its count.
type scraped map[string]float64

// scrape gathers through a pedantic registry, which refuses duplicate series.
func scrape(t *testing.T, c *metrics.Collector) scraped {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	all := scraped{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			series := strings.TrimPrefix(family.GetName(), "tiercache_") + " "
			for _, label := range m.GetLabel() {
				series += label.GetName() + "=" + label.GetValue() + " "
			}
			all[series] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

// sum adds up the series that have every word of selector, and fails if there are none.
func (s scraped) sum(t *testing.T, selector string) (sum float64) {
	t.Helper()
	matched := false
	for series, value := range s {
		if !slices.ContainsFunc(strings.Fields(selector), func(word string) bool { return !strings.Contains(" "+series, " "+word+" ") }) {
			sum, matched = sum+value, true
		}
	}
	if !matched {
		t.Errorf("no series for %s", selector)
	}
	return sum
}

func (s scraped) expect(t *testing.T, want map[string]float64) {
	t.Helper()
	for selector, value := range want {
		if got := s.sum(t, selector); got != value {
			t.Errorf("%s = %v, want %v", selector, got, value)
		}
	}
}

func expectIn(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("no %s in:\n%s", want, text)
		}
	}
}

func get(h http.Handler, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func html(h http.Handler) string { return get(h, "text/html").Body.String() }

// status is one cache in the handler's JSON.
type status struct {
	Summary  string
	Findings []struct{ Cause string }
	Outbox   struct {
		UnusedCaches []string `json:"unused_caches"`
		Problem      string
	}
}

// awaitDiagnosis waits until the page says phrase, for just these causes. Each must be a section of the runbook.
func awaitDiagnosis(t *testing.T, page http.Handler, phrase string, causes ...string) status {
	t.Helper()
	runbook := strings.ToLower(strings.ReplaceAll(string(must(os.ReadFile("../../../../docs/runbook.md"))), " ", "-"))
	for _, cause := range causes {
		if !strings.Contains(runbook, "##-"+cause+"\n") {
			t.Errorf("%s is not a section of the runbook", cause)
		}
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		var doc struct{ Caches []status }
		if body := get(page, "*/*").Body.Bytes(); json.Unmarshal(body, &doc) != nil || len(doc.Caches) == 0 {
			t.Fatalf("no cache in the JSON: %s", body)
		}
		got := doc.Caches[0]
		if slices.EqualFunc(got.Findings, causes, func(f struct{ Cause string }, cause string) bool { return f.Cause == cause }) && strings.Contains(got.Summary, phrase) {
			return got
		}
		if time.Now().After(deadline) {
			t.Fatalf("after a minute the page says %q, for %v; want %q, for %v", got.Summary, got.Findings, phrase, causes)
		}
	}
}
