# Prometheus alert rules for tiercache. Each alert is about one instance, and
# keeps that target's labels. testdata/alerts_test.yml makes each of them fire.
groups:
  - name: tiercache
    rules:
      # A probe moves a breaker from open to half-open, which would reset the
      # timer of an alert on state="open".
      - alert: TiercacheRedisBreakerNotClosed
        expr: min without (cache, state) (tiercache_breaker_state{breaker="redis", state="closed"}) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Redis is not being used.
          description: "{{ $labels.instance }} has stopped calling Redis at {{ $labels.redis_node }}. L1 and the database are answering, within the limiter's ceiling."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#redis-is-down

      # Only a miss can close this breaker, so it may outlast the repair of the database.
      - alert: TiercacheLoaderBreakerNotClosed
        expr: |
          min without (state) (tiercache_breaker_state{breaker="loader", state="closed"}) == 0
          unless ignoring (breaker) (
            sum without (outcome) (increase(tiercache_loads_total{outcome="error"}[5m]))
              + sum without (source, outcome) (increase(tiercache_reads_total{outcome="overloaded"}[5m]))
              == 0
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The database is failing.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} has paused its loads, and can answer only with what it has."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-database-is-sick

      # Every failed probe is a move into "open", so recoveries are counted instead.
      - alert: TiercacheBreakerFlapping
        expr: sum without (state) (increase(tiercache_breaker_transitions_total{state="closed"}[10m])) >= 3
        labels:
          severity: warning
        annotations:
          summary: A breaker keeps opening and closing.
          description: 'The {{ $labels.breaker }} breaker of cache {{ $labels.cache }} on {{ $labels.instance }} has recovered {{ $value | printf "%.0f" }} times in 10 minutes.'
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#a-breaker-is-flapping

      - alert: TiercacheReadsRefused
        expr: |
          sum without (source, outcome) (rate(tiercache_reads_total{outcome="overloaded"}[2m]))
            / sum without (source, outcome) (rate(tiercache_reads_total[2m]))
            > 0.01
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Reads are getting ErrOverloaded.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} is refusing {{ $value | humanizePercentage }} of its reads."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#reads-are-refused

      # A good hit ratio differs from cache to cache, so each is compared with its own past.
      - alert: TiercacheHitRatioFalling
        expr: |
          sum without (source, outcome) (rate(tiercache_reads_total{source=~"l1|filter|l2"}[1h] offset 10m))
            / sum without (source, outcome) (rate(tiercache_reads_total{outcome!~"canceled|peek_miss"}[1h] offset 10m))
          -
          sum without (source, outcome) (rate(tiercache_reads_total{source=~"l1|filter|l2"}[5m]))
            / (sum without (source, outcome) (rate(tiercache_reads_total{outcome!~"canceled|peek_miss"}[5m])) > 10)
          > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The hit ratio is falling.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} misses a further {{ $value | humanizePercentage }} of its reads, compared with the hour before."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-hit-ratio-is-falling

      # The second half is for a flood that the limiter is refusing: those reads
      # never learn that their keys are unknown, but the loads that get through do.
      - alert: TiercacheUnknownKeyFlood
        expr: |
          (sum without (source, outcome) (rate(tiercache_reads_total{outcome="not_found", source!="l1"}[2m])) > 20)
            > 0.25 * sum without (source, outcome) (rate(tiercache_reads_total[2m]))
          or
          rate(tiercache_load_not_found_keys_total[2m]) > 0.5 * rate(tiercache_load_batch_keys_sum[2m])
            and sum without (source, outcome) (rate(tiercache_reads_total{outcome="overloaded"}[2m])) > 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: There is a flood of reads for keys that do not exist.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} is asked for at least {{ $value | humanize }} unknown keys a second."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#penetration

      - alert: TiercacheJournalNotDraining
        expr: tiercache_journal_age_seconds > 60
        labels:
          severity: warning
        annotations:
          summary: Invalidations are not reaching Redis.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} has held an invalidation for {{ $value | humanizeDuration }}. Restarting that process would lose it."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-journal-is-not-draining

      # A dead Redis has an alert of its own.
      - alert: TiercacheFeedDown
        expr: |
          tiercache_feed_up == 0
            unless ignoring (store, cache, breaker, state) tiercache_breaker_state{breaker="redis", state="closed"} == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Other processes' invalidations are not being heard.
          description: "{{ $labels.instance }} is not subscribed to Redis at {{ $labels.redis_node }}, so its L1 may be out of date for up to L1.TTL."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-feed-is-down

      # An eviction of the record of tags costs one wave of misses, which passes.
      - alert: TiercacheTagsForgotten
        expr: rate(tiercache_forgotten_tag_misses_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Unrelated tags are evicting fresh entries.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} loads fresh entries again, because Redis has forgotten which tags were invalidated after them."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#redis-forgets-tags-too-soon

      # Lengthen this if a scan of Bloom.Keys takes longer.
      - alert: TiercacheFilterVoid
        expr: tiercache_filter_state{state="void"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The filter is not being built.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} has no filter, so unknown keys reach the database."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-filter-is-void

      - alert: TiercacheFilterHealedKey
        expr: increase(tiercache_filter_healed_keys_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The filter was hiding a row.
          description: "Cache {{ $labels.cache }} on {{ $labels.instance }} found a row that was inserted without Invalidate. Others may still read as not found."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-filter-healed-a-key

      - alert: TiercacheShareFrozen
        expr: tiercache_budget_frozen == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A process cannot renew its share of the fleet's budget.
          description: "{{ $labels.instance }} cannot get its share of {{ $labels.budget }} from Redis. If other processes can, and the fleet runs no outbox, they have given that share away, and the fleet can exceed its ceiling by it."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#a-share-is-frozen

      # For a cache that relies on its TTL, and so expects some, compare with the count of right ones instead.
      - alert: TiercacheWrongAnswers
        expr: sum without (outcome) (increase(tiercache_audit_samples_total{outcome="wrong"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The cache gave answers that differ from the database.
          description: 'The audit of cache {{ $labels.cache }} on {{ $labels.instance }} found about {{ $value | printf "%.0f" }} in 15 minutes. Some write does not invalidate. The status page says which fields differ.'
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#answers-are-wrong

      # A dead Redis has an alert of its own, and each process then follows the table.
      # A store is named after one of its caches, which is how its breakers are found.
      - alert: TiercacheOutboxBehind
        expr: |
          (tiercache_outbox_lag_seconds > 10 or tiercache_outbox_has_relay == 0)
            unless tiercache_outbox_failing == 1
            unless ignoring (cache, breaker, redis_node, state)
              label_replace(tiercache_breaker_state{breaker="redis", state="closed"} == 0, "store", "$1", "cache", "(.+)")
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The outbox's rows are not reaching Redis in time.
          description: "The outbox of store {{ $labels.store }} on {{ $labels.instance }} is over 10 seconds behind, or has no relay. Old values may be served until it catches up."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-outbox-is-behind

      # The lag cannot show this: it stops moving when the table cannot be read.
      - alert: TiercacheOutboxFailing
        expr: tiercache_outbox_failing == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The outbox is not working.
          description: "{{ $labels.instance }} cannot use the outbox of store {{ $labels.store }}, so old values may be served. Its status page and its log say why."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-outbox-is-failing

      - alert: TiercacheOutboxUselessRows
        expr: tiercache_outbox_unused_caches > 0 or increase(tiercache_outbox_bad_rows_total[15m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rows in the outbox invalidate nothing.
          description: "The relay on {{ $labels.instance }} has found malformed rows, or rows for a cache that no process has. Its log describes them."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-outbox-has-useless-rows

      # Run makes the triggers again within seconds if it may.
      - alert: TiercacheTriggersMissing
        expr: tiercache_outbox_caches_missing_triggers > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A watched table has lost its triggers.
          description: "{{ $value }} caches on {{ $labels.instance }} keep nothing fresh for longer than a second. Its status page names them and the table."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#triggers-are-missing

      - alert: TiercacheReplicaNotUsed
        expr: |
          sum without (source) (rate(tiercache_replica_reads_total{source="primary"}[2m]))
            / (sum without (source) (rate(tiercache_replica_reads_total[2m])) > 1)
            > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Loads are going to the primary.
          description: "{{ $labels.instance }} sends {{ $value | humanizePercentage }} of its loads to the primary, because the replica is behind or cannot be used. Answers stay right."
          runbook_url: https://github.com/tiercache/tiercache/blob/main/docs/runbook.md#the-replica-is-not-used
