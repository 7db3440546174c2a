package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/engine/load"
)

// strictScope is what the reads under one call of WithStrict share.
type strictScope struct {
	caller *load.Caller // The loader that made it, if any.

	mu    sync.Mutex
	heard []uint64 // The stores that have answered a heartbeat since it was made.
}

type strictScopeKey struct{}

// WithStrict returns a context under which reads are strict, and share one heartbeat of each store.
func WithStrict(ctx context.Context) context.Context {
	caller, _ := load.CallerIn(ctx)
	return load.WithMark(ctx, strictScopeKey{}, &strictScope{caller: caller})
}

// scopeOf returns nil unless the reads under ctx are in a scope. Those of a loader are not in the
// scope of a request whose values it was given, since they serve other requests too.
func scopeOf(ctx context.Context, caller *load.Caller) *strictScope {
	if !load.IsMarked(ctx) {
		return nil
	}
	scope, _ := ctx.Value(strictScopeKey{}).(*strictScope)
	if scope == nil || (caller != nil && caller != scope.caller) {
		return nil
	}
	return scope
}

// noteHeartbeat says that the stores of rd and of its sources have answered.
func (s *strictScope) noteHeartbeat(rd *reader, sources []*reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, heard := range append([]*reader{rd}, sources...) {
		if id := heard.self.StoreID; !heard.closed.Load() && !slices.Contains(s.heard, id) {
			s.heard = append(s.heard, id)
		}
	}
}

// hasHeard reports whether rd, and all that it is built from, has been told of every
// invalidation that was delivered before the scope was made.
func (s *strictScope) hasHeard(rd *reader) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isBehind := func(r *reader) bool {
		return r.redis != nil && !r.closed.Load() && (!slices.Contains(s.heard, r.self.StoreID) || !r.redis.Listening())
	}
	return !isBehind(rd) && !slices.ContainsFunc(rd.sources.all(), isBehind)
}
