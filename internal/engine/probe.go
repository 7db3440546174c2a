package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
)

var (
	errOnlyGetOrLoad = fmt.Errorf("%w: the cache has neither Load nor LoadMany", seam.ErrNotComparable)
	errLossyKey      = fmt.Errorf("%w: the key cannot be read back from its text", seam.ErrNotComparable)
	errUnreadEntry   = errors.New("an entry could not be read from Redis")
)

// probe is a cache as package cachetest sees it, through the cache's store. It implements seam.CacheProbe.
type probe struct{ cache *Cache }

func (p probe) Unsettled() error {
	c := p.cache
	if c.ready.Load() == nil {
		return errors.New("it is still being made")
	}
	joining, _ := seam.Reveal(c.limiter).Joining()
	switch loads := c.limiter.Stats(); {
	case !c.remote.Listening():
		return errors.New("it has not caught up with Redis")
	case c.filter != nil && c.filter.State() != bloom.InSync:
		return errors.New("its filter is not ready")
	case joining:
		return errors.New("its limiter has no part of the budget yet")
	case c.reader.local.Flights() > 0 || loads.InFlight+loads.Queued > 0:
		return errors.New("loads are running")
	case c.loads.Counters().Storing.Load() > 0: // A load counts here before it leaves the table of flights.
		return errors.New("a load's result is on its way to Redis")
	case c.health.Breaker().State == breaker.Open: // Only a load can close one that is half open.
		return errors.New("its loader's breaker is open")
	case c.reader.lag.LeftForAny() > 0:
		return errors.New("its ReplicaLag has not passed")
	default:
		return nil
	}
}

func (p probe) InL1() (answers []seam.CachedAnswer) {
	rd := &p.cache.reader
	for _, id := range p.cache.l1.IDs() {
		text := rd.keys.Text(id)
		if r := p.readOf(text); r == nil {
			answers = append(answers, p.incomparable(text, false, errLossyKey))
		} else if e := rd.local.Servable(r.id, mono.Now()); e != nil {
			answers = append(answers, p.answer(r, false, e))
		}
	}
	return answers
}

// InRedis takes the steps of askRedis, but neither looks in L1 nor fills it.
func (p probe) InRedis(ctx context.Context, texts []string) (answers []seam.CachedAnswer, err error) {
	rd := &p.cache.reader
	var reads []*read
	for _, text := range texts {
		if r := p.readOf(text); r != nil {
			reads = append(reads, r)
		} else {
			answers = append(answers, p.incomparable(text, true, errLossyKey))
		}
	}
	for batch := range slices.Chunk(reads, lookupBatch) {
		if !rd.fetch(ctx, batch) {
			return nil, errUnreadEntry
		}
		for _, r := range batch {
			e, err := p.freshEntry(ctx, r)
			if err != nil {
				return nil, err
			}
			if e != nil {
				answers = append(answers, p.answer(r, true, e))
			}
		}
	}
	return answers, nil
}

// freshEntry returns the entry in r's reply if a read would take it for fresh, and otherwise nil.
func (p probe) freshEntry(ctx context.Context, r *read) (*local.Entry, error) {
	rd, state := &p.cache.reader, &r.reply.KeyState
	found := &entries.Found{State: state, Entry: rd.codec.Decode(r.entryKey(), state, r.reply.asked)}
	if found.NeedsCheck() {
		rd.check(ctx, []*entries.Found{found})
	}
	switch {
	case state.Status == seam.Unavailable || state.Doubtful:
		return nil, errUnreadEntry
	case found.Err != nil:
		return nil, found.Err
	case found.Entry == nil || found.Stale || mono.Now() >= found.Entry.FreshUntil:
		return nil, nil //nolint:nilnil // No entry is no error.
	default:
		return found.Entry, nil
	}
}

// readOf returns nil unless text stands for exactly one key.
func (p probe) readOf(text string) *read {
	rd := &p.cache.reader
	key := rd.keys.Key(text)
	if key == nil {
		return nil
	}
	r := new(rd.newRead(key, forAudit))
	if r.finished() || rd.textOf(r) != text || r.variant != 0 {
		return nil
	}
	return r
}

func (p probe) answer(r *read, inRedis bool, e *local.Entry) seam.CachedAnswer {
	rd := &p.cache.reader
	if !rd.loads.HasLoader() {
		return p.incomparable(r.text, inRedis, errOnlyGetOrLoad)
	}
	return seam.CachedAnswer{Cache: p.cache.name, Key: r.text, InRedis: inRedis, Compare: func(ctx context.Context) (string, error) {
		return audit.Difference(rd.auditAnswer(e), func() (audit.Answer, error) {
			loaded, err := rd.loads.Probe(rd.loads.LoaderValues(ctx), rd.missOf(r, load.Demand))
			if err != nil {
				return audit.Answer{}, err
			}
			return rd.auditAnswer(loaded), nil
		})
	}}
}

func (p probe) incomparable(text string, inRedis bool, why error) seam.CachedAnswer {
	return seam.CachedAnswer{Cache: p.cache.name, Key: text, InRedis: inRedis, Compare: func(context.Context) (string, error) { return "", why }}
}
