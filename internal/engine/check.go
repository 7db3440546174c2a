package engine

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
)

// check takes the entry out of each of list that cannot be shown to be current.
func (rd *reader) check(ctx context.Context, list []*entries.Found) {
	states := make([]*seam.KeyState, len(list))
	for i, found := range list {
		states[i] = found.State
	}
	rd.redis.CheckNewTags(ctx, states)
	for _, found := range list {
		if found.State.Status != seam.Hit {
			found.Entry = nil
		}
	}
}
