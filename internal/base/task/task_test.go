package task_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/task"
)

func TestStopWaitsForGoroutinesUpToItsLimit(t *testing.T) {
	for lingers, want := range map[time.Duration]time.Duration{time.Second: time.Second, time.Hour: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			g, began := task.NewGroup(), time.Now()
			g.Go(func() {
				<-g.Context().Done()
				time.Sleep(lingers)
			})
			if g.Stop(time.Minute); time.Since(began) != want {
				t.Errorf("Stop took %v, want %v", time.Since(began), want)
			}
			if g.Go(func() {}) {
				t.Error("a goroutine started after Stop")
			}
			time.Sleep(lingers)
		})
	}
}

func TestSignalsRaisedMeanwhileWakeALoopOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := task.NewSignal(), time.Now()
		s.Raise()
		s.Raise()
		for _, want := range []time.Duration{0, time.Second} {
			if live := s.Wait(t.Context(), time.Second); !live || time.Since(began) != want {
				t.Errorf("Wait = %v after %v, want true after %v", live, time.Since(began), want)
			}
		}
	})
}

func TestBroadcastWakesEverybodyWhoAskedBeforeIt(t *testing.T) {
	closed := func(c <-chan struct{}) bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	}
	var b task.Broadcast
	b.Notify() // Nobody waits, so it is forgotten.
	first, second := b.Next(), b.Next()
	if closed(first) {
		t.Error("a Notify from before Next woke its caller")
	}
	b.Notify()
	if !closed(first) || !closed(second) {
		t.Error("Notify left a waiter asleep")
	}
	if closed(b.Next()) {
		t.Error("the channel after a Notify is already closed")
	}
}
