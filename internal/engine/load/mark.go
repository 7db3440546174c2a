package load

import (
	"context"
	"runtime"
	"sync/atomic"
)

// markedContexts counts the contexts of running loaders, in all caches, and those of WithMark
// that have yet to be collected. While there are none, a hit need not search its context.
var markedContexts atomic.Int64

// IsMarked reports whether ctx may be a loader's or WithMark's. A read under such a context
// must not take the shortcut for hits: a loader, for one, has to be told of every read.
func IsMarked(ctx context.Context) bool {
	return markedContexts.Load() > 0 && ctx.Value(callerKey{}) != nil
}

// marked is a context that keeps reads off the shortcut for hits, as a loader's does. It answers
// to the same key, so that a hit searches its context once for both.
type marked struct {
	context.Context
	key, value any
}

// WithMark is context.WithValue, but IsMarked is true of the result.
func WithMark(ctx context.Context, key, value any) context.Context {
	m := &marked{ctx, key, value}
	markedContexts.Add(1)
	runtime.AddCleanup(m, func(struct{}) { markedContexts.Add(-1) }, struct{}{})
	return m
}

func (m *marked) Value(key any) any {
	if key == m.key {
		return m.value
	}
	value := m.Context.Value(key)
	if _, isCallerKey := key.(callerKey); isCallerKey && value == nil {
		return m // It is no Caller.
	}
	return value
}
