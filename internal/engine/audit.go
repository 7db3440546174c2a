package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// auditWait is how long after its commit an invalidation is still on time, not counting
// ReplicaLag. An outbox may take two seconds, and the end of an outage three.
const auditWait = 5 * time.Second

// startAudit gives the reader an auditor, if cfg asks for one.
func (c *Cache) startAudit(cfg Config) {
	if cfg.AuditRate == 0 {
		return
	}
	if !c.loads.HasLoader() {
		c.warnings.Add("AuditRate is set, but there is neither Load nor LoadMany to compare answers with. " +
			"A function that is given to GetOrLoad is never run again, so nothing is audited.")
		return
	}
	wait := time.Duration(mono.Time(auditWait).Add(cfg.ReplicaLag)) // Add stops short of overflowing.
	if cfg.TTL <= wait {
		c.warnings.Add(fmt.Sprintf("AuditRate is set, but values expire within the %v that the audit waits for an invalidation, "+
			"so none is audited. Raise TTL, or leave AuditRate at zero.", wait))
	}
	c.reader.audit = audit.Start(audit.Config{
		Cache: audited{&c.reader, c.remote, new(audit.OutboxTrouble)}, Rate: cfg.AuditRate, Wait: wait,
		Logger: cfg.Logger, Warnings: c.warnings, Tasks: c.tasks,
	})
}

// SamplesHit reports whether a read that Hit has answered is to call OfferToAudit.
func (c *Cache) SamplesHit() bool { return c.reader.audit != nil && c.reader.audit.Picks() }

// OfferToAudit gives the audit a fresh answer from L1 or Redis that it has picked.
func (c *Cache) OfferToAudit(ctx context.Context, key any, e *local.Entry) {
	c.reader.offerToAudit(ctx, key, e)
}

func (rd *reader) offerToAudit(ctx context.Context, key any, e *local.Entry) {
	if caller, _ := load.CallerIn(ctx); caller.ServesAudit() {
		return
	}
	r := rd.newRead(key, forAudit)
	if r.finished() {
		return
	}
	text := rd.textOf(&r)
	rd.audit.Offer(&audit.Sample{Answer: rd.auditAnswer(e), Key: rd.keys.Clone(r.key), Text: text, Values: rd.loads.LoaderValues(ctx)})
}

// isAuditable reports whether r was given a cached answer which the cache's own loader should agree with.
func (r *read) isAuditable() bool {
	return r.answer.source != SourceLoader && !r.answer.stale && r.load == nil && r.purpose != forPeek
}

func (rd *reader) auditAnswer(e *local.Entry) audit.Answer {
	return audit.Answer{Value: rd.codec.Values.Of(e), Absent: e.Absent(), LoadedAt: e.LoadedAt, FreshUntil: e.FreshUntil, Inputs: e.Ties.Inputs()}
}

// audited is a cache as its audit sees it. It implements audit.Cache, where its exported
// methods are described.
type audited struct {
	reader *reader
	remote seam.Remote // Nil if the cache has no Redis.
	outbox *audit.OutboxTrouble
}

func (a audited) Load(s *audit.Sample) (audit.Answer, bool) {
	return a.load(s, load.FirstLook)
}

func (a audited) Confirm(s *audit.Sample) (audit.Answer, bool) {
	return a.load(s, load.Confirmation)
}

func (a audited) load(s *audit.Sample, step load.AuditStep) (audit.Answer, bool) {
	rd := a.reader
	if r := rd.newRead(s.Key, forAudit); !r.finished() {
		if e := rd.loads.Audit(s.Values, rd.missOf(&r, load.Spare), step); e != nil {
			return rd.auditAnswer(e), true
		}
	}
	return audit.Answer{}, false
}

func (a audited) Cached(ctx context.Context, key any) (audit.Answer, bool) {
	if e := a.reader.cached(ctx, key); e != nil {
		return a.reader.auditAnswer(e), true
	}
	return audit.Answer{}, false
}

// cached returns the fresh entry that a tier has for key, or nil.
func (rd *reader) cached(ctx context.Context, key any) *local.Entry {
	r := rd.newRead(key, forAudit)
	rd.lookUp(ctx, []*read{&r}, rd.settleForStaleCopies)
	return r.answer.entry
}

// Disruptions takes this process's trouble with Redis as a sign that the writers have some too.
// An outbox's backlog needs no count, since its invalidations have arrived once it is gone.
func (a audited) Disruptions() (count uint64, healthy bool) {
	if a.remote == nil {
		return 0, true
	}
	s := a.remote.Stats()
	count, healthy = s.Gaps, !s.Bypassed && s.Problem.Kind == seam.NoProblem && a.remote.Listening()
	for _, node := range s.Nodes {
		count += node.Failures
		healthy = healthy && !node.ReadOnly && node.Breaker.State == breaker.Closed
	}
	outboxIsLate := a.outbox.Excuses(s.Outbox)
	return count, healthy && !outboxIsLate
}

func (a audited) Repair(ctx context.Context, text string, right audit.Answer) (cause audit.Input) {
	cause = repairInputs(ctx, right.Inputs.([]local.Input))
	a.reader.repair(ctx, text)
	return cause
}

// repairInputs invalidates the inputs that are cached otherwise than they have just been loaded,
// at any depth. It returns the first of those that no input of its own explains.
func repairInputs(ctx context.Context, loaded []local.Input) (cause audit.Input) {
	for _, in := range loaded {
		inner := readerOf(in.Tier)
		key := inner.keys.Key(in.Text)
		if key == nil || in.Private {
			continue
		}
		if cached := inner.cached(ctx, key); cached != nil && cached.Digest != in.Digest {
			cause = cmp.Or(cause, repairInputs(ctx, in.Inputs()), audit.Input{Cache: inner.self.Name, Key: in.Text})
			inner.repair(ctx, in.Text)
		}
	}
	return cause
}
