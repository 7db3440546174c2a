package engine

import (
	"context"
)

// Get takes a key along the whole read path. The function is that of GetOrLoad, or nil.
func (c *Cache) Get(ctx context.Context, key any, load func(context.Context) (any, error)) (Result, error) {
	return c.reader.readOne(ctx, key, forGet, load)
}

// GetStrict is Get as a Strict cache does it.
func (c *Cache) GetStrict(ctx context.Context, key any) (Result, error) {
	return c.reader.readOne(ctx, key, forGetStrict, nil)
}

// Peek returns whatever value a tier may still serve.
func (c *Cache) Peek(ctx context.Context, key any) (Result, bool) {
	rd := &c.reader
	r := rd.newRead(key, forPeek)
	r.trace = rd.newTrace(ctx, forPeek)
	defer r.trace.end()
	rd.lookUp(ctx, []*read{&r}, rd.settleForStaleCopies)
	if r.outcome != answered {
		rd.tellLoader(ctx, &r)
		rd.counters.peekMisses.Add(1)
		rd.traceOutcome(&r, r.err)
		return Result{}, false
	}
	res, err := rd.conclude(ctx, &r)
	return res, err == nil
}
