# Alerts for cache-layer. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: cache-layer
    rules:
      - alert: CacheAnswersWrongly
        expr: sum by (job, route, result) (increase(cache_layer_comparisons_total{result=~"missing-purge|leak|wrong-value"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An entry of {{ $labels.route }} was wrong ({{ $labels.result }}). The admin page and the log explain it."

      - alert: CacheBreakerOpen
        expr: max by (job, route) (cache_layer_breaker_open) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.route }} is open: check the origin."

      # A series that is new has no increase yet, so it counts in full: a node may start into a stampede.
      - alert: CacheShedsRequests
        expr: |
          sum by (job, route) (
            (cache_layer_requests_total{outcome="shed"} unless cache_layer_requests_total offset 5m)
              or increase(cache_layer_requests_total{outcome="shed"}[5m])
          ) / sum by (job, route) (
            (cache_layer_requests_total unless cache_layer_requests_total offset 5m)
              or increase(cache_layer_requests_total[5m])
          ) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The guard answers {{ $value | humanizePercentage }} of {{ $labels.route }} with 503."

      - alert: CacheLoadsFail
        expr: |
          sum by (job, route) (rate(cache_layer_failed_loads_total[5m]))
            / sum by (job, route) (rate(cache_layer_loads_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads of {{ $labels.route }} fail. Stale entries may hide it from clients."

      - alert: CacheOriginSaturated
        expr: sum by (job, instance) (cache_layer_origin_queued) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Loads on {{ $labels.instance }} keep waiting for the origin limit."

      - alert: CacheSecondTierAway
        expr: cache_layer_second_tier_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} caches without Redis or its disk. Its log has the cause."

      - alert: CacheSecondTierFull
        expr: |
          sum by (job) (increase(cache_layer_second_tier_refusals_total[5m])) > 0
            or sum by (job) (increase(cache_layer_lost_leases_total[15m])) > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The backend refuses writes or evicts leases, so nodes load for themselves. It is probably full: the log has the cause."

      - alert: CachePurgesUndelivered
        expr: cache_layer_queued_purges > 0 and cache_layer_second_tier_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds purges that no other node has heard. A restart would lose them."

      - alert: CacheMostlyBypassed
        expr: |
          sum by (job, route) (rate(cache_layer_requests_total{outcome=~"bypass|pass", reason!~"method|off|shadow"}[15m]))
            / (sum by (job, route) (rate(cache_layer_requests_total[15m])) > 1) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Almost nothing of {{ $labels.route }} is cached. The `reason` label says why."

      - alert: CacheFollowerBehind
        expr: cache_layer_follower_lag_seconds > 10 # the default max_staleness
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is behind PostgreSQL, so followed entries are fresh for max_staleness at most. Its log has the cause."

      - alert: CacheSlotKeepsLog
        expr: max by (job, slot) (cache_layer_follower_retained_bytes) > 2 * 1024 ^ 3 # well below max_slot_wal_keep_size
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The slot {{ $labels.slot }} keeps {{ $value | humanize1024 }}B of log on the database's disk."

      - alert: CacheFollowedTableChanged
        expr: max by (job, slot) (cache_layer_follower_faults) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A table no longer fits its tags, so they are purged all at once. The reading node's log has the remedy."
