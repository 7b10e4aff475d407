# Run with `promtool test rules`.
rule_files: [prometheus-alerts.yml]
tests:
  - name: a healthy cache raises no alert
    interval: 1m
    input_series:
      - {series: 'cache_layer_requests_total{route="/top", outcome="hit", reason="memory"}', values: 0+600x40}
      - {series: 'cache_layer_requests_total{route="/top", outcome="bypass", reason="method"}', values: 0+60000x40}
      - {series: 'cache_layer_requests_total{route="/top", outcome="shed", reason="queue-full"}', values: 0+1x40}
      - {series: 'cache_layer_loads_total{route="/top"}', values: 0+100x40}
      - {series: 'cache_layer_failed_loads_total{route="/top"}', values: 0+1x40}
      - {series: 'cache_layer_breaker_open{route="/top"}', values: 0x40}
      - {series: 'cache_layer_origin_queued{route="/top"}', values: 0x40}
      - {series: cache_layer_second_tier_up, values: 1x40}
      - {series: cache_layer_queued_purges, values: 1x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a cache in every kind of trouble raises all seven
    interval: 1m
    input_series:
      - {series: 'cache_layer_requests_total{route="/top", outcome="bypass", reason="credentials"}', values: 0+600x40}
      - {series: 'cache_layer_requests_total{route="/top", outcome="shed", reason="queue-full"}', values: 0+30x40}
      - {series: 'cache_layer_loads_total{route="/top"}', values: 0+100x40}
      - {series: 'cache_layer_failed_loads_total{route="/top"}', values: 0+20x40}
      - {series: 'cache_layer_breaker_open{route="/top"}', values: 1x40}
      - {series: 'cache_layer_origin_queued{route="/top"}', values: 9x40}
      - {series: cache_layer_second_tier_up, values: 0x40}
      - {series: cache_layer_queued_purges, values: 1x40}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: [{labels: "{}", value: 7}]}
