package harness

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// maxCallers limits the goroutines that pile up when the machine cannot keep the
// rate.
const maxCallers = 2000

// CallAtRate calls do at a fixed rate, each call in a goroutine of its own, so a
// slow call delays no other. due is the clock at which the call was to start.
// stop waits for the calls in progress, and runs at the end of the test anyway.
func CallAtRate(tb testing.TB, perSecond int, do func(n int, due time.Duration)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	callers := make(chan struct{}, maxCallers)
	calls.Go(func() {
		for n, began := 0, Clock(); ctx.Err() == nil; n++ {
			due := began + time.Duration(n)*time.Second/time.Duration(perSecond)
			time.Sleep(due - Clock())
			callers <- struct{}{}
			calls.Go(func() {
				defer func() { <-callers }()
				do(n, due)
			})
		}
	})
	stop = func() { cancel(); calls.Wait() }
	tb.Cleanup(stop)
	return stop
}

// Reads is a steady stream of reads, with a count of how they have ended.
type Reads struct {
	Answered, Refused atomic.Int64 // ErrNotFound is an answer.
	fromL2            atomic.Int64
	Stop              func() // Starts no more reads, and waits for those in progress.
}

// StartReads reads the keys that pick draws, from each process in turn. Any
// error but ErrNotFound and ErrOverloaded fails the test.
func StartReads(tb testing.TB, fleet []*Process, perSecond int, pick func() int) *Reads {
	var r Reads
	var complain sync.Once
	r.Stop = CallAtRate(tb, perSecond, func(n int, _ time.Duration) {
		key := pick()
		res, err := fleet[n%len(fleet)].Lookup(context.Background(), key)
		switch {
		case errors.Is(err, tiered.ErrOverloaded):
			r.Refused.Add(1)
		case errors.Is(err, tiered.ErrNotFound), err == nil && res.Value.Key == key:
			r.Answered.Add(1)
		default:
			complain.Do(func() { tb.Errorf("Lookup(%d) = %+v, %v; want its row or ErrOverloaded", key, res, err) })
		}
		if res.Source == tiered.SourceL2 {
			r.fromL2.Add(1)
		}
	})
	return &r
}

// AwaitMore waits until n more reads have ended.
func (r *Reads) AwaitMore(tb testing.TB, n int64) {
	tb.Helper()
	n += r.Answered.Load() + r.Refused.Load()
	redistest.Eventually(tb, "reads to end", func() bool { return r.Answered.Load()+r.Refused.Load() >= n })
}

// AwaitRedis waits until Redis answers another read.
func (r *Reads) AwaitRedis(tb testing.TB) {
	tb.Helper()
	before := r.fromL2.Load()
	redistest.Eventually(tb, "a read from Redis", func() bool { return r.fromL2.Load() > before })
}

// StartWrites updates and invalidates the keys that pick draws, through each
// process in turn.
func StartWrites(tb testing.TB, fleet []*Process, db *Database, perSecond int, pick func() int) (stop func()) {
	return CallAtRate(tb, perSecond, func(n int, _ time.Duration) {
		key := pick()
		db.Update(key)
		if err := fleet[n%len(fleet)].Invalidate(context.Background(), key); err != nil && !errors.Is(err, tiered.ErrDeferred) {
			tb.Errorf("Invalidate(%d): %v", key, err)
		}
	})
}

// Uniform returns a function that picks keys below n, each with the same chance.
func Uniform(n int) func() int { return func() int { return rand.IntN(n) } }

// Zipf returns a function that picks keys below n with a Zipf distribution. Its
// exponent is 0.99, as in YCSB. rand.Zipf cannot be used, because it needs an
// exponent above 1.
func Zipf(n int) func() int {
	upTo, sum := make([]float64, n), 0.0
	for i := range upTo {
		sum += math.Pow(float64(i+1), -0.99)
		upTo[i] = sum
	}
	return func() int {
		key, _ := slices.BinarySearch(upTo, rand.Float64()*sum)
		return key
	}
}
