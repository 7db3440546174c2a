package metrics_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

const hostileKey = `</td><script>document.title='owned'</script><img src=x>`

// withHotKey returns a cache in which key is the most read and the most loaded.
func withHotKey(t *testing.T, key string) *tiered.Cache[string, string] {
	t.Helper()
	c := must(tiered.New(tiered.Config[string, string]{
		Name: "sessions", TTL: time.Hour, Load: func(context.Context, string) (string, error) { return secret, nil },
	}))
	t.Cleanup(func() { c.Close() })
	for range 5 {
		if err := c.Invalidate(t.Context(), key); err != nil {
			t.Fatal(err)
		}
		for range 1000 {
			must(c.Get(t.Context(), key))
		}
	}
	return c
}

func TestHandlerServesHTMLToBrowsersAndJSONToOthers(t *testing.T) {
	page := metrics.New(newCache(t, config{})).Handler()
	mux := http.NewServeMux()
	mux.Handle("/debug/cache", page)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", page))
	mux.Handle("/", page)
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, path := range []string{"/", "/debug/cache", "/debug/cache/", "/stripped", "/stripped/", "/a/b?c=d"} {
		for accept, want := range map[string]string{
			"text/html,application/xhtml+xml,*/*;q=0.8": "text/html; charset=utf-8",
			"application/json":                          "application/json", "*/*": "application/json", "": "application/json",
		} {
			request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil))
			request.Header.Set("Accept", accept)
			response, err := server.Client().Do(request)
			if err != nil {
				t.Fatal(err)
			}
			body := string(must(io.ReadAll(response.Body)))
			response.Body.Close()
			if got := response.Header.Get("Content-Type"); got != want || !strings.Contains(body, "orders") {
				t.Errorf("GET %s accepting %q: %s of type %s, want %s", path, accept, response.Status, got, want)
			}
		}
	}
}

func TestHandlerIsReadOnly(t *testing.T) {
	w := httptest.NewRecorder()
	metrics.New().Handler().ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	if w.Code != http.StatusMethodNotAllowed || w.Header().Get("Allow") != "GET, HEAD" {
		t.Errorf("POST: status %d, Allow %q", w.Code, w.Header().Get("Allow"))
	}
}

func TestHandlerWithoutCaches(t *testing.T) {
	page := metrics.New().Handler()
	if got := get(page, "").Body.String(); !strings.Contains(got, `"caches": []`) {
		t.Errorf("JSON is %s", got)
	}
	if got := html(page); !strings.Contains(got, "No cache has been added") {
		t.Errorf("page is %s", got)
	}
}

func TestPageFetchesNothingFromElsewhere(t *testing.T) {
	w := get(everything(t).Handler(), "text/html")
	policy := w.Header().Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") || strings.Contains(policy, "http") {
		t.Errorf("Content-Security-Policy is %s", policy)
	}
	inlines := regexp.MustCompile(`(?s)<(?:style|script)>(.*?)</(?:style|script)>`).FindAllStringSubmatch(w.Body.String(), -1)
	if len(inlines) != 2 {
		t.Errorf("found %d inline elements, want a style and a script", len(inlines))
	}
	for _, inline := range inlines {
		if sum := sha256.Sum256([]byte(inline[1])); !strings.Contains(policy, base64.StdEncoding.EncodeToString(sum[:])) {
			t.Errorf("the policy blocks the page's own %.30q", inline[0])
		}
	}
	if found := regexp.MustCompile(`src=|url\(|@import|https?:|NaN|Inf\b`).FindAllString(w.Body.String(), -1); found != nil {
		t.Errorf("the page has %q", found)
	}
}

func TestKeysAreShownAsText(t *testing.T) {
	for key, want := range map[string]string{
		"user:42": "user:42", "größe": "größe", hostileKey: hostileKey,
		"": `""`, "\u00a0": `"\u00a0"`, "  a": `"  a"`, `"a"`: `"\"a\""`, "a\nb\x00": `"a\nb\x00"`, "\xff": `"\xff"`, "a\u202eb": `"a\u202eb"`,
	} {
		page := metrics.New(withHotKey(t, key)).Handler(metrics.ShowKeys())
		got := statusOf(t, page)
		if len(got.MostRead) != 1 || got.MostRead[0].Key != want || len(got.MostLoaded) != 1 || got.MostLoaded[0].Key != want {
			t.Errorf("key %q is listed as %v and %v, want %s", key, got.MostRead, got.MostLoaded, want)
		}
		if body := html(page); strings.Count(body, "<script") != 1 || strings.Contains(body, "<img") {
			t.Errorf("key %q became markup", key)
		}
	}
}

func TestKeysAreHiddenUnlessAskedForAndValuesAlwaysAre(t *testing.T) {
	const key = "token-4f9a"
	collector := metrics.New(withHotKey(t, key))
	shown, hidden := collector.Handler(metrics.ShowKeys()), collector.Handler()
	for _, accept := range []string{"text/html", "application/json"} {
		if body := get(shown, accept).Body.String(); !strings.Contains(body, key) || strings.Contains(body, secret) {
			t.Errorf("%s should have the key and not the value:\n%s", accept, body)
		}
		if body := get(hidden, accept).Body.String(); strings.Contains(body, key) || strings.Contains(body, secret) {
			t.Errorf("by default, %s has the key or the value:\n%s", accept, body)
		}
	}
	got := statusOf(t, hidden)
	if len(got.MostRead) != 1 || got.MostRead[0].Share != 1 || got.MostRead[0].Alias != got.MostLoaded[0].Alias {
		t.Fatalf("the most read are %v and the most loaded %v, want one key under one alias", got.MostRead, got.MostLoaded)
	}
	expectIn(t, html(hidden), "hidden key #"+got.MostRead[0].Alias, "metrics.ShowKeys")
}

func TestInstancesOnOneHostCanBeToldApart(t *testing.T) {
	server := httptest.NewServer(metrics.New().Handler())
	defer server.Close()
	_, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	for accept, wanted := range map[string][]string{
		"text/html":        {":" + port + "</title>", ":" + port + "</b> · pid " + strconv.Itoa(os.Getpid())},
		"application/json": {`"port": ` + port, `"pid": ` + strconv.Itoa(os.Getpid())},
	} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil))
		request.Header.Set("Accept", accept)
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		expectIn(t, string(must(io.ReadAll(response.Body))), wanted...)
		response.Body.Close()
	}
}

func TestRatesAndHotKeysMatchTheTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, config{})
		s.read(600, oneKey)
		s.read(400, keysInTurn(rows))
		time.Sleep(45*time.Second + 50*time.Millisecond)
		got := statusOf(t, s.page)
		if l1 := got.Reads["l1"]; l1 < 990 || l1 > 1010 || got.Reads["loader"] != 0 {
			t.Errorf("reads a second are %v, want 1,000 from L1", got.Reads)
		}
		// About 700 samples: the margin is more than five standard deviations.
		if top := got.MostRead[0]; top.Key != "42" || top.PerSecond < 400 || top.PerSecond > 800 || top.Share < 0.45 || top.Share > 0.75 {
			t.Errorf("the most read is %+v, want 42 at about 600 a second and 60%%", top)
		}
	})
}

func TestPageOpensOnTheLastFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, config{})
		s.db.failEvery.Store(1)
		stop := s.read(10, uncachedKeys())
		time.Sleep(10 * time.Second)
		stop()
		s.db.failEvery.Store(0)
		s.read(10, keysInTurn(10))

		failures, outage := `class="area refused"`, `class="failing" d="M`
		time.Sleep(4 * time.Minute)
		if body := html(s.page); !strings.Contains(body, failures) || !strings.Contains(body, outage) || !strings.Contains(body, "Nothing is wrong") {
			t.Errorf("the charts lack an outage from four minutes ago:\n%s", body)
		}
		time.Sleep(2 * time.Minute)
		if body := html(s.page); strings.Contains(body, failures) || strings.Contains(body, outage) {
			t.Errorf("the charts still have an outage from six minutes ago:\n%s", body)
		}
	})
}
