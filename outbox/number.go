package outbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// The time between sweeps is sweepRest times what one takes, up to maxSweepRest.
	sweepRest    = 20
	maxSweepRest = 30 * time.Second
)

// idRange includes both of its ends.
type idRange struct{ from, to int64 }

// scanner finds the rows that have no position yet.
//
// A sweep looks at them all. It is slow while the index has many entries that it must pass
// over: those of a large open transaction, or those that an old snapshot keeps alive. Sweeps
// are then rare, and the polls between them look only where the dialect expects new rows.
type scanner struct {
	pollEvery, leastRest time.Duration
	costs                [2]time.Duration // Those of the last two sweeps. One that is slow may be chance.
	nextSweep            mono.Time
	bookmark             string    // It is the dialect's, and is empty while sweeps are cheap.
	pending              []idRange // What is left to look at, rising.
	backlog              int64     // About how many rows that has, if more than a page.
}

// isCheap reports whether each poll can sweep.
func (sc *scanner) isCheap() bool { return sc.rest() <= sc.pollEvery }

func (sc *scanner) rest() time.Duration {
	return max(min(sweepRest*min(sc.costs[0], sc.costs[1]), maxSweepRest), sc.leastRest)
}

func (sc *scanner) noteSweep(cost time.Duration) {
	sc.costs = [2]time.Duration{sc.costs[1], cost}
	sc.nextSweep = mono.Now().Add(sc.rest())
	if sc.isCheap() {
		sc.bookmark = ""
	}
}

// plan fills in what to look at, and reports whether that is a sweep.
func (t *table) plan(ctx context.Context) (sweep bool, err error) {
	sc := &t.scanner
	sweep = sc.bookmark == "" || mono.Now() >= sc.nextSweep
	if !sc.isCheap() && (sweep || len(sc.pending) == 0) {
		recent, bookmark, err := t.positions(t.schema).recent(ctx, t, sc.bookmark)
		if err != nil {
			return false, fmt.Errorf("looking for new rows: %w", err)
		}
		sc.pending, sc.bookmark = recent, bookmark
	}
	if sweep {
		sc.pending = []idRange{{math.MinInt64, math.MaxInt64}}
	}
	return sweep, nil
}

// number gives positions to up to a page of the rows that have none, and brings s up to date.
// If another process is doing the same, it leaves the rest to that one.
func (t *table) number(ctx context.Context, s *state) error {
	sc := &t.scanner
	if !s.waiting {
		sc.backlog = 0
		return nil
	}
	bookmark := sc.bookmark
	sweep, err := t.plan(ctx)
	if err != nil {
		return err
	}
	var cost time.Duration
	if sweep {
		defer func() { sc.noteSweep(cost) }()
	}
	for enough := s.last + pageRows; len(sc.pending) > 0 && s.last < enough; {
		began := mono.Now()
		ids, err := t.findUnnumbered(ctx, sc.pending)
		if cost += mono.Now().Sub(began); err != nil {
			if sweep { // It must not be tried again at once, and the next poll must cover what it would have.
				sc.pending, sc.bookmark = nil, cmp.Or(bookmark, sc.bookmark)
			}
			return fmt.Errorf("looking for new rows: %w", err)
		}
		count := int64(len(ids))
		if count > 0 {
			numbered, err := t.change(ctx, "numbering new rows", fmt.Sprintf(t.positions(t.schema).number, s.last, s.last+count, idList(ids)))
			if !numbered {
				return err
			}
		}
		if count == batchRows && sc.backlog == 0 && !sweep { // A large transaction has committed.
			sc.nextSweep = mono.Now()
		}
		s.last, sc.backlog = s.last+count, max(sc.backlog-count, 0)
		sc.pass(ids)
	}
	if len(sc.pending) == 0 {
		sc.backlog = 0
	} else if sc.backlog == 0 {
		sc.backlog, err = t.countUnnumbered(ctx)
	}
	s.unnumbered = sc.backlog
	return err
}

// pass takes out of pending what a look has covered that found these IDs.
func (sc *scanner) pass(ids []int64) {
	if len(ids) < batchRows {
		sc.pending = nil
		return
	}
	last := ids[len(ids)-1]
	if sc.pending = slices.DeleteFunc(sc.pending, func(r idRange) bool { return r.to <= last }); len(sc.pending) > 0 {
		sc.pending[0].from = max(sc.pending[0].from, last+1)
	}
}

func (t *table) findUnnumbered(ctx context.Context, ranges []idRange) ([]int64, error) {
	p := t.positions(t.schema)
	var args []any
	queries := mapped(ranges, func(r idRange) string {
		args = append(args, r.from, r.to)
		return fmt.Sprintf("(SELECT id FROM %s WHERE seq = 0 AND id BETWEEN %s AND %s %s)", p.source, t.placeholder(len(args)-1), t.placeholder(len(args)), p.firstBatch)
	})
	return queryAll(ctx, t.client, scanOne[int64], fmt.Sprintf("SELECT id FROM (%s) r ORDER BY id LIMIT %d", strings.Join(queries, " UNION ALL "), batchRows), args...)
}

func (t *table) countUnnumbered(ctx context.Context) (int64, error) {
	count, err := queryOne[int64](ctx, t.client, "SELECT count(*) FROM "+t.positions(t.schema).source+" WHERE seq = 0")
	if err != nil {
		return 0, fmt.Errorf("counting new rows: %w", err)
	}
	return count, nil
}
