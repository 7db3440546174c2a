package l2_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestIdleCachesShareOneGlanceAndStillNoticeALostKey(t *testing.T) {
	w := newWorld(t)
	client := w.Client()
	tp := record(t, client)
	p := w.ready(client, l2.Config{}, cacheConfig{})
	for i := range 20 {
		c, err := tiered.New(cacheConfig{Name: fmt.Sprint("idle", i), TTL: time.Hour, L2: p.store})
		must(t, err)
		defer c.Close()
	}
	p.want(1, "v0 from loader")
	awaitGlancesAtAll := func(n int) {
		t.Helper()
		count := func() int {
			return len(slices.DeleteFunc(tp.of("glance"), func(c scriptCall) bool { return c.args[2] != 21 }))
		}
		n += count()
		redistest.Eventually(t, "glances at every key", func() bool { return count() >= n })
	}
	awaitGlancesAtAll(1)
	reads := len(tp.of("control"))
	awaitGlancesAtAll(2)
	wantEqual(t, "reads of idle caches' keys", len(tp.of("control")), reads)

	w.Do("DEL", controlKey)
	redistest.Eventually(t, "the key to be made again", func() bool { return w.Do("EXISTS", controlKey) == int64(1) })
}
