package engine

import (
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
		Cache: audited{&c.reader, &c.writer, c.remote, new(audit.OutboxTrouble)}, Rate: cfg.AuditRate, Wait: wait,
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
	if load.CallerIn(ctx).ServesAudit() {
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
	return audit.Answer{Value: rd.codec.Values.Of(e), Absent: e.Absent, LoadedAt: e.LoadedAt, FreshUntil: e.FreshUntil}
}

// audited is a cache as its audit sees it. It implements audit.Cache, where its exported
// methods are described.
type audited struct {
	reader *reader
	writer *writer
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
	r := a.reader.newRead(key, forAudit)
	a.reader.lookUp(ctx, []*read{&r}, a.reader.settleForStaleCopies)
	if r.outcome != answered {
		return audit.Answer{}, false
	}
	return a.reader.auditAnswer(r.answer.entry), true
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

func (a audited) Invalidate(ctx context.Context, text string) {
	// An error says that the cache is closed, or that the journal will deliver the write.
	_ = a.writer.invalidate(ctx, seam.Change{Keys: []string{text}})
}
