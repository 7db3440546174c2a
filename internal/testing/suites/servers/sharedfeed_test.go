package servers_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestApplicationsThatShareTheFeedButNotTheKeys(t *testing.T) {
	t.Parallel()
	for name, theirOptions := range map[string]func(*testing.T, *redistest.Server) *redis.Options{
		"a key prefix": func(t *testing.T, server *redistest.Server) *redis.Options {
			return &redis.Options{Addr: redistest.NewRelay(t, server.Addr(), redistest.PrefixKeys("theirs:")).Addr()}
		},
		"SELECT in OnConnect": func(_ *testing.T, server *redistest.Server) *redis.Options {
			return &redis.Options{Addr: server.Addr(), OnConnect: func(ctx context.Context, c *redis.Conn) error { return c.Select(ctx, 3).Err() }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log warnings
			var reads atomic.Int64
			server, store := redistest.Start(t), harness.LongTimeout
			store.Logger = log.logger()
			relay := redistest.NewRelay(t, server.Addr(), func(r *redistest.Request) {
				if r.Is("evalsha") && r.Args[3] == "tc:{rows}:control" {
					reads.Add(1)
				}
			})
			ours := harness.StartPair(t, relay.Client, store, harness.WithoutL1)
			theirs := harness.StartPair(t, clientsOn(theirOptions(t, server)), store, harness.WithoutL1)
			redistest.Eventually(t, "the limitation to be logged", func() bool { return strings.Contains(log.String(), "share this feed") })

			// Their tags raise no floor here, and nothing answers a message with another.
			ours.AwaitSharing(t, 1)
			floor, began := server.Do("HGET", "tc:{rows}:control", "floor"), time.Now()
			for enough := reads.Load() + 8; reads.Load() < enough; time.Sleep(10 * time.Millisecond) {
				must(t, theirs.Writer.InvalidateTags(t.Context(), "unrelated"))
			}
			if took := time.Since(began); took < time.Second || server.Do("HGET", "tc:{rows}:control", "floor") != floor {
				t.Errorf("two processes read the control key 8 times in %v; want once a second each, and the floor unchanged", took)
			}
			ours.WantRead(t, 1, tiered.SourceL2, false)

			// Each application's writes still count, and each gets its own rows.
			for _, p := range []harness.Pair{theirs, ours} {
				for name, write := range writesOfKey1 {
					p.AwaitRows(t, "a load", 1)
					p.DB.Update(1)
					must(t, write(t, p.Writer))
					p.AwaitRows(t, name, 1)
				}
				harness.WaitReady(t, ours.Writer, ours.Reader, theirs.Writer, theirs.Reader)
				p.Write(t, harness.MissingRow)
				p.AwaitRows(t, "an insert", harness.MissingRow)
				redistest.Eventually(t, "a hit in Redis", func() bool {
					res, err := p.Reader.Lookup(t.Context(), 2)
					return err == nil && res.Source == tiered.SourceL2
				})
			}
		})
	}
}
