package outbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

const replicaLag = 4 * time.Second

// replica has only old rows until it catches up.
type replica struct{ caughtUp atomic.Bool }

func (r *replica) configure(cfg *tiered.Config[int64, string]) {
	cfg.ReplicaLag = replicaLag
	cfg.Load = func(context.Context, int64) (string, error) {
		if r.caughtUp.Load() {
			return "new", nil
		}
		return "old", nil
	}
}

func TestRowIsRepeatedForACacheThatIsMadeAfterIt(t *testing.T) {
	w := onAny(t)
	w.install(outbox.Watch{Table: "users", Cache: "late", Key: []string{"id"}})
	p := w.startRelay(options{})
	w.rename(1, "new")
	w.awaitDelivery()

	var lagging replica
	cfg := tiered.Config[int64, string]{Name: "late", TTL: time.Hour, L2: p.store}
	lagging.configure(&cfg)
	late, err := tiered.New(cfg)
	must(t, err)
	defer late.Close()
	must(t, late.WaitReady(t.Context()))
	read := func() string {
		name, err := late.Get(t.Context(), 1)
		must(t, err)
		return name
	}
	read()
	lagging.caughtUp.Store(true)
	redistest.Eventually(t, "the repeat", func() bool { return read() == "new" })
}

func TestRepeatThatNoRelayMakesKeepsTheKeyFromBeingReadInRedis(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	var lagging replica
	relay, p := w.startRelay(options{}), w.startListener(options{cache: lagging.configure})
	must(t, p.users.WaitReady(t.Context()))
	w.rename(1, "new")
	w.awaitDelivery()
	p.holdShared(1)
	relay.stop()
	w.holdLease() // Nobody can be the relay while one master of a Cluster is down.
	p.await("to follow", following)
	lagging.caughtUp.Store(true)
	time.Sleep(replicaLag + time.Second) // A read in the same step as the repeat would hide the fault.
	p.hold(1, "new")
}
