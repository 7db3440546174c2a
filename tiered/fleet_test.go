package tiered_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// process stands for one process of a fleet: a cache with a store, and a
// network path to Redis, of its own.
type process[K comparable, V any] struct {
	*tiered.Cache[K, V]
	store *l2.Store
	link  *redistest.Link
}

// startRedis has the test run beside others, on a server of its own.
func startRedis(t *testing.T) *redistest.Server {
	t.Parallel()
	return redistest.Start(t)
}

// join returns a process that is ready.
func join[K comparable, V any](t *testing.T, srv *redistest.Server, cfg tiered.Config[K, V]) process[K, V] {
	t.Helper()
	return joinWith(t, srv, l2.Config{}, cfg)
}

func joinWith[K comparable, V any](t *testing.T, srv *redistest.Server, store l2.Config, cfg tiered.Config[K, V]) process[K, V] {
	t.Helper()
	p := connect(t, redistest.NewLink(t, srv.Addr()), store, cfg)
	p.waitReady(t)
	return p
}

// connect returns a process at once. Its time limits are out of a busy
// machine's reach, unless the test sets them.
func connect[K comparable, V any](t *testing.T, link *redistest.Link, store l2.Config, cfg tiered.Config[K, V]) process[K, V] {
	t.Helper()
	store.Timeout, store.LeaseTTL = cmp.Or(store.Timeout, 2*forever), cmp.Or(store.LeaseTTL, 2*forever)
	store.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	var err error
	cfg.L2, err = l2.New(link.Client(), store)
	noError(t, err)
	t.Cleanup(func() {
		link.Heal()
		cfg.L2.SetBypass(false)
		_ = cfg.L2.Close()
	})
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, 2*forever)
	cfg.Fallback.Patience = cmp.Or(cfg.Fallback.Patience, off)
	return process[K, V]{open(t, cfg), cfg.L2, link}
}

func (p process[K, V]) waitReady(t *testing.T) {
	t.Helper()
	noError(t, p.WaitReady(expiring(t, forever)))
}

func (p process[K, V]) flush(t *testing.T) {
	t.Helper()
	noError(t, p.store.Flush(expiring(t, forever)))
}

// hearing returns a function that waits until p has heard all that was published
// before, as a Strict cache on its store does before it reads.
func (p process[K, V]) hearing(t *testing.T) (catchUp func()) {
	t.Helper()
	strict := openReady(t, config{Name: "strict", L2: p.store, Strict: true, L1: withoutL1})
	return func() { peek(t, strict, 0) }
}

func (p process[K, V]) node() tiered.NodeStats { return p.Stats().L2.Nodes[0] }

// loseFeed cuts p's feed, and waits until p knows.
func (p process[K, V]) loseFeed(t *testing.T) {
	t.Helper()
	p.link.CutFeed()
	redistest.Eventually(t, "the feed to end", func() bool { return !p.node().FeedUp })
}

// recover ends p's faults, and waits until it is ready again.
func (p process[K, V]) recover(t *testing.T) {
	t.Helper()
	p.link.Heal()
	p.store.SetBypass(false)
	p.flush(t)
	p.waitReady(t)
}

// inEachTiering runs test on a cache with L1 alone, L2 alone and both. The test
// opens it by calling with.
func inEachTiering[K comparable, V any](t *testing.T, test func(t *testing.T, with func(tiered.Config[K, V]) *tiered.Cache[K, V])) {
	srv := startRedis(t)
	for _, name := range []string{"L1", "L2", "both"} {
		t.Run(name, func(t *testing.T) {
			test(t, func(cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
				if name == "L1" {
					return open(t, cfg)
				}
				cfg.L1.Disabled = name == "L2"
				return joinWith(t, srv, l2.Config{Prefix: name}, cfg).Cache
			})
		})
	}
}

// opener is what inEachTiering gives a test of the usual cache.
type opener = func(config) *tiered.Cache[int, string]

func eventuallyReads(t *testing.T, c reader, key int, want string) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprintf("key %d to read as a fresh %q", key, want), func() bool {
		res, err := c.Lookup(t.Context(), key)
		return err == nil && res.Value == want && !res.Stale
	})
}

// entryKey is where Redis has key, under the default prefix and name.
func entryKey(key int) string { return "tc:c:" + strconv.Itoa(key) }

func inRedis(srv *redistest.Server, key int) bool { return srv.Do("exists", entryKey(key)) == int64(1) }

func entriesIn(srv *redistest.Server) int {
	keys, _ := srv.Do("keys", "tc:c:*").([]any)
	return len(keys)
}

// command returns what a link sees of a command for key's entry alone.
func command(name string, key int) string {
	return fmt.Sprintf("%s\r\n$%d\r\n%s\r\n", name, len(entryKey(key)), entryKey(key))
}

// script returns what a link sees of a call of one of the store's scripts. It
// loads the script, so that the first such call is the one that runs it.
func script(t *testing.T, srv *redistest.Server, name string) string {
	t.Helper()
	source, err := os.ReadFile("../l2/lua/" + name + ".lua")
	noError(t, err)
	sha, _ := srv.Do("script", "load", string(source)).(string)
	return sha
}

// brief is a TTL that a test on the real clock can wait out.
const brief = 100 * time.Millisecond
