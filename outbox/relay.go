package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	errPruned      = errors.New("rows were deleted before this process had delivered them")
	errOtherServer = errors.New("the database has restarted, failed over or lost commits")
	errUndelivered = errors.New("Redis does not take the rows") //nolint:staticcheck // Redis is a name.
)

// relay is one term of this process as the relay.
type relay struct {
	*process
	id   int64
	sent int64 // Redis has acknowledged the rows up to here.
	// A failover of Redis may have undone what earlier relays delivered, and the process that would
	// know may be dead. So those rows, from resent up to inherited, are sent again if masters is
	// not who acknowledged them. It then becomes vouchedMasters. The store sees to this term's rows.
	resent, inherited       int64
	masters, vouchedMasters string
	witness                 witness              // As of the last round in which this process was the relay.
	server                  int64                // The database that gave the lease.
	copied                  witness              // As it is in the latestNote.
	loose                   map[string]looseness // Redis has had the other spellings of these caches' rows.
	vouched                 int64                // As history.vouched, on Redis's clock.
	doubtFrom               int64                // What was loaded since then must be ended, unless it is zero.
	express                 express
	removeFrom              int64 // No row has a position between zero and this.
	names                   cacheNames
	identityRecorded        bool
	failedRecords           int // Its failed attempts to record the identity.

	nextProgress, nextRenewal mono.Time
}

func newRelay(p *process, id int64, s state, h handover) *relay {
	r := &relay{
		process: p, id: id, sent: s.delivered, resent: s.settled, inherited: s.delivered, masters: p.link.Masters(), server: s.server, witness: p.history.witness,
		removeFrom: 1, names: cacheNames{}, loose: map[string]looseness{}, vouched: h.Vouched, doubtFrom: h.DoubtFrom,
		nextProgress: mono.Now(), nextRenewal: mono.Now().Add(leaseTime / 3),
	}
	maps.Copy(r.loose, h.Loose)
	if h.Server != s.server {
		r.doubtFrom = cmp.Or(h.DoubtFrom, h.Vouched)
	}
	if h.Masters == r.masters && h.Masters != "" {
		r.resent = s.delivered
		if h.Server != s.server { // The last relay may have marked positions that other rows have now.
			r.resent = max(min(h.Position, s.delivered), s.settled)
		}
	}
	return r
}

// round does a bounded amount of each of the relay's jobs, new rows first. It reports whether
// any has more to do.
func (r *relay) round(ctx context.Context) (more bool, err error) {
	s, verdict, err := r.readState(ctx)
	switch {
	case err != nil:
		return false, err
	case verdict != intact || s.last < r.sent: // The others read the state only when the relay changes.
		return false, errOtherServer
	case s.relay != r.id:
		return false, errDeposed
	case s.settled > r.sent:
		return false, errPruned
	}
	r.witness, r.vouched = r.history.witness, cmp.Or(r.link.RedisTime(r.history.vouched), r.vouched)
	for _, job := range []func(context.Context, *state) (bool, error){r.sendNew, r.endDoubted, r.learnSpellings, r.sendAgain, r.report, r.recordIdentity, r.removeOld} {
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
		p, err := r.send(ctx, r.sent, to)
		if err != nil {
			return false, err
		}
		r.sent = to
		r.status.noteRelayed(p)
	}
	newest, err := r.express.next(ctx, r.table, *s, r.sent)
	if err == nil && len(newest) > 0 {
		_, err = r.deliver(ctx, newest)
	}
	if err != nil {
		return false, err
	}
	if s.delivered < r.sent {
		if err := r.table.markDelivered(ctx, r.id, r.sent); err != nil {
			return false, err
		}
		s.delivered = r.sent
	}
	return s.backlog() > 0, nil
}

// send returns once Redis has acknowledged the rows.
func (r *relay) send(ctx context.Context, from, to int64) (page, error) {
	rows, err := r.table.readRows(ctx, from, to)
	if err != nil {
		return page{}, err
	}
	return r.deliver(ctx, rows)
}

func (r *relay) deliver(ctx context.Context, rows []row) (page, error) {
	p := pageOf(rows, r.loose)
	if !r.link.Healthy() {
		return p, errUndelivered
	}
	for cache := range p.changes {
		r.names.note(cache)
		r.noteFed(cache)
	}
	refused := r.sendAll(ctx, pageOf(r.syncer.unsent(r, rows), r.loose).changes)
	if r.link.StoreClosed() {
		return p, errUndelivered
	}
	p.problems = append(p.problems, mapped(refused, error.Error)...) // The store has no room for another name.
	return p, r.flush(ctx)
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
	p := progress{delivered: r.sent, backlog: s.backlog(), lag: lag, witness: r.witness, troubled: r.inspector.troubled()}
	if r.inspector.passed {
		p.spellings = r.inspector.spellings.digest()
	}
	if !r.link.Healthy() {
		return false, errUndelivered
	}
	// One failure may be a short stall. The lease is then not renewed, and the next round tries again.
	if err := r.post(ctx, p); err != nil {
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

func (r *relay) post(ctx context.Context, p progress) error {
	if err := r.link.PostNote(ctx, r.id, p.String(), progressTTL); err != nil {
		return err
	}
	return r.handOver(ctx)
}

// sendAgain delivers what earlier relays had delivered, if Redis may have lost it.
func (r *relay) sendAgain(ctx context.Context, s *state) (more bool, err error) {
	if masters := r.link.Masters(); masters != r.masters && masters != "" {
		r.masters, r.resent = masters, s.settled
	}
	if to := min(r.inherited, r.resent+pageRows); to > r.resent {
		if _, err := r.send(ctx, r.resent, to); err != nil {
			return false, err
		}
		r.resent = to
	}
	if r.resent >= r.inherited && r.vouchedMasters != r.masters {
		if err := r.flush(ctx); err != nil { // The store may have put this term's rows back in its journal.
			return false, err
		}
		r.vouchedMasters = r.masters
	}
	return r.resent < r.inherited, nil
}

// removeOld deletes settled rows, about as many as a round can deliver. When none are left,
// it settles more.
func (r *relay) removeOld(ctx context.Context, s *state) (more bool, err error) {
	if r.removeFrom > s.settled || s.selfPruning {
		return false, r.settle(ctx, *s)
	}
	for i := 0; i <= pageRows/batchRows && r.removeFrom <= s.settled && err == nil; i++ {
		r.removeFrom, err = r.table.remove(ctx, r.removeFrom, s.settled)
	}
	return r.removeFrom <= s.settled, err
}

// settle lets rows be deleted, once no failover can need them.
func (r *relay) settle(ctx context.Context, s state) error {
	age := (time.Duration(s.now-s.checkpointAt) * time.Millisecond).Abs() // The clock may have gone back.
	if s.settled == s.delivered || age < r.timing.Retention || r.resent < r.inherited {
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
	if r.link.PostNote(ctx, r.id, "", 0) == nil && r.link.Healthy() {
		_ = r.handOver(ctx)
	}
}
