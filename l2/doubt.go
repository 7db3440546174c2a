package l2

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// doubts are the periods in which a cache's loads may have read commits that the database then
// lost. An outbox records them in the control key, which every process reads each second.
type doubts []period

// period has times on Redis's clock.
type period struct{ from, to int64 }

func parseDoubts(text string) (d doubts) {
	for pair := range slices.Chunk(strings.Fields(text), 2) {
		from, _ := strconv.ParseInt(pair[0], 10, 64) // A damaged time counts as zero.
		to, _ := strconv.ParseInt(pair[len(pair)-1], 10, 64)
		d = append(d, period{from, to})
	}
	return d
}

// cover reports whether a load that began at loadedAt may have been running in one of the periods.
func (d doubts) cover(loadedAt int64, loadTimeout time.Duration) bool {
	return slices.ContainsFunc(d, func(p period) bool { return p.from-loadTimeout.Microseconds() <= loadedAt && loadedAt <= p.to })
}

func (l *outboxLink) Doubt(ctx context.Context, caches []string, from int64) error {
	ops := make([]transport.Op, len(caches))
	for i, cache := range caches {
		ops[i] = changeOp(doubtScript, []string{format.NamesOf(l.cfg.Prefix, cache).Control}, from)
	}
	if err := l.transport.Run(ctx, ops); err != nil {
		return err
	}
	for i, cache := range caches {
		if ops[i].Err != nil {
			return ops[i].Err
		}
		if ns := l.namespaces.find(cache); ns != nil {
			ns.requestControlRead()
		}
	}
	return nil
}

// RedisTime takes the earliest of the masters' clocks.
func (l *outboxLink) RedisTime(t mono.Time) (earliest int64) {
	for _, server := range l.transport.Incarnations() {
		if at := server.ServerTime(t); earliest == 0 || at < earliest {
			earliest = at
		}
	}
	return earliest
}
