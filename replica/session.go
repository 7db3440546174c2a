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

var errNoAnswer = errors.New("no answer in time")

// session is one read's transaction on the replica. It is a transaction so that the server whose
// position was checked is the one that is read, and READ COMMITTED so that the read's snapshot is
// taken after the check. It implements Querier.
type session struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	db      *sql.DB
	timeout time.Duration
	tx      *sql.Tx
	waited  bool // It has given the replica time to catch up.
}

func newSession(ctx context.Context, db *sql.DB, timeout time.Duration) *session {
	s := &session{db: db, timeout: timeout}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s
}

// close rolls the transaction back, if it has not ended.
func (s *session) close() { s.cancel(nil) }

func (s *session) hasHung() bool { return errors.Is(context.Cause(s.ctx), errNoAnswer) }

// limit ends the session after d, unless stop is called first.
func (s *session) limit(d time.Duration) (stop func() bool) {
	return time.AfterFunc(d, func() { s.cancel(errNoAnswer) }).Stop
}

// await begins the transaction, and reports whether the replica reaches target within wait. It does
// not wait for one that still lacks missed, for which an earlier read has waited. That may be nil.
func (s *session) await(target, missed position, wait time.Duration) (caughtUp bool, err error) {
	defer s.limit(s.timeout + wait)()
	defer func() {
		if s.hasHung() {
			caughtUp, err = false, errNoAnswer
		}
	}()
	if s.tx, err = s.db.BeginTx(s.ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: true}); err != nil {
		return false, err
	}
	if caughtUp, err = target.isReached(s.ctx, s.tx); caughtUp || err != nil {
		return caughtUp, err
	}
	if missed != nil {
		if isNear, err := missed.isReached(s.ctx, s.tx); !isNear {
			return false, err
		}
	}
	s.waited = true
	giveUp := time.Now().Add(wait)
	for pause := firstPause; !caughtUp && err == nil && time.Now().Before(giveUp); pause = min(2*pause, longestPause) {
		task.Sleep(s.ctx, min(pause, time.Until(giveUp)))
		caughtUp, err = target.isReached(s.ctx, s.tx)
	}
	return caughtUp, err
}

// watch ends the session if the replica stops answering, until stop is called. Another
// connection tells that apart from a query that is slow, which the primary should be spared.
func (s *session) watch() (stop func() bool) {
	return time.AfterFunc(s.timeout, func() {
		for {
			ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
			_, err := s.db.ExecContext(ctx, "SELECT 1")
			if cancel(); err != nil {
				s.cancel(errNoAnswer)
			}
			if !task.Sleep(s.ctx, s.timeout) {
				return
			}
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

// within returns a context that also ends with the session. The end of a transaction's own
// context does not interrupt its queries.
func (s *session) within(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(s.ctx, cancel)
	return ctx
}

func (s *session) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return s.tx.QueryContext(s.within(ctx), query, args...)
}

func (s *session) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return s.tx.QueryRowContext(s.within(ctx), query, args...)
}

func (s *session) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return s.tx.ExecContext(s.within(ctx), query, args...)
}

func (s *session) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return s.tx.PrepareContext(s.within(ctx), query)
}
