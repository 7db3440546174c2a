package replica

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tiercache/tiercache/tiered"
)

// Querier runs queries. A *sql.DB is one, and sqlc's DBTX and GORM's ConnPool have the same methods.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// Fence sends each read to a replica if that has caught up, and otherwise to the primary.
// It is safe for concurrent use, and needs no closing.
type Fence struct {
	cfg              Config
	primary, replica *sql.DB
	positions        *positions
	health           *health

	onReplica, onPrimary, repeated atomic.Uint64
}

// New returns a fence. It waits for neither server. The connections of replica may reach
// any number of servers, through a pooler or a load balancer that keeps a transaction on one.
func New(primary, replica *sql.DB, cfg Config) (*Fence, error) {
	cfg, err := cfg.resolve()
	if replica == nil {
		err = errors.Join(errors.New("replica: replica is nil"), err)
	}
	if primary == nil {
		err = errors.Join(errors.New("replica: primary is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	return &Fence{
		cfg: cfg, primary: primary, replica: replica, health: newHealth(cfg.Logger),
		positions: &positions{db: primary, ask: dialects[cfg.Dialect], timeout: cfg.Timeout},
	}, nil
}

// Read calls read with a server that has every commit from before the call, and returns its error.
// Call it inside the loader. Run the queries under the context that read is given, and be done
// with their rows when it returns.
//
// The replica gets half the time that ctx has left. If read fails there with anything but
// sql.ErrNoRows or tiered.ErrNotFound, it is called again with the primary. So it must not
// write, and must begin afresh with what it collects.
func (f *Fence) Read(ctx context.Context, read func(context.Context, Querier) error) error {
	if f.health.admit() {
		if answered, err := f.readReplica(ctx, read); answered {
			f.onReplica.Add(1)
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	f.onPrimary.Add(1)
	return read(ctx, f.primary)
}

// readReplica reports false if the read is left to the primary.
func (f *Fence) readReplica(ctx context.Context, read func(context.Context, Querier) error) (answered bool, err error) {
	s := newSession(ctx, f.replica, f.positions, f.cfg)
	defer s.close()
	// A read that gives up early says nothing about the servers.
	isTelling := func() bool { return ctx.Err() == nil && !s.isHurried }
	fail := func(doing string, err error) {
		if isTelling() {
			f.health.noteFailure(fmt.Errorf("%s: %w", doing, err))
		}
	}
	target, err := f.positions.next(s.ctx, s.timeout)
	if err != nil {
		fail("asking the primary for its position", err)
		return false, nil
	}
	switch caughtUp, err := s.await(target, f.health.lastMissed()); {
	case err != nil:
		fail("asking the replica for its position", err)
		return false, nil
	case !caughtUp:
		if isTelling() {
			f.health.noteBehind(target, s.waited)
		}
		_ = s.end() // The connection can be used again.
		return false, nil
	}
	f.health.noteCaughtUp()

	if _, isBounded := ctx.Deadline(); !isBounded {
		defer s.watch()()
	}
	err = read(s.ctx, s.tx)
	// Only a transaction that ends well shows that no row was missed for a broken connection.
	endErr := s.end()
	if endErr == nil && (err == nil || errors.Is(err, sql.ErrNoRows) || errors.Is(err, tiered.ErrNotFound)) {
		return true, err
	}
	if ctx.Err() == nil {
		f.repeated.Add(1)
		f.health.noteRepeat(cmp.Or(err, endErr))
	}
	if s.hasHung() {
		fail("reading the replica", errNoAnswer)
	}
	return false, nil
}

// Stats describes a fence.
type Stats struct {
	// OnReplica and OnPrimary count the reads by the server that had the last word.
	OnReplica, OnPrimary uint64
	// Repeated counts those on the primary whose function had failed on the replica.
	Repeated uint64
	// Behind says that the replica had not caught up when it was last asked.
	Behind bool
	// Problem says what else keeps the replica from being used, while it lasts.
	Problem string
}

// Stats talks to neither server.
func (f *Fence) Stats() Stats {
	stats := Stats{OnReplica: f.onReplica.Load(), OnPrimary: f.onPrimary.Load(), Repeated: f.repeated.Load()}
	stats.Behind, stats.Problem = f.health.describe()
	return stats
}
