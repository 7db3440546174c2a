# For promtool test rules. There is a sample a minute. In each group, the
# instances that are not named in exp_samples are near misses, and stay quiet.
rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - name: a dead Redis alerts once, for all its caches and its feed
    interval: 1m
    input_series:
      - { series: 'tiercache_breaker_state{instance="down", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 1 1 0 0 0 1 }
      - { series: 'tiercache_breaker_state{instance="down", breaker="redis", state="closed", cache="b", redis_node="r"}', values: 1 1 0 0 0 1 }
      - { series: 'tiercache_feed_up{instance="down", store="a", redis_node="r"}', values: 1 1 0 0 0 1 }
      - { series: 'tiercache_breaker_state{instance="blip", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 1 1 0 1 1 1 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="TiercacheRedisBreakerNotClosed", instance="down"}', value: 1 }
      - { expr: *firing, eval_time: 2m }
      - { expr: *firing, eval_time: 5m }

  - name: a database that no load has tried since it failed
    interval: 1m
    input_series:
      - { series: 'tiercache_breaker_state{instance="failing", cache="a", breaker="loader", state="closed"}', values: 0x10 }
      - { series: 'tiercache_loads_total{instance="failing", cache="a", outcome="error"}', values: 20+1x10 }
      - { series: 'tiercache_reads_total{instance="failing", cache="a", source="none", outcome="overloaded"}', values: 9x10 }
      - { series: 'tiercache_breaker_state{instance="untried", cache="a", breaker="loader", state="closed"}', values: 0x10 }
      - { series: 'tiercache_loads_total{instance="untried", cache="a", outcome="error"}', values: 0 20x9 }
      - { series: 'tiercache_reads_total{instance="untried", cache="a", source="none", outcome="overloaded"}', values: 0 9x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="TiercacheLoaderBreakerNotClosed", instance="failing"}', value: 1 }

  - name: a failing database
    interval: 1m
    input_series:
      - { series: 'tiercache_breaker_state{instance="down", breaker="loader", state="closed"}', values: 1 1 0 0 0 1 }
      - { series: 'tiercache_breaker_state{instance="blip", breaker="loader", state="closed"}', values: 1 1 0 1 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="TiercacheLoaderBreakerNotClosed", instance="down"}', value: 1 }
      - { expr: *firing, eval_time: 5m }

  - name: a breaker that flaps between scrapes
    interval: 1m
    input_series:
      - { series: 'tiercache_breaker_transitions_total{instance="flapping", state="closed"}', values: 0+1x10 10x15 }
      - { series: 'tiercache_breaker_transitions_total{instance="one-outage", state="closed"}', values: 0x8 1x16 }
      - { series: 'tiercache_breaker_transitions_total{instance="one-outage", state="open"}', values: 0+60x8 480x16 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="TiercacheBreakerFlapping", instance="flapping"}', value: 1 }
      - { expr: *firing, eval_time: 25m }

  - name: refused reads
    interval: 1m
    input_series:
      - { series: 'tiercache_reads_total{instance="many", source="l1", outcome="fresh"}', values: 0+6000x15 }
      - { series: 'tiercache_reads_total{instance="many", source="none", outcome="overloaded"}', values: 0+120x6 720x8 }
      - { series: 'tiercache_reads_total{instance="few", source="l1", outcome="fresh"}', values: 0+6000x15 }
      - { series: 'tiercache_reads_total{instance="few", source="none", outcome="overloaded"}', values: 0+30x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TiercacheReadsRefused", instance="many"}', value: 1 }
      - { expr: *firing, eval_time: 10m }

  - name: a hit ratio that falls
    interval: 1m
    input_series:
      - { series: 'tiercache_reads_total{instance="falling", source="l1", outcome="fresh"}', values: 0+6000x70 424200+4200x20 }
      - { series: 'tiercache_reads_total{instance="falling", source="loader", outcome="fresh"}', values: 0x70 1800+1800x20 }
      - { series: 'tiercache_reads_total{instance="always-low", source="l2", outcome="fresh"}', values: 0+3000x90 }
      - { series: 'tiercache_reads_total{instance="always-low", source="loader", outcome="fresh"}', values: 0+3000x90 }
      - { series: 'tiercache_reads_total{instance="idle", source="l1", outcome="fresh"}', values: 0+60x70 4200x20 }
      - { series: 'tiercache_reads_total{instance="idle", source="loader", outcome="fresh"}', values: 0x70 60+60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 70m }
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="TiercacheHitRatioFalling", instance="falling"}', value: 1 }

  - name: unknown keys
    interval: 1m
    input_series:
      - { series: 'tiercache_reads_total{instance="filtered", source="l1", outcome="fresh"}', values: 0+6000x15 }
      - { series: 'tiercache_reads_total{instance="filtered", source="filter", outcome="not_found"}', values: 0+6000x6 36000x8 }
      - { series: 'tiercache_reads_total{instance="refused", source="l1", outcome="fresh"}', values: 0+600000x15 }
      - { series: 'tiercache_reads_total{instance="refused", source="none", outcome="overloaded"}', values: 0+600x6 3600x8 }
      - { series: 'tiercache_load_not_found_keys_total{instance="refused"}', values: 0+540x6 3240x8 }
      - { series: 'tiercache_load_batch_keys_sum{instance="refused"}', values: 0+600x15 }
      - { series: 'tiercache_reads_total{instance="small-share", source="l1", outcome="fresh"}', values: 0+60000x15 }
      - { series: 'tiercache_reads_total{instance="small-share", source="loader", outcome="not_found"}', values: 0+3000x15 }
      - { series: 'tiercache_reads_total{instance="small-share", source="none", outcome="overloaded"}', values: 0x15 }
      - { series: 'tiercache_load_not_found_keys_total{instance="small-share"}', values: 0+3000x15 }
      - { series: 'tiercache_load_batch_keys_sum{instance="small-share"}', values: 0+3000x15 }
      - { series: 'tiercache_reads_total{instance="slow", source="loader", outcome="not_found"}', values: 0+600x15 }
      - { series: 'tiercache_reads_total{instance="one-missing-key", source="l1", outcome="not_found"}', values: 0+60000x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TiercacheUnknownKeyFlood", instance="filtered"}', value: 1 }
          - { labels: '{alertname="TiercacheUnknownKeyFlood", instance="refused"}', value: 1 }
      - { expr: *firing, eval_time: 10m }

  - name: a journal that does not drain
    interval: 1m
    input_series:
      - { series: 'tiercache_journal_age_seconds{instance="stuck"}', values: 0 30 90 150 0 }
      - { series: 'tiercache_journal_age_seconds{instance="busy"}', values: 0 1 20 2 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="TiercacheJournalNotDraining", instance="stuck"}', value: 1 }
      - { expr: *firing, eval_time: 4m }

  - name: a feed that is down while Redis answers
    interval: 1m
    input_series:
      - { series: 'tiercache_feed_up{instance="deaf", store="a", redis_node="r"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_breaker_state{instance="deaf", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 1x4 }
      - { series: 'tiercache_feed_up{instance="blip", store="a", redis_node="r"}', values: 1 0 1 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="TiercacheFeedDown", instance="deaf"}', value: 1 }
      - { expr: *firing, eval_time: 4m }

  - name: forgotten tags
    interval: 1m
    input_series:
      - { series: 'tiercache_forgotten_tag_misses_total{instance="over"}', values: 0+50x10 500x5 }
      - { series: 'tiercache_forgotten_tag_misses_total{instance="one-wave"}', values: 0 0 900x13 }
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="TiercacheTagsForgotten", instance="over"}', value: 1 }
      - { expr: *firing, eval_time: 4m }
      - { expr: *firing, eval_time: 14m }

  - name: a void filter
    interval: 1m
    input_series:
      - { series: 'tiercache_filter_state{instance="void", state="void"}', values: 1x12 0 }
      - { series: 'tiercache_filter_state{instance="building", state="void"}', values: 1x5 0x7 }
      - { series: 'tiercache_filter_state{instance="building", state="in_sync"}', values: 0x5 1x7 }
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="TiercacheFilterVoid", instance="void"}', value: 1 }
      - { expr: *firing, eval_time: 5m }
      - { expr: *firing, eval_time: 13m }

  - name: a healed key
    interval: 1m
    input_series:
      - { series: 'tiercache_filter_healed_keys_total{instance="healed"}', values: 0x4 1x20 }
      - { series: 'tiercache_filter_healed_keys_total{instance="long-ago"}', values: 3x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TiercacheFilterHealedKey", instance="healed"}', value: 1 }
      - { expr: *firing, eval_time: 25m }

  - name: a frozen share
    interval: 1m
    input_series:
      - { series: 'tiercache_budget_frozen{instance="cut-off"}', values: 1x7 0 }
      - { series: 'tiercache_budget_frozen{instance="blip"}', values: 1x2 0x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="TiercacheShareFrozen", instance="cut-off"}', value: 1 }
      - { expr: *firing, eval_time: 8m }

  - name: wrong answers
    interval: 1m
    input_series:
      - { series: 'tiercache_audit_samples_total{instance="wrong", outcome="wrong"}', values: 0x4 1x20 }
      - { series: 'tiercache_audit_samples_total{instance="long-ago", outcome="wrong"}', values: 3x25 }
      - { series: 'tiercache_audit_samples_total{instance="long-ago", outcome="right"}', values: 0+300x25 }
      - { series: 'tiercache_audit_samples_total{instance="long-ago", outcome="skipped"}', values: 0+30x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TiercacheWrongAnswers", instance="wrong"}', value: 1 }
      - { expr: *firing, eval_time: 4m }
      - { expr: *firing, eval_time: 25m }

  - name: an outbox that is behind, unless another alert explains it
    interval: 1m
    input_series:
      - { series: 'tiercache_outbox_lag_seconds{instance="slow", store="a"}', values: 0 20 50 80 0 }
      - { series: 'tiercache_outbox_failing{instance="slow", store="a"}', values: 0x4 }
      - { series: 'tiercache_breaker_state{instance="slow", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 1x4 }
      - { series: 'tiercache_outbox_has_relay{instance="no-relay", store="a"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_outbox_lag_seconds{instance="long-transaction", store="a"}', values: 0 0 300 0 0 }
      - { series: 'tiercache_outbox_lag_seconds{instance="busy", store="a"}', values: 5x4 }
      - { series: 'tiercache_outbox_has_relay{instance="takeover", store="a"}', values: 1 1 0 1 1 }
      - { series: 'tiercache_outbox_lag_seconds{instance="redis-down", store="a"}', values: 0 20 50 80 0 }
      - { series: 'tiercache_outbox_has_relay{instance="redis-down", store="a"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_breaker_state{instance="redis-down", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_outbox_lag_seconds{instance="other-redis-down", store="a"}', values: 0 20 50 80 0 }
      - { series: 'tiercache_breaker_state{instance="other-redis-down", breaker="redis", state="closed", cache="b", redis_node="s"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_outbox_has_relay{instance="failing", store="a"}', values: 1 0 0 0 1 }
      - { series: 'tiercache_outbox_failing{instance="failing", store="a"}', values: 0 1 1 1 0 }
      - { series: 'tiercache_outbox_failing{instance="blip", store="a"}', values: 0 0 1 0 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="TiercacheOutboxBehind", instance="slow"}', value: 1 }
          - { labels: '{alertname="TiercacheOutboxBehind", instance="no-relay"}', value: 1 }
          - { labels: '{alertname="TiercacheRedisBreakerNotClosed", instance="redis-down"}', value: 1 }
          - { labels: '{alertname="TiercacheRedisBreakerNotClosed", instance="other-redis-down"}', value: 1 }
          - { labels: '{alertname="TiercacheOutboxBehind", instance="other-redis-down"}', value: 1 }
          - { labels: '{alertname="TiercacheOutboxFailing", instance="failing"}', value: 1 }
      - { expr: *firing, eval_time: 1m }
      - { expr: *firing, eval_time: 4m }

  - name: useless rows in the outbox
    interval: 1m
    input_series:
      - { series: 'tiercache_outbox_unused_caches{instance="misspelt"}', values: 1x10 0x15 }
      - { series: 'tiercache_outbox_unused_caches{instance="deploying"}', values: 1x3 0x22 }
      - { series: 'tiercache_outbox_bad_rows_total{instance="malformed"}', values: 0 1x24 }
      - { series: 'tiercache_outbox_bad_rows_total{instance="long-ago"}', values: 3x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="TiercacheOutboxUselessRows", instance="misspelt"}', value: 1 }
          - { labels: '{alertname="TiercacheOutboxUselessRows", instance="malformed"}', value: 1 }
      - { expr: *firing, eval_time: 3m }
      - { expr: *firing, eval_time: 20m }

  - name: a dead shard hides no alert of another shard, or of another cluster's pod with the same address
    interval: 1m
    input_series:
      - { series: 'tiercache_breaker_state{instance="shards", node="worker", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 0x4 }
      - { series: 'tiercache_feed_up{instance="shards", node="worker", store="a", redis_node="s"}', values: 0x4 }
      - { series: 'tiercache_breaker_state{instance="twin", cluster="east", breaker="redis", state="closed", cache="a", redis_node="r"}', values: 0x4 }
      - { series: 'tiercache_feed_up{instance="twin", cluster="west", store="a", redis_node="r"}', values: 0x4 }
      - { series: 'tiercache_outbox_has_relay{instance="twin", cluster="west", store="a"}', values: 0x4 }
      - { series: 'tiercache_breaker_state{instance="untried", node="worker", cache="a", breaker="loader", state="closed"}', values: 0x4 }
      - { series: 'tiercache_loads_total{instance="untried", node="worker", cache="a", outcome="error"}', values: 9x4 }
      - { series: 'tiercache_reads_total{instance="untried", node="worker", cache="a", outcome="overloaded"}', values: 9x4 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="TiercacheRedisBreakerNotClosed", instance="shards"}', value: 1 }
          - { labels: '{alertname="TiercacheFeedDown", instance="shards"}', value: 1 }
          - { labels: '{alertname="TiercacheRedisBreakerNotClosed", instance="twin"}', value: 1 }
          - { labels: '{alertname="TiercacheFeedDown", instance="twin"}', value: 1 }
          - { labels: '{alertname="TiercacheOutboxBehind", instance="twin"}', value: 1 }

  - name: triggers that stay missing
    interval: 1m
    input_series:
      - { series: 'tiercache_outbox_caches_missing_triggers{instance="dropped"}', values: 0 2 2 2 0 }
      - { series: 'tiercache_outbox_caches_missing_triggers{instance="repaired"}', values: 0 0 2 0 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="TiercacheTriggersMissing", instance="dropped"}', value: 1 }
      - { expr: *firing, eval_time: 4m }

  - name: a replica that takes few of many loads
    interval: 1m
    input_series:
      - { series: 'tiercache_replica_reads_total{instance="behind", source="primary"}', values: 0+900x10 }
      - { series: 'tiercache_replica_reads_total{instance="behind", source="replica"}', values: 0+100x10 }
      - { series: 'tiercache_replica_reads_total{instance="busy", source="primary"}', values: 0+400x10 }
      - { series: 'tiercache_replica_reads_total{instance="busy", source="replica"}', values: 0+600x10 }
      - { series: 'tiercache_replica_reads_total{instance="idle", source="primary"}', values: 0+5x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="TiercacheReplicaNotUsed", instance="behind"}', value: 1 }
      - { expr: *firing, eval_time: 4m }
