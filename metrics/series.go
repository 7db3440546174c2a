package metrics

import "github.com/prometheus/client_golang/prometheus"

// descs lists every metric. No label may have a name that scrape jobs or a pair of
// Prometheus servers add, such as node or replica: theirs would take its place.
var descs []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("tiercache_"+name, help, labels, nil)
	descs = append(descs, desc)
	return desc
}

// The metrics of a cache.
var (
	cacheInfo = describe("cache_info", "Always 1. Names the store, the limiter and the fence that the cache uses.", "cache", "store", "limiter", "fence")

	reads      = describe("reads_total", "Reads, each counted once, by what answered and how.", "cache", "source", "outcome")
	hottestKey = describe("hottest_key_read_ratio", "Share of the last minute's reads that were for the most-read key, from a sample.", "cache")

	loads        = describe("loads_total", "Calls of the loader that have ended. Finding no row is ok.", "cache", "outcome")
	loadDuration = describe("load_duration_seconds", "Time that a call of the loader took.", "cache")
	loadBatch    = describe("load_batch_keys", "Keys in a call of the loader.", "cache")
	loadExpired  = describe("load_expired_keys_total", "Keys loaded to replace a value that had expired.", "cache")
	loadNotFound = describe("load_not_found_keys_total", "Keys for which the loader found no row.", "cache")
	unstorable   = describe("unstorable_values_total", "Values that stayed in this process because they hold something that cannot be stored.", "cache")
	leaseWaits   = describe("lease_waits_total", "Flights that waited for another process's load.", "cache")

	breakerState       = describe("breaker_state", "1 for the state that the breaker is in, and 0 for the others.", "cache", "breaker", "redis_node", "state")
	breakerTransitions = describe("breaker_transitions_total", "Moves into each state. A Redis breaker's are counted once, under the cache that names its store.", "cache", "breaker", "redis_node", "state")

	l1Bytes     = describe("l1_bytes", "Estimated memory that L1 uses.", "cache")
	l1MaxBytes  = describe("l1_max_bytes", "L1.MaxBytes, or 0 if L1 is disabled.", "cache")
	l1Entries   = describe("l1_entries", "Values and absences in L1.", "cache")
	l1Evictions = describe("l1_evictions_total", "Entries dropped from L1 to make room.", "cache")

	journalDepth     = describe("journal_depth", "Invalidations that Redis has not acknowledged.", "cache")
	journalAge       = describe("journal_age_seconds", "Age of the oldest invalidation that Redis has not acknowledged.", "cache")
	journalOverflows = describe("journal_overflows_total", "Times that a full journal was replaced with one Clear.", "cache")
	oversized        = describe("oversized_values_total", "Values over MaxValueBytes, which were not sent to Redis.", "cache")
	forgottenTags    = describe("forgotten_tag_misses_total", "Fresh entries that were misses because Redis had forgotten the tags invalidated after them.", "cache")

	auditSamples = describe("audit_samples_total", "Cached answers that the audit sampled, by its verdict. Only with AuditRate.", "cache", "outcome")

	filterState    = describe("filter_state", "1 for the state that the filter is in, and 0 for the others.", "cache", "state")
	filterFill     = describe("filter_fill_ratio", "Share of the filter's bits that are set: about a half at capacity.", "cache")
	filterBytes    = describe("filter_bytes", "Size of the filter.", "cache")
	filterKeys     = describe("filter_keys", "Estimated keys in the filter.", "cache")
	filterCapacity = describe("filter_capacity_keys", "Keys that the filter was sized for.", "cache")
	filterBuilds   = describe("filter_builds_total", "Builds of the filter by this process.", "cache", "outcome")
	filterHealed   = describe("filter_healed_keys_total", "Rows that were found although the filter denied them.", "cache")
)

// The metrics of a store.
var (
	redisDuration = describe("redis_round_trip_duration_seconds", "Time that a round trip to Redis took.", "store")
	redisBatch    = describe("redis_round_trip_operations", "Operations that shared a round trip to Redis.", "store")
	redisFailures = describe("redis_failures_total", "Round trips and health checks that failed.", "store", "redis_node")
	redisReadOnly = describe("redis_read_only", "1 while the node refuses deletes, so that its hits are served as stale.", "store", "redis_node")
	redisBypassed = describe("redis_bypassed", "1 while SetBypass is on.", "store")
	feedUp        = describe("feed_up", "1 while this process hears the node's invalidations.", "store", "redis_node")
	feedGaps      = describe("feed_gaps_total", "Times that invalidations may have been missed.", "store")
)

// The metrics of a store on which an outbox is running.
var (
	outboxLag       = describe("outbox_lag_seconds", "Age of the oldest row that Redis lacks.", "store")
	outboxBacklog   = describe("outbox_backlog_rows", "About how many rows Redis lacks.", "store")
	outboxHasRelay  = describe("outbox_has_relay", "1 while some process is known to be delivering rows to Redis.", "store")
	outboxRelaying  = describe("outbox_relaying", "1 while this process is the relay.", "store")
	outboxFollowing = describe("outbox_following", "1 while this process hears no relay, and reads the rows for itself.", "store")
	outboxFailing   = describe("outbox_failing", "1 while a problem keeps the outbox from working in this process.", "store")
	outboxChanges   = describe("outbox_changes_total", "About how many rows the outbox has got. Every process counts them all.", "store")
	outboxUnwatched = describe("outbox_caches_missing_triggers", "Caches for which a watched table's triggers are gone, disabled or incomplete.", "store")
	outboxRelayed   = describe("outbox_relayed_rows_total", "Rows that this process has relayed.", "store")
	outboxBadRows   = describe("outbox_bad_rows_total", "Rows among those that it could not understand.", "store")
	outboxUnused    = describe("outbox_unused_caches", "Names in recent rows that no process has a cache for. Only the relay knows them.", "store")
)

// The metrics of a fence.
var (
	replicaReads    = describe("replica_reads_total", "Reads through the fence, by the database that had the last word.", "fence", "source")
	replicaRepeated = describe("replica_repeated_reads_total", "Reads that failed on the replica, and were repeated on the primary.", "fence")
	replicaBehind   = describe("replica_behind", "1 if the replica had not caught up when it was last asked.", "fence")
	replicaFailing  = describe("replica_failing", "1 if something else kept the replica from being used when it was last tried.", "fence")
)

// The metrics of a limiter.
var (
	limiterLoads       = describe("limiter_loads_total", "Loads that the limiter has admitted.", "limiter")
	limiterRate        = describe("limiter_max_loads_per_second", "The limiter's Rate, or this process's share of it in a fleet.", "limiter")
	limiterInFlight    = describe("limiter_in_flight", "Slots that are in use or booked.", "limiter")
	limiterMaxInFlight = describe("limiter_max_in_flight", "The limiter's MaxInFlight, or less because of a fleet's share or the adaptive limit.", "limiter")
	limiterQueued      = describe("limiter_queued", "Loads that are waiting for a place.", "limiter")
	limiterMaxQueued   = describe("limiter_max_queued", "The limiter's MaxQueue.", "limiter")
	limiterRefusals    = describe("limiter_refusals_total", "Loads refused: in the demand lane their callers had nothing to serve.", "limiter", "lane")
	limiterAdaptive    = describe("limiter_adaptive_limit", "The concurrency that the database seems to bear from this process. Only with Adaptive.", "limiter")
)

// The metrics of a limiter that shares a fleet's budget.
var (
	budgetRate        = describe("budget_max_loads_per_second", "The Rate of the whole fleet, as this process has it.", "limiter", "budget")
	budgetMaxInFlight = describe("budget_max_in_flight", "The MaxInFlight of the whole fleet, as this process has it.", "limiter", "budget")
	budgetMembers     = describe("budget_members", "Processes that share the budget, when Redis last said.", "limiter", "budget")
	budgetShare       = describe("budget_share_ratio", "The fraction of the budget that this process has.", "limiter", "budget", "resource")
	budgetFrozen      = describe("budget_frozen", "1 while Redis cannot be used, so that the process keeps the share that it has.", "limiter", "budget")
	budgetOverridden  = describe("budget_overridden", "1 while an operator's figures replace the process's own.", "limiter", "budget")
)
