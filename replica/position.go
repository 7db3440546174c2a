package replica

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// position is a point in the primary's history.
type position interface {
	// isReached reports whether a replica has every commit up to it. An error says that the
	// server has failed, or is no replica of that primary.
	// primary can be asked for a later position.
	isReached(ctx context.Context, replica *sql.Tx, primary *positions) (bool, error)
}

// askPosition returns a position that covers every commit which the primary has shown to anybody.
type askPosition func(ctx context.Context, primary *sql.DB) (position, error)

var dialects = map[Dialect]askPosition{Postgres: askPostgres, MySQL: askMySQL}

// positions has concurrent reads share their queries of the primary. Only one is in flight at a
// time, and a read never takes the answer to that one, which may have been given before it began.
type positions struct {
	db      *sql.DB
	ask     askPosition
	timeout time.Duration

	mu     sync.Mutex
	asking bool
	unsent *question // It may be nil.
}

type question struct {
	answered chan struct{}
	position position
	err      error
}

// next returns the primary's position at some moment after the call began.
func (p *positions) next(ctx context.Context, timeout time.Duration) (position, error) {
	q := p.join()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case <-q.answered:
		return q.position, q.err
	case <-ctx.Done():
		return nil, errNoAnswer
	}
}

func (p *positions) join() *question {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unsent == nil {
		p.unsent = &question{answered: make(chan struct{})}
	}
	if !p.asking {
		p.asking = true
		go p.askAll()
	}
	return p.unsent
}

func (p *positions) askAll() {
	for q := p.take(); q != nil; q = p.take() {
		ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
		q.position, q.err = p.ask(ctx, p.db)
		cancel()
		close(q.answered)
	}
}

func (p *positions) take() (q *question) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q, p.unsent = p.unsent, nil
	p.asking = q != nil
	return q
}
