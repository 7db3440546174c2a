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

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/internal/testing/metricstest"
	"github.com/tiercache/tiercache/l2"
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

var (
	newStore = metricstest.NewStore
	scrape   = metricstest.Scrape
)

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
