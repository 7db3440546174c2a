package cachetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/l2"
)

const (
	pollPause = 10 * time.Millisecond
	// lastAttempt is time of its own for the last attempt, so that its error names the cause and not the deadline.
	lastAttempt = 20 * time.Second
)

// patience bounds each wait. Only a fault reaches it, even on a busy machine.
var patience = 30 * time.Second

// Settle returns once every write that was made before the call has taken effect in the given
// processes, and they are idle:
//
//   - Each one uses Redis again, with its breakers closed.
//   - Redis has all their invalidations, and all the committed rows of their outboxes.
//   - Each one has heard of those, its filters are ready, and any ReplicaLag has passed.
//   - No load is running, and no loader's breaker would refuse the next.
//
// It only looks, and delivers nothing itself. End the faults and stop the traffic first.
// After 30 seconds it fails the test, and says what each process is waiting for.
func Settle(tb testing.TB, processes ...*l2.Store) {
	tb.Helper()
	if len(processes) == 0 || slices.Contains(processes, nil) {
		tb.Fatal("cachetest: pass the l2.Store of each process; got none, or nil")
	}
	err := retry(func(ctx context.Context) error {
		// The first pass shows that all is delivered. In the second, each process hears all of that.
		if err := unsettled(ctx, processes); err != nil {
			return err
		}
		return unsettled(ctx, processes)
	}, storesAreOpen)
	if err != nil {
		tb.Fatalf("cachetest: the processes have not settled:\n%v", err)
	}
}

func unsettled(ctx context.Context, processes []*l2.Store) error {
	var errs []error
	for i, store := range processes {
		if err := seam.Reveal(store).Probe().Unsettled(ctx); err != nil {
			errs = append(errs, fmt.Errorf("process %d: %w", i+1, err))
		}
	}
	return errors.Join(errs...)
}

func storesAreOpen(err error) bool { return !errors.Is(err, l2.ErrClosed) }

// retry repeats try while its error may pass, until its patience ends. It does not use
// the test's context, which has ended by the time of a cleanup.
func retry(try func(context.Context) error, mayPass func(error) bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience+lastAttempt)
	defer cancel()
	for end := time.Now().Add(patience); ; {
		err := try(ctx)
		if err == nil || !mayPass(err) || time.Now().After(end) || !task.Sleep(ctx, pollPause) {
			return err
		}
	}
}
