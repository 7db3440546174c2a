package main

import "github.com/grafana/grafana-foundation-sdk/go/units"

const (
	ratio     = units.PercentUnit
	perSecond = "suffix:/s"
)

// wanted is the reads whose callers stayed for an answer.
var wanted = perCache("reads_total", `outcome!~"canceled|peek_miss"`)

var rows = []row{
	{"Is the database safe?", 3, []panel{
		{
			title: "Breakers", help: "The worst state among the instances.",
			states:  []state{{"closed", "green"}, {"half-open", "orange"}, {"open", "red"}},
			queries: []query{{"{{cache}} {{breaker}} {{redis_node}}", stateOf("breaker_state", "cache, breaker, redis_node", "half_open", "open")}},
		},
		{
			title: "Loads against the ceiling", unit: perSecond, advice: "too-many-misses",
			help: "All that reaches the database through each limiter, which is named after the first cache that uses it.",
			queries: []query{
				{"{{limiter}}", sum("limiter", used("limiter", rate(shared("limiter_loads_total"))))},
				{"{{limiter}} ceiling", sum("limiter", used("limiter", shared("limiter_max_loads_per_second")))},
			},
		},
		{
			title: "Reads answered", unit: ratio, advice: "reads-are-refused",
			help: "With a value, a substitute or \"not found\". Canceled reads are left out.",
			queries: []query{
				{"{{cache}}", perCache("reads_total", `source!="none"`) + " / " + wanted},
				{"{{cache}} fresh", perCache("reads_total", `outcome=~"fresh|not_found"`) + " / " + wanted},
			},
		},
	}},
	{"What is the cause?", 3, []panel{
		{
			title: "Penetration: reads of unknown keys", unit: perSecond, stacked: true, advice: "penetration",
			help:    "By what answered them. Only those from the loader cost the database anything.",
			queries: []query{{"{{cache}} {{source}}", sum("cache, source", rate(of("reads_total", `outcome="not_found"`)))}},
		},
		{
			title: "Hot key: the most-read key's share", unit: ratio, advice: "a-hot-key",
			help:    "On the instance where it is greatest. The status page lists the hot keys.",
			queries: []query{{"{{cache}}", worst("cache", of("hottest_key_read_ratio"))}},
		},
		{
			title: "Mass expiry: expired keys reloaded", unit: perSecond, advice: "mass-expiry",
			help: "A wave in which nearly all the keys loaded had expired.",
			queries: []query{
				{"{{cache}} expired", perCache("load_expired_keys_total")},
				{"{{cache}} all", perCache("load_batch_keys_sum")},
			},
		},
		{
			title: "Dead Redis: failed calls", unit: perSecond, advice: "redis-is-down",
			help:    "Once the breaker is open, only the probes are left to fail.",
			queries: []query{{"{{store}} {{redis_node}}", sum("store, redis_node", used("store", rate(shared("redis_failures_total"))))}},
		},
		{
			title: "Sick database: loads", unit: perSecond, stacked: true, advice: "the-database-is-sick",
			help:    "Timeouts are errors. An open breaker leaves about one load a second for each instance.",
			queries: []query{{"{{cache}} {{outcome}}", sum("cache, outcome", rate(of("loads_total")))}},
		},
		{
			title: "Sick database: time for a load", unit: units.Seconds, advice: "the-database-is-sick",
			help:    "The loader's own time, without the wait at the limiter.",
			queries: quantiles("cache", rate(of("load_duration_seconds_bucket"))),
		},
	}},
	{"Are the answers right?", 3, []panel{
		{
			title: "Audit: wrong answers", unit: units.Percent, advice: "answers-are-wrong",
			help: "The share of sampled answers that differed from the loader's. It needs AuditRate.",
			queries: []query{
				{"{{cache}}", "100 * " + perCache("audit_samples_total", `outcome="wrong"`) + " / " + perCache("audit_samples_total", `outcome!="skipped"`)},
			},
		},
		{
			title: "Audit: samples", unit: perSecond, stacked: true, advice: "answers-are-wrong",
			help:    "A sample is skipped when the limiter has nothing to spare, during an outage, or if a write overtakes it.",
			queries: []query{{"{{cache}} {{outcome}}", sum("cache, outcome", rate(of("audit_samples_total")))}},
		},
		{
			title: "Outbox: state", advice: "the-outbox-is-failing", help: "Trouble on any instance. Without Redis there is no relay, and every instance follows the table.",
			states: []state{{"ok", "green"}, {"trouble", "red"}},
			queries: []query{
				{"{{store}} working", worst("store", used("store", shared("outbox_failing")))},
				{"{{store}} has a relay", worst("store", used("store", "1 - "+shared("outbox_has_relay")))},
				{"{{store}} hears the relay", worst("store", used("store", shared("outbox_following")))},
				{"{{store}} triggers", worst("store", used("store", "clamp_max("+shared("outbox_caches_missing_triggers")+", 1)"))},
				{"{{store}} cache names", worst("store", used("store", "clamp_max("+shared("outbox_unused_caches")+", 1)"))},
			},
		},
		{
			title: "Outbox: lag", unit: units.Seconds, advice: "the-outbox-is-behind", help: "The age of the oldest row that Redis lacks.",
			queries: []query{{"{{store}}", worst("store", used("store", shared("outbox_lag_seconds")))}},
		},
		{
			title: "Outbox: backlog", unit: units.Short, advice: "the-outbox-is-behind", help: "Rows that Redis lacks.",
			queries: []query{{"{{store}}", worst("store", used("store", shared("outbox_backlog_rows")))}},
		},
		{
			title: "Outbox: changes", unit: perSecond, advice: "the-outbox-has-useless-rows",
			help: "Only the relay counts the relayed and the bad ones, so choose every instance.",
			queries: []query{
				{"{{store}} recorded", worst("store", used("store", rate(shared("outbox_changes_total"))))},
				{"{{store}} relayed", sum("store", used("store", rate(shared("outbox_relayed_rows_total"))))},
				{"{{store}} bad", sum("store", used("store", rate(shared("outbox_bad_rows_total"))))},
			},
		},
	}},
	{"Reads and L1", 3, []panel{
		{
			title: "Reads by source", unit: perSecond, stacked: true, help: "Each read is counted once.",
			queries: []query{{"{{source}}", sum("source", rate(of("reads_total")))}},
		},
		{
			title: "Reads without a fresh answer", unit: perSecond, stacked: true, advice: "reads-are-refused",
			help:    "Some stale answers are normal: they are served while a value is rebuilt.",
			queries: []query{{"{{outcome}}", sum("outcome", rate(of("reads_total", `outcome!~"fresh|not_found|peek_miss"`)))}},
		},
		{
			title: "Hit ratio", unit: ratio, advice: "the-hit-ratio-is-falling", help: "Reads answered by L1, the filter or Redis.",
			queries: []query{
				{"{{cache}}", perCache("reads_total", `source=~"l1|filter|l2"`) + " / " + wanted},
				{"{{cache}} L1", perCache("reads_total", `source="l1"`) + " / " + wanted},
			},
		},
		{
			title: "L1 memory", unit: units.BytesIEC, help: "On the fullest instance.",
			queries: []query{{"{{cache}}", worst("cache", of("l1_bytes"))}, {"{{cache}} ceiling", worst("cache", of("l1_max_bytes"))}},
		},
		{
			title: "L1 entries", unit: units.Short, help: "On the fullest instance.",
			queries: []query{{"{{cache}}", worst("cache", of("l1_entries"))}},
		},
		{
			title: "L1 evictions", unit: perSecond, advice: "the-hit-ratio-is-falling", help: "Entries dropped to make room.",
			queries: []query{{"{{cache}}", perCache("l1_evictions_total")}},
		},
	}},
	{"Limiter", 4, []panel{
		{
			title: "Use on the busiest instance", unit: ratio, advice: "too-many-misses",
			help: "Each instance has its own ceiling, or its share of a budget. Slots that fill before the rate does mean slow loads.",
			queries: []query{
				{"{{limiter}} rate", worst("limiter", used("limiter", rate(shared("limiter_loads_total"))+" / "+shared("limiter_max_loads_per_second")))},
				{"{{limiter}} slots", worst("limiter", used("limiter", shared("limiter_in_flight")+" / "+shared("limiter_max_in_flight")))},
			},
		},
		{
			title: "Queue", unit: units.Short, help: "Loads waiting for a place, on the busiest instance.",
			queries: []query{{"{{limiter}}", worst("limiter", used("limiter", shared("limiter_queued")))}},
		},
		{
			title: "Refusals", unit: perSecond, advice: "reads-are-refused",
			help:    "Callers in the demand lane had nothing to serve. The spare lane is for refreshes and warm-up.",
			queries: []query{{"{{limiter}} {{lane}}", sum("limiter, lane", used("limiter", rate(shared("limiter_refusals_total"))))}},
		},
		{
			title: "Keys in a load", unit: units.Short, help: "With LoadMany, keys that wait for the limiter leave together.",
			queries: []query{{"{{cache}} average", perCache("load_batch_keys_sum") + " / " + perCache("load_batch_keys_count")}},
		},
	}},
	{"Fleet", 4, []panel{
		{
			title: "Loads and budget", unit: perSecond, advice: "too-many-misses",
			help: "The loads of the chosen instances, and the budget of the whole fleet. It needs a limiter from Store.Limiter.",
			queries: []query{
				{"{{limiter}} loads", sum("limiter", used("limiter", rate(shared("limiter_loads_total"))))},
				{"{{budget}} budget", worst("budget", used("limiter", shared("budget_max_loads_per_second")))},
			},
		},
		{
			title: "Members", unit: units.Short, advice: "a-share-is-frozen",
			help: "A member whose share is frozen cannot use Redis, and keeps its equal part.",
			queries: []query{
				{"{{budget}} members", worst("budget", used("limiter", shared("budget_members")))},
				{"{{budget}} frozen", sum("budget", used("limiter", shared("budget_frozen")))},
			},
		},
		{
			title: "Largest share", unit: ratio, help: "A busy instance borrows from idle ones.",
			queries: []query{{"{{budget}} {{resource}}", worst("budget, resource", used("limiter", shared("budget_share_ratio")))}},
		},
		{
			title: "Adaptive limit", unit: units.Short, advice: "the-database-is-sick",
			help:    "The sum over the chosen instances. It falls while the database is congested, and needs Adaptive.",
			queries: []query{{"{{limiter}}", sum("limiter", used("limiter", shared("limiter_adaptive_limit")))}},
		},
	}},
	{"Replica", 2, []panel{
		{
			title: "Reads by database", unit: perSecond, stacked: true, advice: "the-replica-is-not-used",
			help:    "A load goes to the primary unless the replica has caught up. It needs a fence from package replica.",
			queries: []query{{"{{fence}} {{source}}", sum("fence, source", used("fence", rate(shared("replica_reads_total"))))}},
		},
		{
			title: "Replica: state", advice: "the-replica-is-not-used", help: "Trouble on any instance, at its last load.",
			states: []state{{"ok", "green"}, {"trouble", "red"}},
			queries: []query{
				{"{{fence}} caught up", worst("fence", used("fence", shared("replica_behind")))},
				{"{{fence}} answering", worst("fence", used("fence", shared("replica_failing")))},
			},
		},
	}},
	{"Redis", 4, []panel{
		{
			title: "Time for a round trip", unit: units.Seconds, help: "A store is named after the first cache that uses it.",
			queries: quantiles("store", used("store", rate(shared("redis_round_trip_duration_seconds_bucket")))),
		},
		{
			title: "Round trips and their operations", unit: perSecond, help: "Concurrent operations share a round trip.",
			queries: []query{
				{"{{store}} round trips", sum("store", used("store", rate(shared("redis_round_trip_operations_count"))))},
				{"{{store}} operations", sum("store", used("store", rate(shared("redis_round_trip_operations_sum"))))},
			},
		},
		{
			title: "Feed, deletes and bypass", advice: "the-feed-is-down", help: "Trouble on any instance.",
			states: []state{{"ok", "green"}, {"trouble", "red"}},
			queries: []query{
				{"{{store}} {{redis_node}} feed", worst("store, redis_node", used("store", "1 - "+shared("feed_up")))},
				{"{{store}} {{redis_node}} deletes", worst("store, redis_node", used("store", shared("redis_read_only")))},
				{"{{store}} bypass", worst("store", used("store", shared("redis_bypassed")))},
			},
		},
		{
			title: "Breaker recoveries and feed gaps", unit: perSecond, advice: "a-breaker-is-flapping",
			help: "These catch the flaps that fall between two scrapes.",
			queries: []query{
				{"{{cache}} loader breaker", perCache("breaker_transitions_total", `breaker="loader"`, `state="closed"`)},
				// A Redis breaker's transitions are under the cache that names its store.
				{"{{store}} Redis breaker", sum("store", used("store", `label_replace(`+
					rate(shared("breaker_transitions_total", `breaker="redis"`, `state="closed"`))+`, "store", "$1", "cache", "(.+)")`))},
				{"{{store}} feed", sum("store", used("store", rate(shared("feed_gaps_total"))))},
			},
		},
		{
			title: "Journal depth", unit: units.Short, advice: "the-journal-is-not-draining",
			help:    "Invalidations that Redis has not acknowledged.",
			queries: []query{{"{{cache}}", sum("cache", of("journal_depth"))}},
		},
		{
			title: "Journal age", unit: units.Seconds, advice: "the-journal-is-not-draining",
			help:    "The oldest undelivered invalidation.",
			queries: []query{{"{{cache}}", worst("cache", of("journal_age_seconds"))}},
		},
		{
			title: "Lease waits", unit: perSecond, help: "Flights that waited for another process's load.",
			queries: []query{{"{{cache}}", perCache("lease_waits_total")}},
		},
		{
			title: "Limits exceeded", unit: perSecond, help: "Values that are too large or cannot be stored, journals over MaxJournal, and misses for tags over MaxTags.",
			queries: []query{
				{"{{cache}} oversized values", perCache("oversized_values_total")},
				{"{{cache}} unstorable values", perCache("unstorable_values_total")},
				{"{{cache}} journal overflows", perCache("journal_overflows_total")},
				{"{{cache}} forgotten tag misses", perCache("forgotten_tag_misses_total")},
			},
		},
	}},
	{"Filter", 3, []panel{
		{
			title: "Filter state", advice: "the-filter-is-void", help: "The worst state among the instances.",
			states:  []state{{"in sync", "green"}, {"behind", "orange"}, {"void", "red"}},
			queries: []query{{"{{cache}}", stateOf("filter_state", "cache", "behind", "void")}},
		},
		{
			title: "Filter fill", unit: ratio, help: "Bits that are set: about a half at capacity.",
			queries: []query{{"{{cache}}", worst("cache", of("filter_fill_ratio"))}},
		},
		{
			title: "Filter builds and healed keys", unit: perSecond, advice: "the-filter-healed-a-key",
			help: "A healed key is a row that was inserted without Invalidate.",
			queries: []query{
				{"{{cache}} healed", perCache("filter_healed_keys_total")},
				{"{{cache}} builds {{outcome}}", sum("cache, outcome", rate(of("filter_builds_total")))},
			},
		},
	}},
}
