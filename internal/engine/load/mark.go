package load

import (
	"context"
	"runtime"
)

// marked is a context that keeps reads off the shortcut for hits, as a loader's does. It answers
// to the same key, so that a hit searches its context once for both.
type marked struct {
	context.Context
	key, value any
}

// WithMark is context.WithValue, but MayBeLoaders is true of the result. It counts among the
// running calls for as long as it can be reached.
func WithMark(ctx context.Context, key, value any) context.Context {
	m := &marked{ctx, key, value}
	runningCalls.Add(1)
	runtime.AddCleanup(m, func(struct{}) { runningCalls.Add(-1) }, struct{}{})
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
