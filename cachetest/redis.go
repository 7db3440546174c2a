package cachetest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// Redis is a redis-server process that keeps its address across restarts.
type Redis struct {
	tb     testing.TB
	server *redistest.Server
}

// StartRedis runs an empty server on loopback until the test ends. The arguments go to the
// server, as in StartRedis(t, "--maxmemory", "8mb").
//
// The program is $TIERCACHE_REDIS_SERVER if that is set, and otherwise redis-server on the path.
// It may be Redis 7.0 or later, or Valkey. Without one the test fails, and is not skipped.
// Except on Windows, the server also ends if the test binary crashes or is killed.
func StartRedis(tb testing.TB, args ...string) *Redis {
	tb.Helper()
	return &Redis{tb, redistest.Start(tb, args...)}
}

// Addr returns the server's host and port.
func (r *Redis) Addr() string { return r.server.Addr() }

// Client returns a new client on go-redis's default options. It is closed with the test.
func (r *Redis) Client() *redis.Client { return r.server.Client() }

// Store returns a new store on a new client. Both are closed with the test.
func (r *Redis) Store(cfg l2.Config) *l2.Store {
	r.tb.Helper()
	return newStore(r.tb, r.Client(), cfg)
}

// Link returns a new way to the server. Give a process one of its own to fail it alone, or
// give all of them the same to slow Redis for everybody.
func (r *Redis) Link() *Link {
	r.tb.Helper()
	return &Link{r.tb, redistest.NewLink(r.tb, r.Addr())}
}

// Kill ends the server as a crash would. It does nothing to a dead one.
func (r *Redis) Kill() { r.server.Kill() }

// Restart kills the server if it is alive, and returns once an empty one takes commands.
func (r *Redis) Restart() {
	r.tb.Helper()
	r.server.Restart()
}

// Snapshot saves the server's data for RestartFromSnapshot, in place of any earlier snapshot.
func (r *Redis) Snapshot() {
	r.tb.Helper()
	r.server.Snapshot()
}

// RestartFromSnapshot is Restart with the data of the last Snapshot. That brings back the
// entries which have been invalidated since.
func (r *Redis) RestartFromSnapshot() {
	r.tb.Helper()
	r.server.RestartFromSnapshot()
}

// Freeze suspends the server until Thaw. Connections and commands are still accepted, and
// those commands run when it thaws. On Windows it fails the test: use [Link.Blackhole] there.
func (r *Redis) Freeze() {
	r.tb.Helper()
	r.server.Freeze()
}

// Thaw resumes a frozen server. It does nothing to any other.
func (r *Redis) Thaw() {
	r.tb.Helper()
	r.server.Thaw()
}

func newStore(tb testing.TB, client *redis.Client, cfg l2.Config) *l2.Store {
	tb.Helper()
	store, err := l2.New(client, cfg)
	if err != nil {
		tb.Fatalf("cachetest: %v", err)
	}
	tb.Cleanup(func() { _ = store.Close() }) // A test may end in an outage.
	return store
}
