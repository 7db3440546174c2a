//go:build monitoring

package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/browsertest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// visit is a browser on a status page. The service behind the page can be replaced.
type visit struct {
	*browsertest.Tab
	t       *testing.T
	url     string
	service *atomic.Pointer[http.Handler]
}

// browse serves page at one path alone, as most programs do, and opens it.
func browse(t *testing.T, page http.Handler) visit {
	t.Helper()
	v := visit{t: t, service: new(atomic.Pointer[http.Handler])}
	v.serve(page)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/debug/cache" {
			t.Errorf("the page fetched %s", r.URL)
		}
		(*v.service.Load()).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	v.Tab, v.url = browsertest.Start(t), server.URL+"/debug/cache"
	v.Open(v.url)
	return v
}

func (v visit) serve(h http.Handler) { v.service.Store(&h) }

func (v visit) awaitText(text string) {
	v.t.Helper()
	v.Await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

func (v visit) awaitTitle(status string) {
	v.t.Helper()
	v.Await(fmt.Sprintf("document.title.startsWith(%q)", status))
}

func (v visit) expectToFitAPhone() {
	v.t.Helper()
	v.Resize(browsertest.Phone)
	defer v.Resize(browsertest.Desktop)
	if got := v.Eval("document.documentElement.scrollWidth"); got != float64(browsertest.Phone) {
		v.t.Errorf("on a phone the page is %v pixels wide", got)
	}
	if got := v.Eval(`[...document.querySelectorAll("table, .box")].find((e) => e.scrollWidth > e.clientWidth)?.innerText`); got != nil {
		v.t.Errorf("on a phone this is cut off:\n%v", got)
	}
}

// expectContrast checks all text against WCAG's 4.5 to 1.
func (v visit) expectContrast() {
	v.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		v.SetColorScheme(scheme)
		if got := v.Eval(contents("testdata/faint_text.js")); got != "" {
			v.t.Errorf("in the %s scheme, this text is too faint:\n%v", scheme, got)
		}
	}
}

func TestBrowserSeesTheBreakerOpenAndLeadsToTheRunbook(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t)
	c := ready(t, newCache(t, config{L2: newStore(t, srv.Options())}))
	v := browse(t, metrics.New(c, withHotKey(t, hostileKey)).Handler(metrics.ShowKeys()))
	read(t, c, 100, popularKeys())
	v.awaitText("Nothing is wrong")
	srv.Kill()
	for _, text := range []string{"Redis has been unreachable for", "breaker open", "connection refused", hostileKey} {
		v.awaitText(text)
	}
	v.awaitTitle("degraded")
	v.Await(`document.querySelector(".box.failing h3")?.innerText.includes("Redis")`)
	if strings.Contains(v.Text(), "not answering") {
		t.Errorf("the page says:\n%s", v.Text())
	}
	v.expectToFitAPhone()

	link, _ := v.Eval(`document.querySelector(".advice a").href`).(string)
	if !strings.HasPrefix(link, v.url) {
		t.Fatalf("the advice is at %s, away from the page", link)
	}
	v.Open(link)
	v.Await(`document.querySelector(":target")?.innerText === "Redis is down"`)
	v.expectToFitAPhone()
	v.expectContrast()
}

func TestBrowserSaysWhenTheServiceStopsAnswering(t *testing.T) {
	t.Parallel()
	page := pageOf(t, allWell)
	v := browse(t, page)
	for _, broken := range []http.HandlerFunc{
		http.NotFound,
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		v.serve(page)
		v.awaitTitle("healthy")
		if strings.Contains(v.Text(), "not answering") {
			t.Errorf("while the service answers, the page says:\n%s", v.Text())
		}
		v.serve(broken)
		v.awaitText("The service is not answering")
		v.awaitTitle("no answer")
		v.awaitText("Nothing is wrong")
	}
}

func TestBrowserKeepsWatchWhileThePageHoldsStill(t *testing.T) {
	t.Parallel()
	well, degraded := pageOf(t, allWell), pageOf(t, redisDown)
	v := browse(t, well)
	for _, tc := range []struct{ hold, release, sign string }{
		{`getSelection().selectAllChildren(document.querySelector(".summary"))`, `getSelection().removeAllRanges()`, "Paused while text is selected"},
		{`document.getElementById("pause").click()`, `document.getElementById("pause").click()`, "Paused."},
	} {
		v.Eval(tc.hold)
		v.awaitText(tc.sign)
		v.serve(degraded)
		v.awaitTitle("degraded")
		v.awaitText("Redis has been unreachable")
		v.Await(`document.querySelector(".summary").innerText.startsWith("Nothing is wrong")`)
		v.Await(`getComputedStyle(document.querySelector("main")).filter.includes("grayscale")`)
		v.serve(http.NotFoundHandler())
		v.awaitText("The service is not answering")
		v.Await(`/it was degraded.*Redis has been unreachable/.test(document.getElementById("banner").innerText)`)

		v.serve(well)
		v.Eval(tc.release)
		v.Await(`document.title.startsWith("healthy") && !document.body.innerText.includes("Paused")`)
	}
}

func TestBrowserKeepsTheTitleOfAHiddenTabTrue(t *testing.T) {
	t.Parallel()
	v := browse(t, pageOf(t, allWell))
	v.Eval(`void Object.defineProperty(document, "hidden", {value: true})`)
	v.serve(pageOf(t, redisDown))
	v.awaitTitle("degraded")
	if got := v.Eval(`document.dispatchEvent(new Event("freeze")); document.title`); !strings.HasPrefix(got.(string), "not watching") {
		t.Errorf("a tab that the browser puts to sleep has the title %q", got)
	}
}

func TestBrowserRemembersToHideKeys(t *testing.T) {
	t.Parallel()
	const key = "token-4f9a"
	v := browse(t, metrics.New(withHotKey(t, key), withWrongAnswer(t, key)).Handler(metrics.ShowKeys()))
	for _, hidden := range []bool{true, false} {
		v.Eval(`document.getElementById("mask").click()`)
		v.Open(v.url)
		if v.Eval(`document.getElementById("mask").checked`) != hidden || strings.Contains(v.Text(), key) == hidden {
			t.Errorf("after Hide keys was set to %v and the page was loaded again, it says:\n%s", hidden, v.Text())
		}
	}
}

func TestBrowserShowsWholeKeysOnAPhone(t *testing.T) {
	t.Parallel()
	key := strings.Repeat("tenant:acme:", 20) + "42"
	v := browse(t, metrics.New(withHotKey(t, key), withWrongAnswer(t, key)).Handler(metrics.ShowKeys()))
	v.expectToFitAPhone()
	v.Resize(browsertest.Phone)
	got := v.Eval(`[...document.querySelectorAll(".key")].map((key) => key.getBoundingClientRect().right <= innerWidth).join()`)
	if got != "true,true,true,true" {
		t.Errorf("whether the end of each key is in sight: %v", got)
	}
}

func TestBrowserShowsAllTextClearlyInEachState(t *testing.T) {
	t.Parallel()
	idle, _ := changing(t, allWell)
	down, _ := changing(t, func(s *tiered.Stats) {
		redisDown(s)
		s.L2.Problem, s.L2.Outbox = "connection refused", &tiered.OutboxStats{Following: true}
	})
	warned, _ := changing(t, func(s *tiered.Stats) { s.Warnings = []string{"a warning"} })
	v := browse(t, metrics.New(idle, down, warned, withHotKey(t, "key"), withWrongAnswer(t, "key")).Handler())
	v.expectContrast()
	v.expectToFitAPhone()
	v.serve(http.NotFoundHandler())
	v.awaitText("The service is not answering")
	v.expectContrast()
}
