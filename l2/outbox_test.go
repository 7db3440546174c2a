package l2_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

func TestCacheThatWasSuspendedReadsRedisOnlyOnceItsMirrorHasTheClear(t *testing.T) {
	w := newWorld(t)
	link := redistest.NewLink(t, w.Addr())
	relay, p := w.plain(), w.ready(link.Client(), l2.Config{}, cacheConfig{})
	outbox := seam.Reveal(p.store).OpenOutboxLink(func() seam.OutboxStats { return seam.OutboxStats{} })
	defer outbox.Close()
	relay.want(1, "v0 from loader")
	outbox.Suspend([]string{"orders"})

	// Neither the feed nor the control key tells p of the Clear.
	link.HoldFeed()
	held, release := link.HoldNext("tc:{orders}:control")
	<-held
	w.version.Add(1)
	must(t, relay.Clear(t.Context()))
	outbox.Suspend(nil)
	outbox.Release(0)
	p.want(1, "v1 from loader")

	release()
	link.Heal()
	key := 1
	redistest.Eventually(t, "the cache to read Redis again", func() bool {
		outbox.Release(0)
		key++
		relay.want(key, "v1 from loader")
		return p.read(key) == "v1 from l2"
	})
}
