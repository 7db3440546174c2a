package service_test

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tiercache/tiercache/cmd/demo/internal/service"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// running is a service, and what it has printed and logged.
type running struct {
	t    *testing.T
	stop func()

	mu   sync.Mutex
	text strings.Builder
}

// start returns once the service has cached orders 1 to 3.
func start(t *testing.T, db string) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	s := &running{t: t, stop: func() { cancel(); group.Wait() }}
	t.Cleanup(func() {
		if s.stop(); t.Failed() {
			t.Log(s.output())
		}
	})
	group.Go(func() {
		if err := service.Run(ctx, service.Config{Addr: "127.0.0.1:0", DB: db, Rows: 3}, s, s); err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	redistest.Eventually(t, "the service to be ready", func() bool { return strings.Contains(s.output(), "\nready") })
	s.awaitAnswer("/orders?ids=1,2,3", "customer-3")
	return s
}

func (s *running) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *running) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *running) find(pattern string) string {
	s.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(s.output())
	if match == nil {
		s.t.Fatalf("the service printed nothing like %q", pattern)
	}
	return match[len(match)-1]
}

// awaitAnswer waits for a response whose status or body has want.
func (s *running) awaitAnswer(path, want string) {
	s.t.Helper()
	url := s.find(`listening on (\S+)`) + path
	redistest.Eventually(s.t, path+" to answer "+want, func() bool {
		request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, url, http.NoBody)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			s.t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strings.Contains(response.Status+string(body), want)
	})
}

// wantOutsideWritesServed includes an insert, which the audit could not repair: the filter would hide it.
func (s *running) wantOutsideWritesServed(d dbtest.Database) {
	s.t.Helper()
	s.awaitAnswer("/orders/77", "404")
	dbtest.Exec(s.t, d.Open(s.t),
		"UPDATE demo_orders SET status = 'refunded' WHERE id = 1",
		"DELETE FROM demo_orders WHERE id = 2",
		"INSERT INTO demo_orders VALUES (77, 'outsider', 'new', 5)")
	s.awaitAnswer("/orders/1", "refunded")
	s.awaitAnswer("/orders/2", "404")
	s.awaitAnswer("/orders/77", "outsider")
}

func TestWritesFromOutsideReachTheCacheOfTheDefaultDatabase(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.wantOutsideWritesServed(dbtest.Database{Driver: dbtest.SQLite, Name: s.find(`database: (.*orders\.db)`)})
}

func TestWithoutAnOutboxTheServiceWarnsAndTheAuditRepairs(t *testing.T) {
	t.Parallel()
	d := dbtest.NewSQLite(t)
	db := d.Open(t)
	dbtest.Exec(t, db, "CREATE VIEW demo_outbox_state AS SELECT 1 AS taken")
	s := start(t, d.URL())
	s.find(`WARN.*could not install the outbox`)
	s.find(`outbox: none`)
	dbtest.Exec(t, db, "UPDATE demo_orders SET status = 'refunded' WHERE id = 1")
	s.awaitAnswer("/orders/1", "refunded")
}
