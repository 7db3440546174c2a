//go:build topology

package topology_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

const controlKey = "tc:{rows}:control"

func entryKey(key int) string { return "tc:rows:" + strconv.Itoa(key) }

// keysByMaster sorts the keys below n by their masters' addresses.
func keysByMaster(tb testing.TB, c *redistest.Cluster, n int) map[string][]int {
	tb.Helper()
	client, keys := c.Client(), map[string][]int{}
	for key := range n {
		master, err := client.MasterForKey(tb.Context(), entryKey(key))
		must(tb, err)
		keys[master.Options().Addr] = append(keys[master.Options().Addr], key)
	}
	return keys
}

// otherMaster returns a master that does not have the Redis key.
func otherMaster(c *redistest.Cluster, key string) *redistest.Server {
	owner := c.ServerFor(key)
	return slices.DeleteFunc(c.Masters(), func(s *redistest.Server) bool { return s == owner })[0]
}

func TestClusterServesEveryCallAcrossSlots(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t)
	for _, server := range c.Servers() {
		harness.SetUser(server, append(harness.DocumentedACL(t), "+cluster|slots", "+asking")...)
	}
	connect := func() *redis.ClusterClient {
		opts := c.Options()
		opts.Username, opts.Password = "app", "secret"
		return redis.NewClusterClient(opts)
	}
	harness.StartPair(t, connect, harness.LongTimeout).CheckEveryCall(t)

	t.Run("keys spread evenly", func(t *testing.T) {
		const keys = 3000
		s := harness.Settings{Store: harness.LongTimeout, Batched: true}
		s.Cache.Name, s.Store.LeaseTTL = "spread", time.Minute
		p := harness.StartProcess(t, c.Client(), harness.NewDatabase(keys), s)
		harness.WaitReady(t, p)
		_, err := p.GetMany(t.Context(), harness.Sequence(0, keys))
		must(t, err)
		harness.AwaitStores(p)
		for _, master := range c.Masters() {
			if n := len(master.Client().Keys(t.Context(), "tc:spread:*").Val()); n < keys*3/10 {
				t.Errorf("%s has %d of %d entries, want about a third", master.Addr(), n, keys)
			}
		}
	})
	t.Run("a client for one server is told so", func(t *testing.T) {
		p := harness.StartProcess(t, c.Masters()[0].Client(), harness.NewDatabase(1), harness.Settings{Store: harness.LongTimeout})
		redistest.Eventually(t, "the problem to show", func() bool { return strings.Contains(p.Stats().L2.Problem, "ClusterClient") })
	})
	for _, server := range c.Servers() {
		server.Do("CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint")
	}
	t.Run("nodes that name no hosts", func(t *testing.T) {
		store := harness.LongTimeout
		store.Prefix = "hostless"
		harness.StartPair(t, c.Client, store).CheckEveryCall(t)
	})
}

// A message also reaches the other masters' subscribers, but only over the
// cluster bus, which may drop it in silence.
func TestEachProcessListensToEveryMaster(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t)
	harness.StartPair(t, c.Client, harness.LongTimeout)
	for _, master := range c.Masters() {
		subscribers, err := master.Client().PubSubNumSub(t.Context(), "tc:feed:0").Result()
		must(t, err)
		if n := subscribers["tc:feed:0"]; n != 2 {
			t.Errorf("the feed on %s has %d subscribers, want both processes", master.Addr(), n)
		}
	}
}

func TestFailingShardLeavesTheOthersAlone(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, "--cluster-replica-no-failover", "yes")
	p := harness.StartPair(t, c.Client, oneSecondTimeout, harness.WithoutL1)
	keys, all := keysByMaster(t, c, 60), harness.Sequence(0, 60)
	control, other := c.ServerFor(controlKey), otherMaster(c, controlKey)

	for _, test := range []struct {
		shard        *redistest.Server
		fail, repair func()
	}{
		{control, control.Freeze, control.Thaw},
		// It comes back with entries whose invalidations it has forgotten.
		{other, func() { other.Snapshot(); p.Write(t, all...); other.Kill() }, other.RestartFromSnapshot},
	} {
		p.CheckNewProcess(t, c.Client(), all...)
		test.fail()
		lost := keys[test.shard.Addr()]
		reads := harness.StartReads(t, []*harness.Process{p.Reader}, 100, harness.Uniform(len(all)))
		redistest.Eventually(t, "a breaker to open", p.Reader.BreakerOpen)
		reads.Stop()
		for _, n := range p.Reader.Stats().L2.Nodes {
			if open := n.Breaker.State != breaker.Closed; open != (n.Addr == test.shard.Addr()) {
				t.Errorf("with %s down, the breaker of %s is %v", test.shard.Addr(), n.Addr, n.Breaker.State)
			}
		}
		p.Write(t, lost[0], (lost[0]+1)%len(all))
		p.AwaitRows(t, "a write in the outage", all...)
		for _, key := range all {
			if slices.Contains(lost, key) {
				p.WantRead(t, key, tiered.SourceLoader, false)
			} else {
				p.WantRead(t, key, tiered.SourceL2, false)
			}
		}

		test.repair()
		p.AwaitSharing(t, lost[1])
		must(t, p.Writer.Store.Flush(t.Context()))
		p.CheckNewProcess(t, c.Client(), all...)
	}
}

func TestClusterFailoverLosesNoInvalidation(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		master  func(*redistest.Cluster, string) *redistest.Server
		replace func(*redistest.Cluster, *redistest.Server) *redistest.Server
	}{
		"the control key's master killed": {(*redistest.Cluster).ServerFor, (*redistest.Cluster).KillMaster},
		"another master frozen":           {otherMaster, (*redistest.Cluster).FreezeMaster},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := redistest.StartCluster(t)
			failover{
				connect: func() redis.UniversalClient { // It would wait for a frozen node longer than the test does.
					return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Masters()[0].Addr()}, ReadTimeout: time.Minute})
				},
				settle:  func() *redistest.Server { c.Settle(); return test.master(c, controlKey) },
				replace: func(master *redistest.Server) { test.replace(c, master) },
			}.check(t)
		})
	}
}

func TestMovingSlotsLoseNoInvalidation(t *testing.T) {
	t.Parallel()
	t.Run("key by key", func(t *testing.T) { checkMovingSlots(t, (*redistest.Cluster).MoveSlots) })
	t.Run("by import", func(t *testing.T) { checkMovingSlots(t, (*redistest.Cluster).ImportSlots) })
}

func checkMovingSlots(t *testing.T, move func(*redistest.Cluster, *redistest.Server, ...int)) {
	t.Parallel()
	c := redistest.StartCluster(t)
	p := harness.StartPair(t, c.Client, harness.LongTimeout)
	ctx, keys, idle := t.Context(), harness.Sequence(0, 30), harness.Sequence(100, 30)
	p.AwaitRows(t, "a load", slices.Concat(keys, idle)...)

	// The entry is deleted on the old master, and leased and stored on the new.
	third := p.CheckNewProcess(t, c.Client())
	c.MoveSlotSlowly(otherMaster(c, entryKey(1)), c.Slot(entryKey(1)), func() {
		for range 2 {
			p.Write(t, 1)
			_, err := p.Writer.Get(ctx, 1)
			must(t, err)
			harness.AwaitStores(p.Writer)
		}
		if res, err := third.Lookup(ctx, 1); err != nil || res.Source != tiered.SourceL2 || res.Value.Version != 2 {
			t.Errorf("midway, Lookup = %+v, %v; want version 2 from Redis", res, err)
		}
	})
	if gaps := p.Reader.Stats().L2.FeedGaps; gaps != 0 {
		t.Errorf("a move between masters whose feeds were up made %d gaps", gaps)
	}

	slots := []int{c.Slot(controlKey)}
	for _, key := range slices.Concat(keys, idle) {
		slots = append(slots, c.Slot(entryKey(key)))
	}
	fleet, first, added := []*harness.Process{p.Writer, p.Reader}, c.Masters()[0], c.AddMaster()
	reads, stopWrites := harness.StartReads(t, fleet, 100, harness.Uniform(len(keys))), harness.StartWrites(t, fleet, p.DB, 40, harness.Uniform(len(keys)))
	for masters, to := range []*redistest.Server{added, first} { // The added one is emptied again.
		move(c, to, slots...)
		redistest.Eventually(t, "both to follow", func() bool {
			return !slices.ContainsFunc(fleet, func(p *harness.Process) bool { return len(p.Stats().L2.Nodes) != 4-masters || !p.Connected() })
		})
	}
	stopWrites()
	if reads.Stop(); reads.Refused.Load() > 0 {
		t.Errorf("%d reads were refused", reads.Refused.Load())
	}
	for _, q := range fleet {
		must(t, q.Store.Flush(ctx))
	}
	p.AwaitRows(t, "the moves", keys...)
	if late := p.CheckNewProcess(t, c.Client(), idle...); late.Loads().Total != 0 {
		t.Errorf("%d entries that only moved were loaded again", late.Loads().Total)
	}
	p.CheckNewProcess(t, c.Client(), keys...)
}

func TestImportDoesNotMakeARestartPassForAFailover(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, "--cluster-replica-no-failover", "yes")
	p, shard := harness.StartPair(t, c.Client, harness.LongTimeout), otherMaster(c, controlKey)
	key := slices.IndexFunc(harness.Sequence(0, 100), func(key int) bool { return c.ServerFor(entryKey(key)) == shard })
	p.AwaitRows(t, "a load", key)
	shard.Snapshot()
	p.Write(t, key)
	for _, q := range []*harness.Process{p.Writer, p.Reader} { // Nobody is left to see the restart.
		must(t, errors.Join(q.Close(), q.Store.Close()))
	}
	shard.RestartFromSnapshot()
	c.Settle()
	c.ImportSlots(shard, c.Slot(controlKey))
	p.CheckNewProcess(t, c.Client(), key)
}

func TestEntriesDoNotGrowYoungerOnAShardWithASlowerClock(t *testing.T) {
	t.Parallel()
	const behind = 2 * time.Second // An entry from the future is turned down anyway.
	c := redistest.StartCluster(t)
	slow, slowClock := otherMaster(c, entryKey(1)), new(harness.ShiftedClock)
	slowClock.By.Store(int64(-behind))
	p := harness.StartPair(t, func() *redis.ClusterClient {
		client := c.Client()
		client.OnNewNode(func(node *redis.Client) {
			if node.Options().Addr == slow.Addr() {
				node.AddHook(slowClock)
			}
		})
		return client
	}, harness.LongTimeout, harness.WithoutL1)
	p.AwaitRows(t, "a load", 1)
	time.Sleep(behind)
	p.WantRead(t, 1, tiered.SourceL2, false)

	c.MoveSlots(slow, c.Slot(entryKey(1)))
	redistest.Eventually(t, "the entry to be loaded again", func() bool {
		p.AwaitRows(t, "the move", 1)
		return p.DB.LoadsOf(1) > 1
	})
}

// BenchmarkClusterHit compares L2 hits from 128 goroutines with what they replace.
func BenchmarkClusterHit(b *testing.B) {
	const keys, callers = 1000, 128
	c, s := redistest.StartCluster(b), harness.Settings{Store: harness.LongTimeout, Batched: true}
	harness.WithoutL1(&s)
	client := c.Client()
	p := harness.StartProcess(b, c.Client(), harness.NewDatabase(keys), s)
	harness.WaitReady(b, p)
	rows, err := p.GetMany(b.Context(), harness.Sequence(0, keys))
	must(b, err)
	harness.AwaitStores(p)
	for key, r := range rows {
		text, err := json.Marshal(r)
		must(b, err)
		must(b, client.Set(b.Context(), "plain:"+strconv.Itoa(key), text, 0).Err())
	}

	run := func(name string, get func(ctx context.Context, key int) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(callers/runtime.GOMAXPROCS(0), 1))
			b.RunParallel(func(pb *testing.PB) {
				for ctx, pick := b.Context(), harness.Uniform(keys); pb.Next(); {
					if err := get(ctx, pick()); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
	run("tiercache", func(ctx context.Context, key int) error {
		res, err := p.Lookup(ctx, key)
		if err == nil && res.Source != tiered.SourceL2 {
			return fmt.Errorf("key %d came from %v", key, res.Source)
		}
		return err
	})
	run("go-redis", func(ctx context.Context, key int) error {
		text, err := client.Get(ctx, "plain:"+strconv.Itoa(key)).Bytes()
		if err != nil {
			return err
		}
		return json.Unmarshal(text, new(harness.Row))
	})
}
