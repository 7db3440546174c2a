package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/child"
)

// process is one instance of the blog.
type process interface {
	// request returns the status 0 if there is no answer.
	request(ctx context.Context, method, path string) (status int, body string)
	// kill gives it no chance to deliver what it holds.
	kill()
}

// handleProbes adds what a history asks of a process.
func (b *blog) handleProbes() {
	mux := http.NewServeMux()
	mux.Handle("/", b.Handler)
	mux.HandleFunc("/sync", func(w http.ResponseWriter, r *http.Request) {
		if err := b.db.Sync(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.HandleFunc("/stats", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "The limiter has %+v.\nThe outbox has %+v.", b.db.Limiter().Stats(), b.db.Outbox().Stats())
		for _, c := range b.db.Caches() {
			stats := c.Stats()
			_, _ = fmt.Fprintf(w, "\n%s has %+v and %+v.", stats.Name, stats.Breaker, stats.Loads)
		}
	})
	b.Handler = mux
}

func serve(ctx context.Context, b *blog, method, path string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequestWithContext(ctx, method, path, nil), httptest.NewRecorder()
	b.ServeHTTP(response, request)
	return response
}

func (b *blog) request(ctx context.Context, method, path string) (status int, body string) {
	response := serve(ctx, b, method, path)
	return response.Code, response.Body.String()
}

// kill closes the connections first.
func (b *blog) kill() {
	for _, c := range b.closers {
		_ = c.Close()
	}
}

// addresses are the parts of a config that another process can be given.
type addresses struct{ Database, Replica, Redis string }

func (a addresses) open(ctx context.Context) (*blog, error) {
	b, err := open(ctx, config{database: a.Database, replica: a.Replica, redis: a.Redis, logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		b.handleProbes()
	}
	return b, err
}

// remote is a blog in a process of its own, which is killed with SIGKILL.
type remote struct {
	*child.Process
	url string
}

func runRemote(a addresses, report func(url string)) error {
	b, err := a.open(context.Background())
	if err != nil {
		return err
	}
	report(httptest.NewServer(b).URL)
	select {}
}

func startRemote(t *testing.T, a addresses) remote {
	t.Helper()
	urls := make(chan string, 1)
	r := remote{Process: child.Start(t, a, func(url string) { urls <- url })}
	select {
	case r.url = <-urls:
	case <-time.After(2 * time.Minute):
		t.Fatal("A process has not started.")
	}
	return r
}

func (r remote) kill() { r.Kill() }

func (r remote) request(ctx context.Context, method, path string) (status int, body string) {
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, nil)
	if err != nil {
		return 0, err.Error()
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}
