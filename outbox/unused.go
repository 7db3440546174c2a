package outbox

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

const (
	// checkUseAfter is the time from a cache's first row to the first look at whether it is
	// in use, and between later looks. A process may make its caches after it calls Run.
	checkUseAfter = 2 * time.Second
	// forgetNameAfter is how long a name is remembered after its last row.
	forgetNameAfter = 10 * time.Minute
	maxNames        = 1000
)

// cacheNames finds the names in the relay's rows that no process has a cache for. Such a
// name is usually misspelt, and the cache that was meant is then never invalidated.
type cacheNames map[string]*cacheName

type cacheName struct {
	lastRow, nextCheck mono.Time
	unused             bool
}

func (names cacheNames) note(cache string) {
	now := mono.Now()
	if names[cache] == nil && len(names) < maxNames {
		names[cache] = &cacheName{nextCheck: now.Add(checkUseAfter)}
	}
	if name := names[cache]; name != nil {
		name.lastRow = now
	}
}

// check asks Redis about one name that is due, so that it never holds the relay up for long.
func (names cacheNames) check(ctx context.Context, link seam.OutboxLink, status *status) {
	now, asked := mono.Now(), false
	var unused []string
	for cache, name := range names {
		if now.Sub(name.lastRow) > forgetNameAfter {
			delete(names, cache)
			continue
		}
		if !asked && now >= name.nextCheck {
			was := name.unused
			asked, name.unused, name.nextCheck = true, link.Unused(ctx, cache), now.Add(forgetNameAfter)
			if name.unused {
				name.nextCheck = now.Add(checkUseAfter)
			}
			if name.unused && !was {
				status.logger.Warn("tiercache: the outbox has rows for a cache that no process uses; check its name", "cache", cache)
			}
		}
		if name.unused {
			unused = append(unused, cache)
		}
	}
	slices.Sort(unused)
	status.update(func(stats *Stats) { stats.UnusedCaches = unused })
}
