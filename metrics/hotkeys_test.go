package metrics_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Each connection has a goroutine of its own, and all have served as many requests.
func TestHotKeysAreRightOverManyEvenlyUsedConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connections, perSecond, early, late = 64, 300, 49, 99
		s := newScene(t, config{})
		s.setAll(100)
		var all sync.WaitGroup
		for range connections {
			all.Go(func() {
				for i := range early + late {
					key := 42
					if i < early {
						key = 7
					}
					must(s.cache.Get(t.Context(), key))
					time.Sleep(connections * time.Second / perSecond)
				}
			})
		}
		all.Wait()
		got := statusOf(t, s.page).MostRead
		if len(got) != 2 || got[0].Key != "42" {
			t.Fatalf("the most read are %+v, want 42 and then 7", got)
		}
		// About 150 samples: the margin is five standard deviations.
		if total := got[0].PerSecond + got[1].PerSecond; total < 0.6*perSecond || total > 1.4*perSecond {
			t.Errorf("the most read are %+v, want about %d a second in all", got, perSecond)
		}
	})
}

func TestEvenTrafficHasNoHotKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, config{TTL: 10 * time.Second})
		s.read(300, keysInTurn(500))
		for second := range 70 {
			time.Sleep(time.Second)
			if got := statusOf(t, s.page); len(got.MostRead)+len(got.MostLoaded) > 0 {
				t.Fatalf("after %d s the most read are %+v, and the most loaded %+v", second+1, got.MostRead, got.MostLoaded)
			}
		}
	})
}

// One read in 64 is sampled, so at these rates some key always has several times its share of the samples.
func TestSlowEvenTrafficListsNoLuckyKey(t *testing.T) {
	for _, tc := range []struct{ perSecond, keys int }{{40, 20}, {40, 50}, {200, 20}} {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t, config{})
			s.read(tc.perSecond, keysInTurn(tc.keys))
			for range 30 {
				time.Sleep(10 * time.Second)
				// Chance alone lists a key less than once in 10,000 runs.
				if got := s.cache.Stats().MostRead; len(got) > 0 {
					t.Fatalf("%d keys share %d reads a second evenly, and the most read are %+v", tc.keys, tc.perSecond, got)
				}
			}
		})
	}
}

func TestHotKeyShowsUnderSlowTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, config{})
		s.read(40, oneKey)
		time.Sleep(59 * time.Second)
		if got := statusOf(t, s.page).MostRead; len(got) != 1 || got[0].Share != 1 {
			t.Errorf("the most read are %+v, want one key", got)
		}
	})
}
