//go:build topology

package redistest

import (
	"strconv"
	"sync"
	"testing"
)

func TestClusterFailsOverAndBack(t *testing.T) {
	t.Parallel()
	c := StartCluster(t)
	if masters, all := len(c.Masters()), len(c.Servers()); masters != 3 || all != 6 {
		t.Fatalf("%d masters among %d nodes, want 3 among 6", masters, all)
	}
	first := c.ServerFor("k")
	first.Do("SET", "k", "replicated")
	c.Settle()
	first.StopReplication()
	first.Do("SET", "k", "lost")

	second := c.KillMaster(first)
	if c.ServerFor("k") != second {
		t.Fatal("the successor does not own the key")
	}
	wantValue(t, second, "k", "replicated")

	c.Rejoin(first)
	second.Do("SET", "k", "newer")
	if c.Failover(second) != first || c.ServerFor("k") != first {
		t.Fatal("the rejoined node did not take over")
	}
	if got, err := c.Client().Get(t.Context(), "k").Result(); got != "newer" {
		t.Errorf(`GET = %q, %v; want "newer"`, got, err)
	}
}

func TestSlotsMoveWithTheirKeysUnderLoad(t *testing.T) {
	t.Parallel()
	c := StartCluster(t)
	client := c.Client()
	const keys = 250 // more than one MIGRATE takes
	key := func(i int) string { return "{tag}" + strconv.Itoa(i%keys) }
	for i := range keys {
		client.Incr(t.Context(), key(i))
	}

	var wg sync.WaitGroup
	moved, increments := make(chan struct{}), keys
	stop := sync.OnceFunc(func() { close(moved); wg.Wait() })
	defer stop()
	wg.Go(func() {
		for ; ; increments++ {
			select {
			case <-moved:
				return
			default:
			}
			if got, err := client.Incr(t.Context(), key(increments)).Result(); got != int64(increments/keys+1) {
				t.Errorf("INCR = %d, %v; want %d", got, err, increments/keys+1)
				return
			}
		}
	})
	added, slot := c.AddMaster(), c.Slot(key(0))
	c.MoveSlots(added, slot-1, slot, slot+1)
	stop()

	if c.ServerFor(key(0)) != added {
		t.Error("the added master does not own the slot")
	}
	if got := added.Do("DBSIZE"); got != int64(keys) {
		t.Errorf("the added master has %v keys, want %d", got, keys)
	}
}
