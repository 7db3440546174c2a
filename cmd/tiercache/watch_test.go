package main

import (
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestWatchPrintsOneCachesEventsAndItsOwnGaps(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	orders, link := startService(t, server.Client(), "orders"), redistest.NewLink(t, server.Addr())
	await, stop := operator{t: t, url: link.Addr()}.start("watch", "orders", "--timeout=1s")
	await("listening")

	noError(t, orders.store.Invalidate(ctx, "users", "other"))
	noError(t, orders.Invalidate(ctx, "\x1b[2J\n"))
	if seen := await(`orders  key  "\x1b[2J\n"`); strings.Contains(seen, "other") {
		t.Errorf("another cache was shown:\n%s", seen)
	}
	noError(t, orders.InvalidateTags(ctx, "sale"))
	await("orders  tag  " + format.TagName(format.Hash("sale")))
	server.Do("PUBLISH", "tc:feed:0", "junk")
	await("unreadable")

	link.Blackhole()
	await("gap")
	link.Heal()
	await("listening")
	noError(t, orders.Clear(ctx))
	await("orders  clear")
	if status := stop(); status != 0 {
		t.Errorf("watch exited with %d", status)
	}
}

func TestWatchFailsIfItMayNotSubscribe(t *testing.T) {
	server, _, op := setUp(t)
	server.Do("ACL", "SETUSER", "default", "resetchannels")
	op.run("watch").want(1, "tc:feed:0", "NOPERM")
}
