# Prometheus rules for penstock. Each alert is of one server, and keeps the labels of its scrape.
# List this file under rule_files, or put its groups in a PrometheusRule's spec.
groups:
  - name: penstock
    rules:
      # The second line finds our servers among the targets, whatever their job is called.
      - alert: PenstockDown
        expr: |
          up == 0
          and last_over_time(penstock_connections_capacity[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Prometheus cannot scrape this server. Read the end of its log, since it exits when its device fails.

      - alert: PenstockFailingCalls
        expr: |
          sum without (code) (rate(penstock_requests_total{code=~"INTERNAL|NOT_READY"}[5m]))
          / sum without (code) (rate(penstock_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls"
          description: Calls end with INTERNAL or NOT_READY. Read the error field in the log, and check any reward server.

      - alert: PenstockRefusingCalls
        expr: |
          sum without (code) (rate(penstock_requests_total{code=~"QUEUE_FULL|QUEUE_TIMEOUT"}[5m]))
          / sum without (code) (rate(penstock_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its calls"
          description: Its queue, request memory or connections are full. Add replicas, or slow the busiest caller.

      - alert: PenstockSlowQueue
        expr: histogram_quantile(0.95, rate(penstock_queue_time_seconds_bucket[5m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait for the {{ $labels.role }} model on {{ $labels.instance }}"
          description: One in twenty waits over 5 s to start. If penstock_kv_usage_ratio is near 1, add KV pages; otherwise add replicas.

      - alert: PenstockScorerFailing
        expr: |
          rate(penstock_veto_failures_total[5m]) > 0
          or rate(penstock_scorers_skipped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The scorer {{ $labels.scorer }} keeps failing on {{ $labels.instance }}"
          description: Replies are vetoed unread, or ranked without it. Read scorer_error in the log, and check the scorer's server.

      - alert: PenstockLosingRecords
        expr: increase(penstock_record_lines_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.kind }} lines of its record"
          description: The store is slow, full or absent. Read the log's warning, and check the space and permissions of --record.
