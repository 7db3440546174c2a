//go:build unix

package fleet_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/child"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	child.Main(runMember)
	harness.Main(m)
}

// loadStart is a member's report of one load.
type loadStart struct {
	At      time.Time
	Members int
}

// runMember is a process that reads rows which nobody has read, as fast as it may.
func runMember(redisAddr string, report func(loadStart)) error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	store, err := l2.New(redis.NewClient(&redis.Options{Addr: redisAddr}), l2.Config{Timeout: time.Second})
	if err != nil {
		return err
	}
	budget, err := store.Limiter("db", figures)
	if err != nil {
		return err
	}
	cache, err := tiered.New(tiered.Config[int, int]{
		Name: "rows", TTL: time.Hour, L2: store, Limiter: budget,
		Load: func(context.Context, int) (int, error) {
			report(loadStart{time.Now(), budget.Stats().Fleet.Members})
			time.Sleep(loadTime)
			return 0, nil
		},
	})
	if err != nil {
		return err
	}
	for range figures.MaxInFlight {
		go func() {
			for {
				if _, err := cache.Get(context.Background(), rand.Int()); err != nil {
					time.Sleep(50 * time.Millisecond)
				}
			}
		}()
	}
	select {}
}

func TestP11CeilingHoldsWhileProcessesAreKilledAndFrozen(t *testing.T) {
	server, f := redistest.Start(t), &fleet{t: t}
	var processes []*child.Process
	var counted sync.Map // How many members each process counted at its last load.
	for i := range 4 {
		processes = append(processes, child.Start(t, server.Addr(), func(load loadStart) {
			counted.Store(i, load.Members)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.starts = append(f.starts, load.At)
		}))
	}
	awaitMembers := func(want int, when string) {
		redistest.Eventually(t, "the members to be counted "+when, func() bool {
			n, _ := counted.Load(0)
			return n == want
		})
		f.awaitLoads(2)
	}
	awaitMembers(4, "at the start")
	processes[3].Kill()
	processes[2].Freeze()
	awaitMembers(2, "after a kill and a freeze")
	processes[2].Thaw()
	awaitMembers(3, "after the thaw")
	for _, p := range processes {
		p.Kill()
	}

	slices.SortFunc(f.starts, time.Time.Compare)
	for i, at := range f.starts {
		first, _ := slices.BinarySearchFunc(f.starts, at.Add(-loadTime), time.Time.Compare)
		f.peak = max(f.peak, i+1-first)
	}
	f.checkCeiling()
}
