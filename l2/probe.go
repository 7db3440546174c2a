package l2

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// probe implements seam.StoreProbe, where its exported methods are described.
type probe struct {
	store *store

	mu       sync.Mutex
	outboxes []func() seam.OutboxProbe
}

func (s *store) Probe() seam.StoreProbe { return s.probe }

func (p *probe) NoteOutbox(find func() seam.OutboxProbe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outboxes = slices.DeleteFunc(p.outboxes, func(find func() seam.OutboxProbe) bool { return find() == nil })
	p.outboxes = append(p.outboxes, find)
}

func (p *probe) liveOutboxes() (live []seam.OutboxProbe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, find := range p.outboxes {
		if outbox := find(); outbox != nil {
			live = append(live, outbox)
		}
	}
	return live
}

func (p *probe) Unsettled(ctx context.Context) error {
	if err := p.catchUp(ctx); err != nil {
		return err
	}
	errs := []error{p.store.undelivered()}
	for _, unsettled := range p.liveOutboxes() {
		errs = append(errs, unsettled(ctx))
	}
	for _, ns := range p.store.namespaces.all() {
		for _, cache := range ns.caches.all() {
			if ns.holdsAnything() {
				errs = append(errs, fmt.Errorf("the outbox keeps cache %q from reading Redis", ns.name))
			} else if err := cache.Probe.Unsettled(); err != nil {
				errs = append(errs, fmt.Errorf("cache %q: %w", ns.name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// catchUp succeeds only if every master has a feed, takes writes and has a closed breaker.
func (p *probe) catchUp(ctx context.Context) error {
	switch b := p.store.backend; {
	case b.closed.Load():
		return seam.ErrStoreClosed
	case b.transport.Bypassed():
		return errors.New("it bypasses Redis")
	case b.transport.CatchUp(ctx).All():
		return nil
	case b.problems.current().Kind != seam.NoProblem:
		return errors.New("it cannot use Redis: " + b.problems.current().Text)
	default:
		return errors.New("it does not hear from Redis")
	}
}

func (p *probe) Answers(ctx context.Context) (answers []seam.CachedAnswer, err error) {
	namespaces := p.store.namespaces.all()
	// Every L1 comes first, since reading an entry's inputs may replace copies in other caches.
	for _, ns := range namespaces {
		for _, cache := range ns.caches.all() {
			answers = append(answers, cache.Probe.InL1()...)
		}
	}
	for _, ns := range namespaces {
		keys, err := ns.transport.Scan(ctx, ns.keyNames.Entry)
		if err != nil {
			return nil, fmt.Errorf("listing the keys of cache %q in Redis: %w", ns.name, err)
		}
		for _, cache := range ns.caches.all() {
			inRedis, err := cache.Probe.InRedis(ctx, keys)
			if err != nil {
				return nil, fmt.Errorf("cache %q: %w", ns.name, err)
			}
			answers = append(answers, inRedis...)
		}
	}
	return answers, nil
}
