package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/limit/budget"
)

const (
	// maxCounted is the most budgets of one store that are counted in a database.
	maxCounted = 16
	// looksEvery is how soon a member that has become due gets its exchange.
	looksEvery = 50 * time.Millisecond
	// warnOfTableAfter lets a short failure of the table pass in silence.
	warnOfTableAfter = 2 * time.Second
)

var errRowNotSeen = errors.New("the table does not show the row that was just written, or not within three seconds")

// Count keeps members counted in table until ctx ends, one statement at a time. The list
// that members returns may grow.
func Count(ctx context.Context, table seam.MemberTable, members func() []*Member) {
	var counters []*counter
	var warnOfNumber sync.Once
	defer func() {
		for _, c := range counters {
			c.end()
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*leaveWait)
		defer cancel()
		for _, c := range counters {
			c.leave(ctx)
		}
	}()
	for {
		list := members()
		for _, m := range list[len(counters):min(len(list), maxCounted)] {
			counters = append(counters, newCounter(m, table))
		}
		if len(list) > maxCounted {
			warnOfNumber.Do(func() {
				list[maxCounted].logger.Warn("tiercache: this budget and later ones are not counted in the outbox's database", "most", maxCounted)
			})
		}
		pause := looksEvery
		for _, c := range counters {
			if c.hasDrained() {
				c.end()
				c.leave(ctx)
			} else if c.exchangeIfDue(ctx) {
				pause = 0
			}
		}
		if !task.Sleep(ctx, pause) || ctx.Err() != nil {
			return
		}
	}
}

// counter carries messages between one member's rule and one table.
type counter struct {
	*Member
	table        seam.MemberTable
	count        *budget.Count
	wrote        bool
	lastRow      budget.Row
	ended, gone  bool
	holdsShare   bool      // Its share came from a table when it ended.
	failingSince mono.Time // Never, while the table works.
	warned       bool
}

func newCounter(m *Member, table seam.MemberTable) *counter {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tables++
	return &counter{Member: m, table: table, count: m.rule.CountIn(mono.Now(), m.id), failingSince: mono.Never}
}

// exchangeIfDue reports whether it made an exchange.
func (c *counter) exchangeIfDue(ctx context.Context) bool {
	sent, due := c.next()
	if !due {
		return false
	}
	hadRow, lines, err := c.send(ctx, sent)

	c.mu.Lock()
	defer c.mu.Unlock()
	wasCounted := c.rule.Share().Counted
	if err != nil {
		c.count.Fail(mono.Now())
	} else if !c.count.Receive(mono.Now(), sent, hadRow, lines) {
		err = errRowNotSeen
	}
	c.applyShare()
	if share := c.rule.Share(); share.Counted && !wasCounted {
		c.logger.Info("tiercache: a member of the budget lacks Redis, so the shares come from the outbox's database",
			"set_aside_for_uncounted_members", share.Outside.Float())
	} else if wasCounted && !share.Counted && err == nil {
		c.logger.Info("tiercache: the budget's shares come from Redis again")
	}
	if ctx.Err() == nil && (err != nil || sent.Row != nil) {
		c.noteOutcome(err)
	}
	return true
}

func (c *counter) next() (sent budget.Exchange, due bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.count.Due(mono.Now()) {
		return sent, false
	}
	c.rule.Advance(mono.Now())
	inFlight := c.applyShare()
	return c.count.Next(mono.Now(), fractionOf(float64(inFlight)/float64(c.limiter.Stats().Fleet.Budget.MaxInFlight))), true
}

func (c *counter) send(ctx context.Context, sent budget.Exchange) (hadRow bool, lines []budget.Line, err error) {
	ctx, cancel := context.WithTimeout(ctx, budget.RowTime) // A later answer would be of no use.
	defer cancel()
	if sent.Outside != nil {
		_, err = c.table.Write(ctx, c.name, budget.OutsideID, 0, fmt.Sprint(*sent.Outside))
	}
	if err == nil && sent.Row != nil {
		c.wrote = true
		hadRow, err = c.table.Write(ctx, c.name, c.id, sent.Row.Seq, sent.Row.Text())
	}
	if err != nil {
		return false, nil, err
	}
	read, err := c.table.Read(ctx, c.name, c.id)
	for _, line := range read {
		lines = append(lines, budget.Line(line))
	}
	return hadRow, lines, err
}

func (c *counter) noteOutcome(err error) {
	if err == nil {
		c.failingSince, c.warned = mono.Never, false
		return
	}
	c.failingSince = min(c.failingSince, mono.Now())
	if !c.warned && mono.Now().Sub(c.failingSince) >= warnOfTableAfter {
		c.warned = true
		c.logger.Warn("tiercache: the budget's members cannot count themselves in the outbox's database, "+
			"so a process that starts while Redis is down has only its starting share", "cause", err)
	}
}

// hasDrained reports whether the member has given up its share, and its loads have ended.
func (c *counter) hasDrained() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.drained
}

func (c *counter) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.ended = true
	c.holdsShare = c.rule.Share().Counted
	c.lastRow = c.count.End()
	c.applyShare()
}

// leave gives back what the row claims, once the loads that it stands for have ended. Otherwise it lapses.
func (c *counter) leave(ctx context.Context) {
	if c.gone {
		return
	}
	c.gone = true
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tables--
	}()
	if c.wrote && ctx.Err() == nil && (!c.holdsShare || c.drain(c.limiter.Stats().Limits.MaxInFlight)) {
		_, _ = c.table.Write(ctx, c.name, c.id, c.lastRow.Seq, c.lastRow.Text())
	}
}
