package tiered

import (
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/stat"
	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
)

// hotKeys is the length of each list of hot keys.
const hotKeys = 10

// Stats is a snapshot of a cache. Counts are exact, and run from its creation.
// Package metrics turns it into Prometheus series and a status page.
type Stats struct {
	Name  string
	Reads ReadStats
	Loads LoadStats
	// Breaker is the loader's.
	Breaker breaker.Stats
	// Limiter covers every cache that shares the limiter.
	Limiter limiter.Stats
	L1      l1.Stats
	// L2 and Filter are nil if the cache has none.
	L2     *L2Stats
	Filter *bloom.Stats
	// Audit is nil unless Config.AuditRate is set and the cache has a loader.
	Audit *AuditStats
	// MostRead and MostLoaded are up to ten keys each, from the last 30 to 60
	// seconds, hottest first. A key is listed if it clearly has 1% of the traffic
	// or more. Reads are sampled, one in 64, so it takes up to 2,300 to be listed.
	// The audit's loads are left out.
	MostRead, MostLoaded []HotKey
	// Unstorable counts the values that stayed in this process because they hold something
	// that cannot be stored, such as a function. A warning names the field.
	Unstorable uint64
	// Warnings say what the cache's key type, values or loader cost it,
	// and what to change. There are up to 32, and each is also logged once.
	Warnings []string
}

// ReadStats counts reads by how they ended. Each is in exactly one count, and
// each distinct key of a GetMany is one read.
type ReadStats struct {
	L1, L2, Loader Answers
	// Filtered reads got ErrNotFound from the filter.
	Filtered    uint64
	Substituted uint64
	// Overloaded reads got ErrOverloaded, Canceled ones their context's error,
	// and Failed ones any other.
	Overloaded, Canceled, Failed uint64
	// PeekMisses are calls of Peek that found nothing.
	PeekMisses uint64
}

// Answers counts the reads that one source answered.
type Answers struct{ Fresh, Stale, NotFound uint64 }

// LoadStats describes calls of the loader.
type LoadStats struct {
	// OK and Failed count calls that have ended. Finding no row is OK.
	OK, Failed uint64
	// Keys counts the keys in them. Of those, Expired replaced a value that had
	// run out, and NotFound had no row.
	Keys, Expired, NotFound uint64
	// LeaseWaits counts flights that waited for another's lease.
	LeaseWaits uint64
	// Storing is how many calls have answered their readers, and are still waiting for
	// Redis to take their results. Close waits for them.
	Storing int
	// Latency is in seconds, and BatchSizes in keys.
	Latency, BatchSizes Histogram
}

// AuditStats says how often the cache's answers have been wrong. See Config.AuditRate.
type AuditStats struct {
	// Compared counts the sampled answers that were found right or wrong, and Wrong
	// those among them that were wrong. Each of those has been invalidated.
	Compared, Wrong uint64
	// Skipped counts the samples that got no verdict, as when the limiter had nothing to
	// spare, Redis or the loader was failing, or an invalidation was on its way.
	Skipped uint64
	// Latest has the last ten wrong answers, the newest first.
	Latest []WrongAnswer
}

// WrongAnswer is a cached answer that the audit found wrong. It holds no part of the value.
type WrongAnswer struct {
	// Key is the key's text.
	Key     string
	FoundAt time.Time
	// Age is how long before FoundAt the answer was loaded. The write that made it
	// wrong came in between.
	Age time.Duration
	// Difference is a phrase such as "the value differs at Price, Stock" or
	// "the row no longer exists".
	Difference string
	// InputCache and InputKey name the answer of another cache that is at fault, if the
	// value was built from one that was wrong. That has been invalidated too.
	InputCache, InputKey string
}

// L2Stats describes Redis, as one cache sees it.
type L2Stats struct {
	// StoreID tells apart the stores of one process. The fields from here to
	// Outbox cover every cache that shares the store.
	StoreID  uint64
	Bypassed bool
	// Problem is the latest error from Redis or the network, while it lasts.
	Problem string
	// Refused says that Redis can be reached: Problem is an error that it sent,
	// or the reason why the server is not safe to use.
	Refused bool
	// Limitations say how a server that is in use falls short of Redis, and what
	// that costs. Each is also logged once.
	Limitations []string
	Nodes       []NodeStats
	// FeedGaps counts the times that messages may have been missed.
	FeedGaps uint64
	// Latency is in seconds and BatchSizes in operations, for each round trip.
	Latency, BatchSizes Histogram
	// Outbox is nil unless an outbox is running on the store. It sums up several.
	Outbox *OutboxStats

	// JournalDepth is how many of this cache's invalidations are undelivered,
	// and JournalAge is the age of the oldest.
	JournalDepth int
	JournalAge   time.Duration
	// JournalOverflows counts the times that they were replaced with a Clear.
	JournalOverflows uint64
	// Oversized counts values that were too large to send to Redis.
	Oversized uint64
	// ForgottenTagMisses counts fresh entries that were taken for misses, because
	// Redis no longer knew which tags came after them. See l2.Config.MaxTags.
	ForgottenTagMisses uint64
}

// OutboxStats describes an outbox, as this process sees it.
type OutboxStats struct {
	// HasRelay says that some process is known to be delivering rows to Redis, and
	// Relaying that it is this one. Following says that this process is reading the
	// rows for itself, because there is no relay or because its feed is down.
	HasRelay, Relaying, Following bool
	// Backlog is about how many rows Redis lacks, and Lag is the age of the oldest.
	Backlog int64
	Lag     time.Duration
	// Changes is about how many rows the outbox has got since Run began here, whoever wrote
	// or relayed them. LastChange is when this process learned of the latest, if there is one.
	Changes    uint64
	LastChange time.Time
	// Relayed counts the rows that this process has delivered. BadRows counts those
	// among them that it could not understand, which the log describes.
	Relayed, BadRows uint64
	// UnusedCaches are names in recent rows that no process has a cache for. Only the
	// relay knows them.
	UnusedCaches []string
	// MissingTriggers names the caches for which a watched table's triggers are gone, disabled
	// or incomplete. Meanwhile those keep nothing fresh for longer than a second.
	MissingTriggers []string
	// Problem says what keeps the outbox from working, while it lasts.
	Problem string
}

// NodeStats describes one Redis master.
type NodeStats struct {
	// Addr is its address, or "sentinel" for whichever server Sentinel names.
	Addr    string
	Breaker breaker.Stats
	FeedUp  bool
	// ReadOnly says that it takes no deletes, so its hits are served as stale.
	ReadOnly bool
	// Failures counts failed round trips.
	Failures uint64
}

// Histogram counts observations in buckets.
type Histogram struct {
	// Bounds are the buckets' upper limits, inclusive and rising.
	Bounds []float64
	// Counts has one count for each bound, not cumulative, and a last one for
	// what was above them all.
	Counts []uint64
	Sum    float64
}

// HotKey is a key's text, with estimates of its rate and of its share of the
// cache's reads or loaded keys.
type HotKey struct {
	Key              string
	PerSecond, Share float64
}

// Stats returns a snapshot of the cache. It does not talk to Redis.
func (c *Cache[K, V]) Stats() Stats { return statsOf(c.engine) }

func statsOf(cache *engine.Cache) Stats {
	e := cache.Stats()
	reads, loads := &e.Reads, e.Loads
	sizes := Histogram(loads.BatchSizes.Buckets())
	s := Stats{
		Name: e.Name,
		Reads: ReadStats{
			L1: Answers(reads.L1), L2: Answers(reads.L2), Loader: Answers(reads.Loader),
			Filtered: reads.Filtered, Substituted: reads.Substituted, Overloaded: reads.Overloaded,
			Canceled: reads.Canceled, Failed: reads.Failed, PeekMisses: reads.PeekMisses,
		},
		Loads: LoadStats{
			OK: loads.OK.Load(), Failed: loads.Failed.Load(), Keys: uint64(sizes.Sum), Expired: loads.KeysExpired.Load(),
			NotFound: loads.KeysNotFound.Load(), LeaseWaits: loads.LeaseWaits.Load(), Storing: int(loads.Storing.Load()),
			Latency: Histogram(loads.Latency.Buckets()), BatchSizes: sizes,
		},
		Breaker: e.Breaker, Limiter: e.Limiter, L1: e.L1, Filter: e.Filter,
		MostRead: hottest(e.MostRead, stat.SampleEvery), MostLoaded: hottest(loads.MostLoaded, 1),
		Unstorable: e.Unstorable, Warnings: e.Warnings,
	}
	if e.L2 != nil {
		s.L2 = l2Stats(*e.L2)
	}
	if e.Audit != nil {
		s.Audit = auditStats(*e.Audit)
	}
	return s
}

func auditStats(a audit.Stats) *AuditStats {
	s := &AuditStats{Compared: a.Compared, Wrong: a.Wrong, Skipped: a.Skipped}
	for _, wrong := range a.Latest {
		s.Latest = append(s.Latest, WrongAnswer(wrong))
	}
	return s
}

func l2Stats(r seam.RemoteStats) *L2Stats {
	s := &L2Stats{
		StoreID: r.StoreID, Bypassed: r.Bypassed, FeedGaps: r.Gaps,
		Problem: r.Problem.Text, Refused: r.Problem.Kind == seam.Refused, Limitations: r.Limitations,
		Latency: Histogram(r.Latency), BatchSizes: Histogram(r.BatchSizes),
		JournalDepth: r.JournalDepth, JournalAge: r.JournalAge, JournalOverflows: r.JournalOverflows, Oversized: r.Oversized,
		ForgottenTagMisses: r.ForgottenTagMisses, Outbox: (*OutboxStats)(r.Outbox),
	}
	for _, node := range r.Nodes {
		s.Nodes = append(s.Nodes, NodeStats(node))
	}
	return s
}

// hottest lists the keys of top, each of whose events stands for scale real ones.
func hottest(top *stat.Top, scale float64) []HotKey {
	var hot []HotKey
	for _, f := range top.Most(hotKeys) {
		if scale == 1 || f.IsPrecise() {
			hot = append(hot, HotKey{f.Key, f.Rate * scale, f.Share})
		}
	}
	return hot
}
