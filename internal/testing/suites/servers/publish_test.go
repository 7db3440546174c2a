package servers_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// writesOfKey1 are the calls that invalidate key 1.
var writesOfKey1 = map[string]func(*testing.T, *harness.Process) error{
	"Invalidate":     func(t *testing.T, p *harness.Process) error { return p.Invalidate(t.Context(), 1) },
	"InvalidateTags": func(t *testing.T, p *harness.Process) error { return p.InvalidateTags(t.Context(), harness.TagOf(1)) },
	"Clear":          func(t *testing.T, p *harness.Process) error { return p.Clear(t.Context()) },
}

// A Strict write fails unless it is delivered, and a Strict read of a copy relies on the feed alone.
func TestWriteIsAnnouncedBeforeItReturnsThoughScriptsCannotPublish(t *testing.T) {
	t.Parallel()
	p := startEmulated(t, harness.NoPublishInScripts(), harness.Strict)
	p.WantRead(t, 1, tiered.SourceLoader, false)
	for _, name := range []string{"Invalidate", "InvalidateTags", "InvalidateTags", "Clear", "Clear"} {
		p.WantRead(t, 1, tiered.SourceL1, false)
		p.DB.Update(1)
		must(t, writesOfKey1[name](t, p.Writer))
		p.WantRead(t, 1, tiered.SourceLoader, false)
	}
}

func TestSetIsDeliveredBeforeItReturnsThoughScriptsCannotPublish(t *testing.T) {
	t.Parallel()
	p := startEmulated(t, harness.NoPublishInScripts(), harness.WithoutL1)
	for range 10 {
		must(t, p.Writer.Set(t.Context(), 1, p.DB.Update(1)))
		if n := p.Writer.Stats().L2.JournalDepth; n != 0 {
			t.Fatalf("Set has left %d writes in the journal", n)
		}
		p.WantRead(t, 1, tiered.SourceL2, false)
	}
}

// mute is a pair whose writer has no channel, and whose reader is healthy.
type mute struct {
	emulated
	attempts *atomic.Int64 // Counts the writer's messages.
}

func startMute(t *testing.T, options ...func(*harness.Settings)) mute {
	t.Helper()
	server, attempts := redistest.Start(t), new(atomic.Int64)
	relay := redistest.NewRelay(t, server.Addr(), func(r *redistest.Request) {
		if r.Is("publish") {
			attempts.Add(1)
		}
	})
	opts := asUser(server, harness.DocumentedACL(t)...)
	opts.Addr = relay.Addr()
	clients := []*redis.Client{redis.NewClient(opts), server.Client()}
	p := harness.StartPair(t, func() (next *redis.Client) {
		next, clients = clients[0], clients[1:]
		return next
	}, harness.LongTimeout, options...)
	server.Do("ACL", "SETUSER", "app", "resetchannels")
	redistest.Eventually(t, "the writer to lose its feed", func() bool { return strings.Contains(p.Writer.Stats().L2.Problem, "channel") })
	return mute{emulated{p, server, relay}, attempts}
}

func (p mute) awaitAttempts(t *testing.T, n int64) {
	t.Helper()
	n += p.attempts.Load()
	redistest.Eventually(t, "more attempts to publish", func() bool { return p.attempts.Load() >= n })
}

func TestWriteTakesEffectOnceHoweverOftenItsAnnouncementFails(t *testing.T) {
	t.Parallel()
	for name, write := range writesOfKey1 {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startMute(t, harness.WithoutL1)
			p.WantRead(t, 1, tiered.SourceLoader, false)
			p.DB.Update(1)
			must(t, write(t, p.Writer))
			p.AwaitRows(t, name, 1) // Even with no message, Redis has the write.
			p.awaitAttempts(t, 4)
			p.AwaitRows(t, name, 1)
			state := func() [2]any {
				return [2]any{p.server.Do("HGET", "tc:{rows}:control", "latest"), p.server.Do("GET", "tc:rows:1")}
			}
			before := state()
			p.awaitAttempts(t, 2)
			if s := p.Writer.Stats().L2; s.JournalDepth == 0 || !strings.Contains(s.Problem, "channel") {
				t.Errorf("%d undelivered, problem %q; want the write kept, and the channel named", s.JournalDepth, s.Problem)
			}

			p.server.Do("ACL", "SETUSER", "app", "&tc:feed:*")
			must(t, p.Writer.Store.Flush(t.Context()))
			if loads := p.DB.LoadsOf(1); state() != before || loads != 2 {
				t.Errorf("the retries have changed Redis, and the row has had %d loads; want no change, and 2", loads)
			}
		})
	}
}

func TestLateAnnouncementDropsCopies(t *testing.T) {
	t.Parallel()
	p := startMute(t, harness.Strict, func(s *harness.Settings) { s.Cache.L1.TTL = time.Hour })
	p.WantRead(t, 1, tiered.SourceLoader, false)
	p.DB.Update(1)
	if err := p.Writer.Invalidate(t.Context(), 1); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("Invalidate returned %v, want ErrDeferred", err)
	}
	p.server.Do("ACL", "SETUSER", "app", "&tc:feed:*")
	must(t, p.Writer.Store.Flush(t.Context()))
	p.WantRead(t, 1, tiered.SourceLoader, false)
}

func TestUnannouncedWriteIsAppliedAgainOnANewMaster(t *testing.T) {
	t.Parallel()
	for name, write := range writesOfKey1 {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startEmulated(t, harness.NoPublishInScripts(), harness.WithoutL1)
			p.WantRead(t, 1, tiered.SourceLoader, false)
			successor := p.promoteCopy(t)
			p.relay.SetEdits(append(harness.NoPublishInScripts(), redistest.Refuse("ERR no messages today", "publish"))...)
			p.DB.Update(1)
			must(t, write(t, p.Writer))
			p.relay.Retarget(successor.Addr())
			p.relay.SetEdits()
			must(t, p.Writer.Store.Flush(t.Context()))
			harness.WaitReady(t, p.Writer, p.Reader)
			p.AwaitRows(t, "the failover", 1)
		})
	}
}

// The bound is on a rate, which a busy machine can only lower.
func TestRetriesBackOffUnderSteadyWritesThatFail(t *testing.T) {
	t.Parallel()
	p := startMute(t, harness.WithoutL1)
	var retries atomic.Int64
	p.relay.SetEdits(func(r *redistest.Request) {
		if r.Is("publish") && strings.Contains(r.Args[2], "the first key") {
			retries.Add(1)
		}
	})
	began := time.Now()
	invalidate := func(store *l2.Store, key string) { must(t, store.Invalidate(t.Context(), "rows", key)) }
	invalidate(p.Writer.Store, "the first key")
	for retries.Load() < 8 {
		invalidate(p.Writer.Store, "another")
		time.Sleep(10 * time.Millisecond)
	}
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("eight attempts took %v, want pauses that grow to a second", took)
	}
	p.server.Do("ACL", "SETUSER", "app", "&tc:feed:*")
}
