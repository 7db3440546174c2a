package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// relayPause is the time between the rounds of a relay that has caught up.
	relayPause = 100 * time.Millisecond
	// deliveryTimeout is how long the relay waits for the store's retries before it resigns.
	deliveryTimeout = time.Second
	// removalTimeout is how long a relay that resigns waits for Redis to remove its progress.
	// Both waits count towards the two seconds within which its process must follow the table.
	removalTimeout = 200 * time.Millisecond
	// defaultRetention is longer than the minute for which a store guards its writes against
	// a failover of Redis. That memory dies with the process, and the rows do not.
	defaultRetention = 70 * time.Second
)

// These end a relay's term. Any other error is the database's, and it tries again.
var (
	errDeposed     = errors.New("another process has become the relay")
	errUndelivered = errors.New("Redis does not take the rows") //nolint:staticcheck // Redis is a name.
)

// relay is one term of this process as the relay.
type relay struct {
	*process
	id   int64
	sent int64 // Redis has acknowledged the rows up to here.
	// The rows that earlier relays delivered are sent again, from resent up to inherited.
	// A failover may have undone them, and the process that would know may be dead.
	resent, inherited int64
	repeats           repeats
	removeFrom        int64 // No row has a position between zero and this.
	names             cacheNames

	nextProgress, nextRenewal mono.Time
}

func newRelay(p *process, id int64, s state) *relay {
	r := &relay{
		process: p, id: id, sent: s.delivered, resent: s.settled, inherited: s.delivered,
		repeats: repeatsAfter(s.settled), removeFrom: 1, names: cacheNames{},
		nextProgress: mono.Now(), nextRenewal: mono.Now().Add(leaseTime / 3),
	}
	r.repeats.note(s.delivered)
	return r
}

// round does a bounded amount of each of the relay's jobs, new rows first. It reports whether
// any has more to do.
func (r *relay) round(ctx context.Context) (more bool, err error) {
	s, err := r.table.readState(ctx)
	switch {
	case err != nil:
		return false, err
	case s.relay != r.id || s.last < r.sent: // Positions go back if the database is restored.
		return false, errDeposed
	}
	for _, job := range []func(context.Context, *state) (bool, error){r.sendNew, r.report, r.sendAgain, r.removeOld} {
		hasMore, err := job(ctx, &s)
		if err != nil {
			return false, err
		}
		more = more || hasMore
	}
	return more, nil
}

// sendNew delivers the rows that Redis lacks, and brings s up to date.
func (r *relay) sendNew(ctx context.Context, s *state) (more bool, err error) {
	if s.last < r.sent+pageRows {
		if err := r.table.number(ctx, s); err != nil {
			return false, err
		}
	}
	if to := min(s.last, r.sent+pageRows); to > r.sent {
		p, err := r.send(ctx, r.sent, to, anyCache)
		if err != nil {
			return false, err
		}
		r.sent = to
		r.repeats.note(to)
		r.status.noteRelayed(p)
	}
	if s.delivered < r.sent {
		if err := r.table.markDelivered(ctx, r.sent); err != nil {
			return false, err
		}
		s.delivered = r.sent
	}
	return s.backlog() > 0, nil
}

// send returns once Redis has acknowledged the rows.
func (r *relay) send(ctx context.Context, from, to int64, include func(cache string) bool) (page, error) {
	rows, err := r.table.readRows(ctx, from, to)
	if err != nil {
		return page{}, err
	}
	p := pageOf(rows, include)
	for _, w := range p.writes {
		if !r.link.Healthy() {
			return p, errUndelivered
		}
		r.names.note(w.Cache)
		delivered, err := r.link.Send(ctx, w.Cache, w.Change)
		switch {
		case r.link.StoreClosed():
			return p, errUndelivered
		case err != nil: // The store has no room for another name.
			p.problems = append(p.problems, err.Error())
		case !delivered: // Each further write might wait for the store's Timeout too.
			if err := r.flush(ctx); err != nil {
				return p, err
			}
		}
	}
	return p, r.flush(ctx)
}

func (r *relay) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	if err := r.store.Flush(ctx); err != nil {
		return fmt.Errorf("%w: %w", errUndelivered, err)
	}
	return nil
}

// report posts the relay's progress, and only then renews its lease. So a relay that cannot
// write to Redis keeps neither.
func (r *relay) report(ctx context.Context, s *state) (more bool, err error) {
	now := mono.Now()
	if now < r.nextProgress {
		return false, nil
	}
	lag, err := r.lag.read(ctx, r.table, *s)
	if err != nil {
		return false, err
	}
	p := progress{delivered: r.sent, backlog: s.backlog(), lag: lag}
	if !r.link.Healthy() {
		return false, errUndelivered
	}
	// One failure may be a short stall. The lease is then not renewed, and the next round tries again.
	if err := r.link.PostProgress(ctx, r.id, p.String(), progressTTL); err != nil {
		if now.Sub(r.nextProgress) < progressEvery {
			return false, nil
		}
		return false, fmt.Errorf("%w: %w", errUndelivered, err)
	}
	r.nextProgress = now.Add(progressEvery)
	r.status.update(func(stats *Stats) { stats.Backlog, stats.Lag = p.backlog, p.lag })
	r.follower.hear(ctx, r.sent)
	r.names.check(ctx, r.link, r.status)
	if now < r.nextRenewal {
		return false, nil
	}
	r.nextRenewal = now.Add(leaseTime / 3)
	return false, r.table.setLease(ctx, r.id, leaseTime)
}

// sendAgain delivers what earlier relays had delivered, and the repeats for ReplicaLag.
func (r *relay) sendAgain(ctx context.Context, _ *state) (more bool, err error) {
	send := func(from, to int64, include func(string) bool) error {
		_, err := r.send(ctx, from, to, include)
		return err
	}
	if to := min(r.inherited, r.resent+pageRows); to > r.resent {
		if err := send(r.resent, to, anyCache); err != nil {
			return false, err
		}
		r.resent = to
	}
	more, err = r.repeats.applyDue(mono.Now(), r.replicaLags(), send)
	return more || r.resent < r.inherited, err
}

// removeOld deletes settled rows, about as many as a round can deliver. When none are left,
// it settles more.
func (r *relay) removeOld(ctx context.Context, s *state) (more bool, err error) {
	if r.removeFrom > s.settled {
		return false, r.settle(ctx, *s)
	}
	for i := 0; i <= pageRows/batchRows && r.removeFrom <= s.settled && err == nil; i++ {
		r.removeFrom, err = r.table.remove(ctx, r.removeFrom, s.settled)
	}
	return r.removeFrom <= s.settled, err
}

// settle lets rows be deleted, once no failover or repeat can need them.
func (r *relay) settle(ctx context.Context, s state) error {
	keepFor := r.timing.Retention + slices.Max(append(r.replicaLags().distinct(), 0))
	age := (time.Duration(s.now-s.checkpointAt) * time.Millisecond).Abs() // The clock may have gone back.
	if s.settled == s.delivered || age < keepFor || r.resent < r.inherited || r.repeats.done < s.checkpoint {
		return nil
	}
	// A failover may just have put those rows back in the store's journal.
	if err := r.flush(ctx); err != nil {
		return err
	}
	return r.table.settle(ctx, s)
}

// resign lets another process take over at once. If that fails, the lease runs out.
func (r *relay) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), progressEvery)
	defer cancel()
	_ = r.table.setLease(ctx, r.id, 0)
	ctx, cancelRemoval := context.WithTimeout(ctx, removalTimeout)
	defer cancelRemoval()
	_ = r.link.PostProgress(ctx, r.id, "", 0)
}
