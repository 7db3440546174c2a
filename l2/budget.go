package l2

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/base/check"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/limit/fleet"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/limiter"
)

// maxBudgets is the most budgets that one store is a member of.
const maxBudgets = 1000

// budgets holds a store's memberships.
type budgets struct {
	mu      sync.Mutex
	byName  map[string]*member
	inOrder []*fleet.Member // It only grows.
	tasks   *task.Group     // Nil until there is a member.
}

type member struct {
	*fleet.Member
	limiter     *limiter.Limiter
	firstConfig limiter.Config
}

// Limiter returns a limiter whose Rate, Burst and MaxInFlight are for all the processes
// that use this name, on this Redis and with this Prefix. It never waits for Redis, and
// nor do its loads. While Redis is down, each process keeps an equal part.
// Processes that run an outbox on this store divide the budget through its database instead.
//
// The name is 1 to 128 of A-Z a-z 0-9 _ . -. A second call with the same name and
// Config returns the same limiter.
func (s *Store) Limiter(name string, cfg limiter.Config) (*limiter.Limiter, error) {
	return inner(s).limiter(name, cfg)
}

func (s *store) limiter(name string, cfg limiter.Config) (*limiter.Limiter, error) {
	if err := checkBudgetName(name); err != nil {
		return nil, err
	}
	l, err := limiter.New(cfg)
	if err != nil {
		return nil, err
	}

	b := &s.budgets
	b.mu.Lock()
	defer b.mu.Unlock()
	switch m := b.byName[name]; {
	case s.backend.closed.Load():
		return nil, seam.ErrStoreClosed
	case m != nil && (m.firstConfig == cfg || m.limiter.Stats().Config == l.Stats().Config):
		return m.limiter, nil
	case m != nil:
		return nil, fmt.Errorf("l2: this store already has a limiter named %q, with another Config; call its Update to change that", name)
	case len(b.byName) == maxBudgets:
		return nil, fmt.Errorf("l2: budget %q would be one more than the %d that a store serves", name, maxBudgets)
	case b.tasks == nil:
		b.byName, b.tasks = map[string]*member{}, task.NewGroup()
	}
	name = strings.Clone(name)
	m := &member{fleet.Join(name, l, newLedger(s.backend, name), s.backend.cfg.Logger), l, cfg}
	b.byName[name] = m
	b.inOrder = append(b.inOrder, m.Member)
	b.tasks.Go(func() { m.Run(b.tasks.Context()) })
	return l, nil
}

// OverrideLimits replaces the figures of the named budget for the whole fleet, within a
// second. A zero field leaves each process its own figure, so the zero Limits removes
// the override. The caller need not be a member.
//
// The override lasts until it is replaced, or until no process has used the budget for
// a week. If Redis loses it, the members put it back. It needs Redis: during an outage,
// use [limiter.Limiter.Update] in each process.
func (s *Store) OverrideLimits(ctx context.Context, name string, limits limiter.Limits) error {
	return inner(s).overrideLimits(ctx, name, limits)
}

func (s *store) overrideLimits(ctx context.Context, name string, limits limiter.Limits) error {
	if err := checkBudgetName(name); err != nil {
		return err
	}
	var f check.Fields
	check.NotNegative(&f, "Rate", limits.Rate)
	check.NotNegative(&f, "Burst", limits.Burst)
	check.NotNegative(&f, "MaxInFlight", limits.MaxInFlight)
	if err := f.Err("l2: Limits"); err != nil {
		return err
	}
	if s.backend.closed.Load() {
		return seam.ErrStoreClosed
	}
	limits.Rate = min(limits.Rate, math.MaxFloat64)
	// A job may have made its store just now.
	for contact := s.backend.firstContact; contact.pending() && ctx.Err() == nil && !s.backend.closed.Load(); {
		contact.wait(ctx)
	}
	if err := newLedger(s.backend, name).override(ctx, limits); err != nil {
		return fmt.Errorf("l2: overriding the limits of %q: %w", name, s.backend.problems.explain(err))
	}
	return nil
}

func (s *store) CountMembers(ctx context.Context, table seam.MemberTable) {
	fleet.Count(ctx, table, func() []*fleet.Member {
		s.budgets.mu.Lock()
		defer s.budgets.mu.Unlock()
		return s.budgets.inOrder
	})
}

func checkBudgetName(name string) error {
	if !format.ValidName(name) {
		return fmt.Errorf("l2: budget name is %s, want %s", keys.Quote(name), format.NameRule)
	}
	return nil
}

// close has every member give its share back. The store must already be marked as closed.
func (b *budgets) close() {
	b.mu.Lock()
	tasks := b.tasks
	b.mu.Unlock()
	if tasks != nil {
		tasks.Stop(closeFlush)
	}
}
