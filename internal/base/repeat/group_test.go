package repeat_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/repeat"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// Three caches form a chain, and many writers each invalidate a key in all of them, the
// innermost first. The repeats must pass through the chain in that order too.
func TestRepeatsKeepTheOrderBetweenCaches(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var group repeat.Group
			queues, reached := make([]*repeat.Queue, 3), map[string]int{}
			for _, depth := range rng.Perm(len(queues)) {
				queues[depth] = group.NewQueue(time.Second, func(ch seam.Change) error {
					for _, key := range ch.Keys {
						if reached[key] == depth {
							reached[key]++
						}
					}
					return nil
				})
			}
			next := make([]int, 10) // For each writer, the cache that it has got to.
			for slices.Min(next) < len(queues) {
				if writer := rng.IntN(len(next)); next[writer] < len(queues) {
					queues[next[writer]].Add(seam.Change{Keys: []string{fmt.Sprint(writer)}})
					next[writer]++
					time.Sleep(time.Millisecond)
				}
			}
			// A late start has many repeats fall due together, as a slow Redis does.
			time.Sleep(time.Second - time.Duration(rng.IntN(30))*time.Millisecond)
			for _, q := range queues {
				go q.Run(t.Context())
			}
			time.Sleep(time.Second)
			synctest.Wait()
			for writer := range next {
				if got := reached[fmt.Sprint(writer)]; got != len(queues) {
					t.Errorf("seed %d: the repeats of writer %d were in order for %d caches, want %d", seed, writer, got, len(queues))
				}
			}
		})
	}
}
