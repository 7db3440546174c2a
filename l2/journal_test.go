package l2_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

func TestJournalKeepsEachKeyOnceAndBecomesAClearPastItsLimit(t *testing.T) {
	const limit = 5
	for name, tc := range map[string]struct {
		keys, depth int
		overflows   uint64
		bystander   string
	}{
		"at the limit": {limit, limit, 0, "v0 from l2"},
		"past it":      {limit + 1, 1, 1, "v1 from loader"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			link := redistest.NewLink(t, w.Addr())
			writer := w.ready(link.Client(), l2.Config{MaxJournal: limit, Breaker: hairTrigger}, cacheConfig{})
			for key := range 10 {
				writer.want(key, "v0 from loader")
			}
			link.Cut()
			w.version.Add(1)
			for key := range tc.keys {
				for range limit + 1 - key {
					must(t, writer.Invalidate(t.Context(), key))
				}
			}
			s := writer.Stats().L2
			if s.JournalDepth != tc.depth || s.JournalOverflows != tc.overflows || s.JournalAge <= 0 {
				t.Errorf("the journal holds %d, aged %v, after %d overflows; want %d after %d",
					s.JournalDepth, s.JournalAge, s.JournalOverflows, tc.depth, tc.overflows)
			}

			link.Heal()
			must(t, writer.store.Flush(patient(t)))
			wantEqual(t, "JournalDepth", writer.Stats().L2.JournalDepth, 0)
			reader := w.plain()
			for key := range tc.keys {
				reader.want(key, "v1 from loader")
			}
			reader.want(9, tc.bystander)
		})
	}
}

func TestLargeInvalidationOnAHealthyRedisIsNoOverflow(t *testing.T) {
	w := newWorld(t)
	p := w.ready(w.Client(), l2.Config{MaxJournal: 5}, cacheConfig{})
	p.want(-1, "v0 from loader")
	p.want(2999, "v0 from loader")
	var keys []string
	for key := range 3000 {
		keys = append(keys, fmt.Sprint(key))
	}
	must(t, p.store.Invalidate(t.Context(), "orders", keys...))
	reader := w.plain()
	reader.want(-1, "v0 from l2")
	reader.want(2999, "v0 from loader")
}

func TestAcknowledgementDoesNotCoverALaterWriteOfItsKey(t *testing.T) {
	w := newWorld(t)
	link := redistest.NewLink(t, w.Addr())
	writer := w.ready(link.Client(), l2.Config{}, cacheConfig{})
	must(t, writer.Invalidate(t.Context(), 0)) // Redis learns the scripts.
	held, release := link.HoldNextReply("tc:orders:1")
	first := make(chan error)
	go func() { first <- writer.Invalidate(t.Context(), 1) }()
	<-held
	w.plain().want(1, "v0 from loader")

	w.version.Add(1)
	writer.store.SetBypass(true)
	must(t, writer.Invalidate(t.Context(), 1))
	release()
	must(t, <-first)
	wantEqual(t, "JournalDepth", writer.Stats().L2.JournalDepth, 1)

	writer.store.SetBypass(false)
	must(t, writer.store.Flush(patient(t)))
	w.plain().want(1, "v1 from loader")
}

func TestBacklogIsDeliveredEvenIfAFullRoundTripOutlastsTimeout(t *testing.T) {
	w := newWorld(t)
	client := w.Client()
	client.AddHook(spy(func(cmds []redis.Cmder) {
		for _, cmd := range cmds {
			if cmd.Name() == "del" {
				time.Sleep(time.Duration(len(cmd.Args())) * time.Millisecond)
			}
		}
	}))
	p := w.ready(client, l2.Config{Timeout: 200 * time.Millisecond}, cacheConfig{})
	p.store.SetBypass(true)
	for key := range 512 {
		must(t, p.Invalidate(t.Context(), key))
	}
	p.store.SetBypass(false)
	must(t, p.store.Flush(patient(t)))
}
