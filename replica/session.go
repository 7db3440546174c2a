package replica

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/base/task"
)

// The time between two looks at a replica's position doubles, from the first of these to the second.
const firstPause, longestPause = 500 * time.Microsecond, 8 * time.Millisecond

// hurry is the time left under which a read is hurried.
const hurry = 200 * time.Millisecond

var errNoAnswer = errors.New("no answer in time")

// session is one read's transaction on the replica. It is a transaction so that the server whose
// position was checked is the one that is read, and READ COMMITTED so that the read's snapshot is
// taken after the check.
type session struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	close   func() // It rolls the transaction back, if that has not ended.
	db      *sql.DB
	tx      *sql.Tx
	primary *positions

	timeout, wait time.Duration
	isHurried     bool // Its caller has so little time left that a healthy server may be too slow.
	waited        bool // It has given the replica time to catch up.
}

// newSession leaves the primary half of ctx's time, whatever hangs.
func newSession(ctx context.Context, db *sql.DB, primary *positions, cfg Config) *session {
	s := &session{db: db, primary: primary, timeout: cfg.Timeout, wait: cfg.Wait}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.close = func() { s.cancel(nil) }
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		s.timeout, s.wait, s.isHurried = min(s.timeout, left/4), min(s.wait, left/8), left < hurry
		half := time.AfterFunc(left/2, s.close)
		s.close = func() {
			half.Stop()
			s.cancel(nil)
		}
	}
	return s
}

func (s *session) hasHung() bool { return errors.Is(context.Cause(s.ctx), errNoAnswer) }

// limit ends the session after d, unless stop is called first.
func (s *session) limit(d time.Duration) (stop func() bool) {
	return time.AfterFunc(d, func() { s.cancel(errNoAnswer) }).Stop
}

// await begins the transaction, and reports whether the replica reaches target in time. It does
// not wait for one that still lacks missed, for which an earlier read has waited. That may be nil.
func (s *session) await(target, missed position) (caughtUp bool, err error) {
	defer s.limit(s.timeout + s.wait)()
	defer func() {
		if s.hasHung() {
			caughtUp, err = false, errNoAnswer
		}
	}()
	if s.tx, err = s.db.BeginTx(s.ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: true}); err != nil {
		return false, err
	}
	if caughtUp, err = target.isReached(s.ctx, s.tx, s.primary); caughtUp || err != nil {
		return caughtUp, err
	}
	if missed != nil {
		if isNear, err := missed.isReached(s.ctx, s.tx, s.primary); !isNear {
			return false, err
		}
	}
	s.waited = true
	giveUp := time.Now().Add(s.wait)
	for pause := firstPause; !caughtUp && err == nil && time.Now().Before(giveUp); pause = min(2*pause, longestPause) {
		task.Sleep(s.ctx, min(pause, time.Until(giveUp)))
		caughtUp, err = target.isReached(s.ctx, s.tx, s.primary)
	}
	return caughtUp, err
}

// watch is for a read without a deadline. It ends the session if the replica stops answering, which a
// query on another connection tells apart from a slow read. A read that calls stop within the
// timeout costs no such query.
func (s *session) watch() (stop func() bool) {
	return time.AfterFunc(s.timeout, func() {
		for ok := true; ok; ok = task.Sleep(s.ctx, s.timeout) {
			if pool := s.db.Stats(); pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections {
				continue
			}
			ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
			if _, err := s.db.ExecContext(ctx, "SELECT 1"); err != nil && ctx.Err() != nil {
				s.cancel(errNoAnswer)
			}
			cancel()
		}
	}).Stop
}

// end commits. It does that in a goroutine, since some drivers let no context interrupt a commit.
func (s *session) end() error {
	defer s.limit(s.timeout)()
	ended := make(chan error, 1)
	go func() { ended <- s.tx.Commit() }()
	select {
	case err := <-ended:
		return err
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}
