package fresh_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/tiered"
)

func wrap(cfg fresh.Config, handler http.HandlerFunc) http.Handler {
	middleware, err := fresh.Middleware(cfg)
	check(err)
	return middleware(handler)
}

func serve(h http.Handler, method string, cookies ...*http.Cookie) (body string, set []*http.Cookie) {
	r, w := httptest.NewRequest(method, "/", nil), httptest.NewRecorder()
	for _, cookie := range cookies {
		r.AddCookie(cookie)
	}
	h.ServeHTTP(w, r)
	response := w.Result()
	defer response.Body.Close()
	return w.Body.String(), response.Cookies()
}

func TestOnlyAUserWhoHasWrittenReadsStrictly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var version atomic.Int64
		c, err := tiered.New(tiered.Config[int, int64]{
			Name: "c", TTL: time.Second, StaleWhileRevalidate: time.Hour,
			Load: func(context.Context, int) (int64, error) { return version.Load(), nil },
		})
		check(err)
		defer c.Close()
		h := wrap(fresh.Config{For: 1500 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
			value, _ := c.Get(r.Context(), 1)
			fmt.Fprint(w, value)
		})
		_, cookies := serve(h, http.MethodPost)
		if len(cookies) != 1 || cookies[0].MaxAge != 2 || cookies[0].Path != "/" {
			t.Fatalf("A POST set the cookies %v, want one for two seconds and every path.", cookies)
		}
		for _, user := range []struct {
			cookies []*http.Cookie
			want    string
		}{{nil, "0"}, {cookies, "2"}} {
			synctest.Wait()
			version.Add(1)
			time.Sleep(time.Minute) // The value is stale.
			if got, set := serve(h, http.MethodGet, user.cookies...); got != user.want || len(set) > 0 {
				t.Errorf("A GET with the cookies %v got %s and %v, want %s and no cookie.", user.cookies, got, set, user.want)
			}
		}
	})
}

func TestSyncComesAfterTheCommitAndBeforeTheResponse(t *testing.T) {
	for name, respond := range map[string]func(http.ResponseWriter){
		"nothing":     func(http.ResponseWriter) {},
		"an error":    func(w http.ResponseWriter) { http.Error(w, "no", http.StatusConflict) },
		"a body":      func(w http.ResponseWriter) { _, _ = io.WriteString(w, strings.Repeat("x", 1<<16)) },
		"a flush":     func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"own cookies": func(w http.ResponseWriter) { w.Header().Set("Set-Cookie", "session=1") },
		"a controller": func(w http.ResponseWriter) {
			control := http.NewResponseController(w)
			check(errors.Join(control.SetWriteDeadline(time.Time{}), control.Flush()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var commits, syncs, synced atomic.Int64
			server := httptest.NewServer(wrap(fresh.Config{Sync: func(context.Context) error {
				syncs.Add(1)
				synced.Store(commits.Load())
				return nil
			}}, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusEarlyHints)
				commits.Add(1)
				respond(w)
			}))
			defer server.Close()
			response, err := server.Client().Post(server.URL, "text/plain", nil)
			check(err)
			defer response.Body.Close()
			if synced.Load() != 1 || !strings.Contains(fmt.Sprint(response.Cookies()), fresh.CookieName) {
				t.Errorf("The response came after a Sync of %d commits, with the cookies %v.", synced.Load(), response.Cookies())
			}
			_, _ = io.Copy(io.Discard, response.Body)
			if syncs.Load() != 1 {
				t.Errorf("Sync was called %d times, want once.", syncs.Load())
			}
		})
	}
}

func TestSyncThatHangsDelaysAResponseByItsTimeoutAndIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		h := wrap(fresh.Config{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Writes: func(r *http.Request) bool { return r.Method == http.MethodPut },
			Sync: func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			},
		}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "saved") })
		for method, want := range map[string]time.Duration{http.MethodPut: 2 * time.Second, http.MethodPost: 0} {
			began := time.Now()
			if got, _ := serve(h, method); got != "saved" || time.Since(began) != want {
				t.Errorf("%s got %q after %v, want \"saved\" after %v.", method, got, time.Since(began), want)
			}
		}
		if !strings.Contains(log.String(), "deadline exceeded") {
			t.Errorf("The log has %q, want the cause.", &log)
		}
	})
}

func TestHandlerThatPanicsMayHaveWritten(t *testing.T) {
	synced, w := false, httptest.NewRecorder()
	defer func() {
		if cause := recover(); cause != "no template" || !synced || w.Header().Get("Set-Cookie") == "" {
			t.Errorf("After the panic %v, Sync has run: %v, and the header is %v.", cause, synced, w.Header())
		}
	}()
	wrap(fresh.Config{Sync: func(context.Context) error {
		synced = true
		return nil
	}}, func(http.ResponseWriter, *http.Request) { panic("no template") }).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
}

func TestMiddlewareNamesEveryBadField(t *testing.T) {
	_, err := fresh.Middleware(fresh.Config{For: -1, SyncTimeout: -1})
	if text := fmt.Sprint(err); !strings.Contains(text, "Config.For") || !strings.Contains(text, "Config.SyncTimeout") {
		t.Errorf("The error is %v, want one that names both fields.", err)
	}
}
