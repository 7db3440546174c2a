package tiered

import (
	"context"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

// Config configures a cache. Only Name and TTL are required. A zero field picks
// its default, and a negative number switches an optional thing off.
type Config[K comparable, V any] struct {
	// Name is the cache's namespace in Redis and its label in metrics: 1 to 128
	// of A-Z a-z 0-9 _ . -. Caches of one name share entries and invalidations.
	Name string

	// Normalize gives each key its one spelling, in every read and write, such as
	// strings.ToLower where the database ignores case. It must leave its own results
	// as they are. The loader is given the normalized key.
	Normalize func(K) K

	// Load fetches one row. A cache needs only one of Load and LoadMany, and
	// neither if it is read only through GetOrLoad.
	Load func(ctx context.Context, key K) (V, error)
	// LoadMany fetches up to MaxBatch rows, and leaves out those that do not
	// exist. Each row goes under the key that was asked for, or one that
	// Normalize turns into it. Keys that are
	// waiting for the limiter leave together in one call. If that fails while the
	// database is well, it is halved until the key at fault is alone. Its own
	// bare ErrNotFound says that none of the keys has a row.
	LoadMany func(ctx context.Context, keys []K) (map[K]V, error)
	// IsNotFound names more errors that mean "no such row", such as GORM's.
	// ErrNotFound and sql.ErrNoRows always do.
	IsNotFound func(error) bool
	// LoadTimeout is the longest that one load may take. The default is 5s.
	LoadTimeout time.Duration
	// MaxBatch is the most keys in one call of LoadMany. The default is 500.
	MaxBatch int
	// LoadContext returns the context whose values a loader may see, given that
	// of a caller who started the load. Pass on a tenant, never a transaction:
	// the result is served to everyone. By default a loader sees no values, except
	// the span that Tracer gives it. With LoadContext, different callers' keys share
	// a call of LoadMany only if Partition gives them one tenant.
	LoadContext func(caller context.Context) context.Context
	// Partition returns a key's tenant. Tenants that wait for the limiter take turns,
	// across all the caches that share it, and a call of LoadMany has the keys of
	// one tenant only.
	Partition func(K) string

	// TTL is the longest that a value is fresh, from the start of its load.
	TTL time.Duration
	// TTLFor gives a value a hard deadline of its own, such as a token's expiry,
	// with no stale window after it. TTL still applies. With zero or less, the
	// value is not cached.
	TTLFor func(key K, value V) time.Duration
	// Jitter spreads expiries: freshness is drawn from TTL×(1−Jitter) to TTL.
	// The default is 0.1; a negative value means none.
	Jitter float64
	// StaleWhileRevalidate is how long after its expiry a value is still served
	// at once, while it is rebuilt in the background. The default is the lesser
	// of TTL and 1m; a negative value means never.
	StaleWhileRevalidate time.Duration
	// NotFoundTTL is how long an absence is cached. The default is the lesser
	// of TTL and 1m; a negative value caches none.
	NotFoundTTL time.Duration
	// MaxNotFound is the most absences that this cache keeps in Redis. L1 keeps
	// the hot ones regardless. The default is 10,000; a negative value keeps none.
	MaxNotFound int

	// Strict never serves a stale value or a substitute, and never lags another
	// process's write. Each read first waits for a heartbeat from Redis, shared
	// with its neighbours, and goes to the loader if there is none. GetStrict
	// does that for one read.
	Strict bool
	// Tags returns the tags by which InvalidateTags can find a value. Tags are any
	// text, and belong to this cache. It is also called for a value from Redis, and
	// with an empty value for an absence. An absence that gets no tag from its key,
	// and a value with over 10,000, is ended by any tag.
	Tags func(key K, value V) []string
	// ReplicaLag is for loaders that read a replica: what is loaded within this long
	// of an invalidation is cached only until that time is over.
	ReplicaLag time.Duration
	// AuditRate is how many cached answers a second, up to 1,000, are compared with
	// the loader's, from the limiter's spare capacity. One that a write has left
	// behind is counted in Stats.Audit, logged and invalidated. The default is none.
	AuditRate float64

	// Codec encodes values for Redis. The default gives back exactly what the loader
	// returned, apart from fields that are tagged `cache:"-"`.
	Codec Codec[V]
	// Version is to be raised when the meaning of V changes but its type does not. An entry of
	// another version or type is a miss, and an invalidation reaches every version.
	Version int
	// Shared says that callers never modify a value, so a hit need not copy it. By
	// default each caller gets a copy of its own, which is free if V has no pointer, slice or map.
	Shared bool
	// Clone makes each caller's copy, in place of the cache's own way.
	Clone func(V) V

	// L1 sizes the in-process tier.
	L1 l1.Config
	// L2 is the store for the shared tier. With nil, the cache is in-process only.
	L2 *l2.Store
	// Limiter is the ceiling on loads, shared by the caches of one database.
	// One from L2's Limiter method is shared by the whole fleet. With nil, the
	// cache has a default one to itself.
	Limiter *limiter.Limiter
	// Breaker configures the breaker that guards the loader.
	Breaker breaker.Config
	// Bloom gives the cache a filter of the keys that exist.
	Bloom *bloom.Config[K]
	// Fallback says what a read returns when the loader cannot answer.
	Fallback fallback.Policy[K, V]
	// Logger gets changes of state, never a line per request. The default is
	// slog.Default().
	Logger *slog.Logger
	// Tracer, from package tracing, gives a span to each load and to each read that
	// is not a fresh hit in L1. The default is none.
	Tracer *Tracer
}
