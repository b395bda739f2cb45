# For promtool test rules. In each test the server "bad" should alert, once it has been so for long enough, and no other.
rule_files: [alerts.yaml]
tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: 1 1 0x20}
      - {series: 'penstock_connections_capacity{instance="bad"}', values: 9 9 stale}
      - {series: 'up{instance="restarted"}', values: 1 1 0 0 1x20}
      - {series: 'penstock_connections_capacity{instance="restarted"}', values: 9 9 stale _ 9x20}
      - {series: 'up{instance="another program"}', values: 0x20}
    alert_rule_test:
      - {alertname: PenstockDown, eval_time: 4m}
      - alertname: PenstockDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad does not answer
              description: Prometheus cannot scrape this server. Read the end of its log, since it exits when its device fails.

  - name: failing and refusing
    interval: 1m
    input_series:
      - {series: 'penstock_requests_total{instance="bad", code="OK"}', values: 0+70x20}
      - {series: 'penstock_requests_total{instance="bad", code="INTERNAL"}', values: 0+5x20}
      - {series: 'penstock_requests_total{instance="bad", code="NOT_READY"}', values: 0+5x20}
      - {series: 'penstock_requests_total{instance="bad", code="QUEUE_FULL"}', values: 0+10x20}
      - {series: 'penstock_requests_total{instance="bad", code="QUEUE_TIMEOUT"}', values: 0+10x20}
      - {series: 'penstock_requests_total{instance="misused", code="INVALID_REQUEST"}', values: 0+100x20}
      - {series: 'penstock_requests_total{instance="misused", code="INTERNAL"}', values: 0+1x20}
      - {series: 'penstock_requests_total{instance="misused", code="QUEUE_FULL"}', values: 0+1x20}
      - {series: 'penstock_requests_total{instance="idle", code="INTERNAL"}', values: 3x20}
    alert_rule_test:
      - {alertname: PenstockFailingCalls, eval_time: 9m}
      - {alertname: PenstockRefusingCalls, eval_time: 9m}
      - alertname: PenstockFailingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad fails 10% of its calls
              description: Calls end with INTERNAL or NOT_READY. Read the error field in the log, and check any reward server.
      - alertname: PenstockRefusingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad refuses 20% of its calls
              description: Its queue, request memory or connections are full. Add replicas, or slow the busiest caller.

  - name: slow queue
    interval: 1m
    input_series:
      - {series: 'penstock_queue_time_seconds_bucket{instance="bad", role="generator", le="5"}', values: 0+90x20}
      - {series: 'penstock_queue_time_seconds_bucket{instance="bad", role="generator", le="10"}', values: 0+100x20}
      - {series: 'penstock_queue_time_seconds_bucket{instance="bad", role="generator", le="+Inf"}', values: 0+100x20}
      - {series: 'penstock_queue_time_seconds_bucket{instance="busy", role="generator", le="5"}', values: 0+99x20}
      - {series: 'penstock_queue_time_seconds_bucket{instance="busy", role="generator", le="10"}', values: 0+100x20}
      - {series: 'penstock_queue_time_seconds_bucket{instance="busy", role="generator", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: PenstockSlowQueue, eval_time: 14m}
      - alertname: PenstockSlowQueue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, role: generator, severity: warning}
            exp_annotations:
              summary: Requests wait for the generator model on bad
              description: One in twenty waits over 5 s to start. If penstock_kv_usage_ratio is near 1, add KV pages; otherwise add replicas.

  - name: scorers
    interval: 1m
    input_series:
      - {series: 'penstock_veto_failures_total{instance="bad", scorer="safety"}', values: 0+1x20}
      - {series: 'penstock_scorers_skipped_total{instance="bad", scorer="cheer"}', values: 0+1x20}
      - {series: 'penstock_veto_failures_total{instance="once", scorer="safety"}', values: 0x17 1x3}
    alert_rule_test:
      - {alertname: PenstockScorerFailing, eval_time: 9m}
      - alertname: PenstockScorerFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, scorer: safety, severity: warning}
            exp_annotations:
              summary: The scorer safety keeps failing on bad
              description: &scorer Replies are vetoed unread, or ranked without it. Read scorer_error in the log, and check the scorer's server.
          - exp_labels: {instance: bad, scorer: cheer, severity: warning}
            exp_annotations:
              summary: The scorer cheer keeps failing on bad
              description: *scorer

  - name: records
    interval: 1m
    input_series:
      - {series: 'penstock_record_lines_lost_total{instance="bad", kind="feedback"}', values: 0x4 2x20}
      - {series: 'penstock_record_lines_lost_total{instance="good", kind="feedback"}', values: 0x25}
    alert_rule_test:
      - {alertname: PenstockLosingRecords, eval_time: 4m}
      - alertname: PenstockLosingRecords
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, kind: feedback, severity: warning}
            exp_annotations:
              summary: bad has lost feedback lines of its record
              description: The store is slow, full or absent. Read the log's warning, and check the space and permissions of --record.
      - {alertname: PenstockLosingRecords, eval_time: 20m}
