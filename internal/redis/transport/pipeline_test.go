package transport

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
)

const (
	testTimeout = 100 * time.Millisecond
	testInfo    = "run_id:1\r\nrole:master\r\nmaster_replid:2\r\n"
)

var (
	largeEntry = strings.Repeat("x", 200_000)
	dropOp     = Op{Command: &Command{Verb: Delete, Writes: true}, Key: "dropped"}
)

// network is a hook that answers in place of Redis, so that a test can run on
// synctest's clock and assert exact times. Keys that start with "large" have
// largeEntry, and the others have a few bytes.
type network struct {
	Events    // Only Problem is called.
	transport *Transport
	log       bytes.Buffer
	roundTrip time.Duration
	perByte   time.Duration // How long a byte takes. The transfers in flight share that equally.

	mu             sync.Mutex
	sent           map[string]int // Counts commands by their names.
	inFlight, peak int
	transfers      int // The round trips in flight that have a large entry.
}

func startNetwork(t *testing.T, roundTrip, perByte time.Duration) *network {
	t.Helper()
	time.Sleep(mono.Time(0).Sub(mono.Now())) // The bubble's clock starts before this process did.
	w := &network{roundTrip: roundTrip, perByte: perByte, sent: map[string]int{}}
	client, tasks := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"}), task.NewGroup()
	client.AddHook(w)
	w.transport = New(client, Config{
		Timeout: testTimeout, ConnectTimeout: time.Second, Events: w, Tasks: tasks,
		Logger: slog.New(slog.NewTextHandler(&w.log, nil)),
	})
	n, inc := w.transport.Nodes()[0], new(Incarnation)
	inc.info.Store(new(parseInfo(testInfo)))
	n.incarnation.Store(inc)
	n.pipeline.start()
	t.Cleanup(func() {
		tasks.Stop(time.Hour)
		_ = client.Close()
	})
	return w
}

func (*network) Problem(string, error) {}

func (*network) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*network) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (w *network) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error {
		size := answer(cmds)
		w.mu.Lock()
		for _, cmd := range cmds {
			w.sent[cmd.Name()]++
		}
		w.inFlight++
		w.peak = max(w.peak, w.inFlight)
		transfers := min(size/len(largeEntry), 1)
		w.transfers += transfers
		sharing := w.transfers
		w.mu.Unlock()
		time.Sleep(w.roundTrip + time.Duration(size*sharing)*w.perByte)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.inFlight, w.transfers = w.inFlight-1, w.transfers-transfers
		return nil
	}
}

// answer sets the replies of cmds, and returns how many bytes their entries have.
func answer(cmds []redis.Cmder) (size int) {
	entry := func(key any) string {
		value := "small"
		if strings.HasPrefix(key.(string), "large") {
			value = largeEntry
		}
		size += len(value)
		return value
	}
	for _, cmd := range cmds {
		switch cmd := cmd.(type) {
		case infoCmd:
			cmd.SetVal(testInfo)
		case *redis.StringCmd:
			cmd.SetVal(entry(cmd.Args()[1]))
		case *redis.StringSliceCmd:
			var values []string
			for _, key := range cmd.Args()[1:] {
				values = append(values, entry(key))
			}
			cmd.SetVal(values)
		}
	}
	return size
}

// getOp returns a read of key, in a cache of its own.
func getOp(key string) Op {
	return Op{Command: &Command{Verb: Get, Entries: new(EntrySizes)}, Key: key}
}

// result is how a call ended.
type result struct {
	took time.Duration
	err  error // The first error of any op.
}

// run makes one call with n copies of op.
func (w *network) run(ctx context.Context, op Op, n int) result {
	ops, began := slices.Repeat([]Op{op}, n), time.Now()
	err := w.transport.Run(ctx, ops)
	for i := 0; i < n && err == nil; i++ {
		err = ops[i].Err
	}
	return result{time.Since(began), err}
}

// stream makes calls at random times for three seconds. The function that it
// returns waits for them, and gives the results of the last two seconds, fastest first.
func (w *network) stream(op Op, perSecond int) (wait func() []result) {
	var calls sync.WaitGroup
	var mu sync.Mutex
	var results []result
	for i := range 3 * perSecond {
		calls.Go(func() {
			time.Sleep(time.Duration(i/perSecond)*time.Second + rand.N(time.Second))
			r := w.run(context.Background(), op, 1)
			mu.Lock()
			defer mu.Unlock()
			if i >= perSecond {
				results = append(results, r)
			}
		})
	}
	return func() []result {
		calls.Wait()
		slices.SortFunc(results, func(a, b result) int { return int(a.took - b.took) })
		return results
	}
}

func wantAllWithin(t *testing.T, what string, results []result, limit time.Duration) {
	t.Helper()
	for _, r := range results {
		if r.err != nil || r.took > limit {
			t.Errorf("%s ended with %v after %v, want nil within %v", what, r.err, r.took, limit)
			return
		}
	}
}

func TestRoundTripsInFlightFollowTheDistance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const far = 20 * time.Millisecond
		w := startNetwork(t, far, 0)
		wantAllWithin(t, "a distant read", w.stream(getOp("small"), 800)(), far*13/10)

		w.roundTrip = 200 * time.Microsecond
		w.stream(getOp("small"), 100)()
		w.peak = 0
		w.stream(getOp("small"), 2000)()
		if w.peak != minSenders {
			t.Errorf("%d round trips were in flight to a close server, want %d", w.peak, minSenders)
		}
	})
}

func TestTooManyLargeReadsAreShedAtOnceAndHoldUpNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const far = 20 * time.Millisecond
		w := startNetwork(t, far, 10*time.Nanosecond) // That is 500 large entries a second.
		large, small, drops := w.stream(getOp("large"), 1500), w.stream(getOp("small"), 200), w.stream(dropOp, 20)
		stores := w.stream(Op{Command: &Command{Verb: Delete, Writes: true, Entries: new(EntrySizes)}, Value: []byte(largeEntry)}, 20)
		wantAllWithin(t, "a write of a large entry", stores(), 2*far)
		wantAllWithin(t, "a small read", small(), 2*far)
		wantAllWithin(t, "an invalidation", drops(), 2*far)

		var sent []result
		for _, r := range large() {
			if !errors.Is(r.err, errShed) || r.took > 0 {
				sent = append(sent, r)
			}
		}
		wantAllWithin(t, "a large read that was not shed at once", sent, 5*testTimeout/2)
		if len(sent) < 300 {
			t.Errorf("only %d large reads were answered in two seconds", len(sent))
		}
		if n := strings.Count(w.log.String(), "some reads skip it"); n != 1 {
			t.Errorf("the log has %d warnings, want 1:\n%s", n, &w.log)
		}
	})
}

func TestLargeCallOfANewProcessMeetsNoTimeoutAndTakesTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startNetwork(t, 200*time.Microsecond, 5*time.Nanosecond)
		op, many := getOp("large"), make(chan result)
		go func() { many <- w.run(t.Context(), op, 1000) }()
		time.Sleep(testTimeout)
		wantAllWithin(t, "a read of the same cache", []result{w.run(t.Context(), op, 1)}, testTimeout)
		wantAllWithin(t, "the large call", []result{<-many}, 2*time.Second)
	})
}

func TestRoundTripsShrinkToFitASlowNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startNetwork(t, 200*time.Microsecond, 100*time.Nanosecond)
		op := getOp("large")
		w.run(t.Context(), op, 1)
		if r := w.run(t.Context(), op, 100); !errors.Is(r.err, errTimeout) {
			t.Fatalf("the first large call ended with %v, want a timeout", r.err)
		}
		time.Sleep(time.Second)
		wantAllWithin(t, "the second", []result{w.run(t.Context(), op, 100)}, time.Minute)
	})
}

func TestReadWhoseCallerHasLeftIsNotSentButAWriteIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startNetwork(t, testTimeout/2, 0)
		read, write := getOp("small"), dropOp
		for range minSenders { // These keep every sender of the lane away. None is added, since the distance is not known yet.
			go w.run(t.Context(), read, 1)
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout/10)
		defer cancel()
		if err := w.transport.Run(ctx, []Op{read, write}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Run = %v, want %v", err, context.DeadlineExceeded)
		}
		time.Sleep(2 * testTimeout)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.sent["get"] != minSenders || w.sent["del"] != 1 {
			t.Errorf("the commands that were sent are %v, want %d of get and one del", w.sent, minSenders)
		}
	})
}

func TestFullQueueRefusesTheNextOpAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startNetwork(t, time.Microsecond, 0)
		if r := w.run(t.Context(), dropOp, maxQueued); r.err != nil {
			t.Errorf("a call at the limit ended with %v", r.err)
		}
		if r := w.run(t.Context(), dropOp, maxQueued+1); !errors.Is(r.err, errQueueFull) || r.took > 0 {
			t.Errorf("a call past the limit ended with %v after %v, want %v at once", r.err, r.took, errQueueFull)
		}
	})
}
