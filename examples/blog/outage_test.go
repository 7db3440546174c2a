package main

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

func TestPageFollowsAWriteThatIsMadeWhileRedisIsDown(t *testing.T) {
	redis, database := cachetest.StartRedis(t), dbtest.NewSQLite(t).Name
	writer, reader := startBlog(t, database, redis.Addr()), startBlog(t, database, redis.Addr())
	put(t, writer, "/users/1?email=ann@example.com&name=Ann")
	put(t, writer, "/articles/1?slug=tea&author_id=1&title=Tea&tags=drinks")
	cachetest.Settle(t, writer.store, reader.store)
	wantOnPage(t, reader, "/pages/tea", "Ann")
	cachetest.Settle(t, writer.store, reader.store)

	redis.Snapshot()
	redis.Kill()
	put(t, writer, "/users/1?email=ann@example.com&name=Beth")
	redis.RestartFromSnapshot() // It has the old page again.

	cachetest.CheckAgreement(t, writer.store, reader.store)
	wantOnPage(t, reader, "/pages/tea", "Beth")
	if cachetest.CheckAgreement(t, writer.store, reader.store) == 0 {
		t.Error("Nothing is cached after the outage.")
	}
}

func startBlog(t *testing.T, database, redisAddr string) *blog {
	t.Helper()
	b, err := open(t.Context(), config{database: database, redis: "redis://" + redisAddr, logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(b.close)
	return b
}

func put(t *testing.T, b *blog, path string) {
	t.Helper()
	if got := serve(t.Context(), b, http.MethodPut, path); got.Code != http.StatusNoContent {
		t.Fatalf("PUT %s gives %d: %s", path, got.Code, got.Body)
	}
}

func wantOnPage(t *testing.T, b *blog, path, text string) {
	t.Helper()
	if got := serve(t.Context(), b, http.MethodGet, path); !strings.Contains(got.Body.String(), text) {
		t.Errorf("%s gives %d, and lacks %q:\n%s", path, got.Code, text, got.Body)
	}
}
