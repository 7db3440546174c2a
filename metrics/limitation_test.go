package metrics_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/metrics"
)

// awaitOnPage waits until both the page and its JSON have words.
func awaitOnPage(t *testing.T, c *cache, words string) {
	t.Helper()
	page := metrics.New(c).Handler()
	for _, accept := range []string{"text/html", "application/json"} {
		redistest.Eventually(t, accept+" to have "+words, func() bool { return strings.Contains(get(page, accept).Body.String(), words) })
	}
}

func TestLimitationIsShownAndIsNoFinding(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t).Addr(), redistest.RefuseAcrossSlots("mget", "del"))
	c := ready(t, newCache(t, config{L2: newStore(t, &redis.Options{Addr: relay.Addr()})}))
	awaitOnPage(t, c, "several shards")
	if got := statusOf(t, metrics.New(c).Handler()); got.Status != "healthy" {
		t.Errorf("the status is %+v, want healthy", got)
	}
}

func TestPageSaysThatThereIsNoFilterWithoutRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Kill()
	awaitOnPage(t, newCache(t, config{L2: newStore(t, server.Options()), Bloom: filter()}), "nor built until Redis")
}

func TestPageSaysThatRedisCannotKeepTheFilter(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c := ready(t, newCache(t, config{L2: newStore(t, server.Options()), Bloom: filter()}))
	server.Do("SET", "tc:{orders}:filter:next", "tf\x01\x07"+strings.Repeat("1", 100), "EX", 1000) // Another's build.
	server.Do("DEL", "tc:{orders}:filter")
	awaitOnPage(t, c, "the-filter-is-not-rebuilt")
	awaitOnPage(t, c, "maxmemory")
}
