package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// leaseTime is how long other processes wait for a relay that has died.
const leaseTime = 3 * time.Second

// state is the outbox's row of state, at one moment. Times are the database's, in
// milliseconds since 1970. The positions keep this order:
//
//	settled <= checkpoint <= delivered <= last
type state struct {
	now       int64
	relay     int64 // The random ID of the latest relay.
	leaseEnds int64

	last       int64 // The highest position that a row has been given.
	waiting    bool  // Some rows may have none yet.
	unnumbered int64 // About how many, if they are more than a page.
	delivered  int64 // Redis has acknowledged the rows up to here.
	// checkpoint is what delivered was at checkpointAt. It becomes settled once it is so
	// old that no failover can undo those rows. They are then deleted.
	checkpoint, checkpointAt int64
	settled                  int64

	// selfPruning says that the writers delete old rows, and gap that Redis never got some of those.
	selfPruning, gap bool

	server int64 // It changes when the database restarts or fails over.
	// These say when the rows at last and at a witness's position were written, or are zero.
	lastWrittenAt, witnessed int64
	quirk                    quirk
}

// quirk is a setting of the connection that read the state.
type quirk int

const (
	quirkFailsWriters     quirk = iota + 1 // Its reads can make a writer's transaction fail.
	quirkNeedsTransaction                  // It commits nothing by itself, or reads what is not committed.
	quirkHidesRows
)

// errHidden is for rows that no process is told of, although the database answers.
var errHidden = errors.New("row-level security on the outbox's tables hides their rows from Run")

// hasRelay ignores a lease that is longer than any may be, since the clock has gone back.
func (s state) hasRelay() bool {
	left := s.leaseEnds - s.now
	return left > 0 && left <= 2*leaseTime.Milliseconds()
}

// leaseHolder returns the relay's ID, or zero if there is no relay.
func (s state) leaseHolder() int64 {
	if !s.hasRelay() {
		return 0
	}
	return s.relay
}

func (s state) backlog() int64 { return s.last - s.delivered + s.unnumbered }

// readState also makes the scanner's sweep, while that is cheap. An idle poll is then one query.
func (t *table) readState(ctx context.Context, w witness) (state, error) {
	p, sweep := t.positions(t.schema), t.scanner.isCheap()
	if !sweep && p.number != "" {
		p.waiting = "1 = 1"
	}
	writtenAt := func(position string) string {
		return fmt.Sprintf("coalesce((SELECT written_at FROM %s WHERE %s = %s ORDER BY id DESC LIMIT 1), 0)", p.source, p.column, position)
	}
	query := fmt.Sprintf("SELECT (SELECT format FROM %s WHERE id = 1), %s, relay, lease_ends, %s, %s, %s, checkpoint, checkpoint_at, settled, %s, %s, %s, %s, %s FROM %s WHERE id = 1",
		t.state, t.now(), p.last, p.waiting, p.delivered, p.pruned, p.server, writtenAt("nullif("+p.last+", 0)"), writtenAt(t.placeholder(1)), p.quirk, t.liveState)
	var s state
	var version int
	var pruned sql.NullInt64
	began := mono.Now()
	_, err := queryAll(ctx, t.client, func(rows *sql.Rows) (struct{}, error) {
		return struct{}{}, rows.Scan(&version, &s.now, &s.relay, &s.leaseEnds, &s.last, &s.waiting, &s.delivered, &s.checkpoint, &s.checkpointAt, &s.settled,
			&pruned, &s.server, &s.lastWrittenAt, &s.witnessed, &s.quirk)
	}, query, cmp.Or(w.Position, -1))
	if sweep && !s.waiting {
		t.scanner.noteSweep(mono.Now().Sub(began))
	}
	if err := t.stateError(version, err); err != nil {
		return state{}, err
	}
	if s.quirk == quirkHidesRows {
		return state{}, errHidden
	}
	wasOrdinary := t.ordinary
	t.odd = t.odd || s.quirk == quirkNeedsTransaction
	if t.ordinary = !t.odd; wasOrdinary && t.odd {
		return t.readState(ctx, w)
	}
	if s.waiting {
		s.unnumbered = t.scanner.backlog
	}
	return s.inOrder(pruned), nil
}

// inOrder mends positions that a restore or a failover has left out of order.
func (s state) inOrder(pruned sql.NullInt64) state {
	if s.delivered > s.last {
		s.settled = min(s.settled, s.last)
		s.checkpoint, s.delivered = s.settled, s.settled
	}
	s.selfPruning, s.gap = pruned.Valid, pruned.Int64 > s.delivered
	s.settled = max(s.settled, pruned.Int64)
	s.checkpoint, s.delivered = max(s.checkpoint, s.settled), max(s.delivered, s.settled)
	return s
}

// stateError takes the outcome of a query for the format, which is zero if there was no row.
func (s schema) stateError(version int, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("reading table %s_state, which Install makes: %w", s.name, err)
	case version == 0:
		return fmt.Errorf("table %s_state has lost its row, which Install makes, or %w", s.name, errHidden)
	case version != tableFormat:
		return fmt.Errorf("table %s has format %d, from a later release, and this one reads format %d", s.name, version, tableFormat)
	}
	return nil
}

// takeLease makes id the relay, unless another process has taken or renewed the lease since s.
// It stores the positions as s has them, which may have mended them.
func (t *table) takeLease(ctx context.Context, s state, id int64) (bool, error) {
	return t.change(ctx, "taking the relay's lease", fmt.Sprintf("UPDATE %s SET relay = %d, lease_ends = %s + %d, delivered = %d, checkpoint = %d, settled = %d "+
		"WHERE id = 1 AND relay = %d AND lease_ends = %d", t.liveState, id, t.now(), leaseTime.Milliseconds(), s.delivered, s.checkpoint, s.settled, s.relay, s.leaseEnds))
}

// setLease has id's lease end after d.
func (t *table) setLease(ctx context.Context, id int64, d time.Duration) error {
	return t.setState(ctx, id, "renewing the relay's lease", "lease_ends = %s + %d WHERE 1 = 1", t.now(), d.Milliseconds())
}

// markDelivered may reach a database that has just lost the rows.
func (t *table) markDelivered(ctx context.Context, id, position int64) error {
	return t.setState(ctx, id, "marking rows as delivered", "delivered = %d WHERE %s >= %[1]d", position, t.positions(t.schema).last)
}

// settle makes s's checkpoint the settled position, and sets the next checkpoint.
func (t *table) settle(ctx context.Context, s state) error {
	return t.setState(ctx, s.relay, "settling old rows", "settled = %d, checkpoint = %d, checkpoint_at = %d WHERE delivered >= %[2]d", s.checkpoint, s.delivered, s.now)
}

// setState does nothing unless relay is the latest. It names the row's key, as sql_safe_updates demands.
func (t *table) setState(ctx context.Context, relay int64, doing, change string, args ...any) error {
	_, err := t.change(ctx, doing, fmt.Sprintf("UPDATE %s SET %s AND id = 1 AND relay = %d", t.liveState, fmt.Sprintf(change, args...), relay))
	return err
}

// lagGauge finds the age of the oldest row that Redis lacks. It asks the database only
// when that has become another row, so a long outage of Redis costs no queries.
type lagGauge struct {
	delivered int64 // The position that the row comes after.
	writtenAt int64 // Zero if the row is not known.
}

func (g *lagGauge) read(ctx context.Context, t *table, s state) (time.Duration, error) {
	if s.backlog() == 0 {
		return 0, nil
	}
	if g.writtenAt == 0 || g.delivered != s.delivered {
		p := t.positions(t.schema)
		from, to := s.delivered+1, s.last
		if from > to { // Only rows without a position are waiting.
			from, to = 0, 0
		}
		query := fmt.Sprintf("SELECT written_at FROM %s WHERE %s BETWEEN %s AND %s ORDER BY %[2]s, id LIMIT 1", p.source, p.column, t.placeholder(1), t.placeholder(2))
		times, err := queryAll(ctx, t.client, scanOne[int64], query, from, to)
		if err != nil {
			return 0, fmt.Errorf("reading the oldest row: %w", err)
		}
		if len(times) == 0 {
			return 0, nil
		}
		g.delivered, g.writtenAt = s.delivered, times[0]
	}
	return time.Duration(max(s.now-g.writtenAt, 0)) * time.Millisecond, nil
}
