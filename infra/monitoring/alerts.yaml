# Each alert has an entry under its name in docs/guides/monitoring.md.
# Every process reports the same backlog, replicas and storage, so those take `max`, never `sum`.
groups:
  - name: baton
    rules:
      - alert: BatonBrokerUnreachable
        expr: min by (namespace) (baton_broker_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Baton process gets no answer from NATS JetStream.

      - alert: BatonBrokerFilling
        expr: max by (namespace) (baton_broker_used_bytes / baton_broker_limit_bytes) > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: NATS is {{ $value | humanizePercentage }} full, and will soon refuse new tasks.

      - alert: BatonServiceMissing
        expr: |
          max by (namespace, service) (baton_replicas) == 0
          unless max by (namespace, service) (baton_backlog_batons) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} is running.

      - alert: BatonQueueStalled
        expr: |
          max by (namespace, service, pool) (baton_backlog_oldest_seconds{service!="recorder"}) > 900
          unless sum by (namespace, service, pool) (rate(baton_hop_seconds_count[15m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }} pool {{ $labels.pool }} has work and finishes none of it.

      - alert: BatonRecorderLagging
        expr: max by (namespace) (baton_backlog_oldest_seconds{service="recorder"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The database is {{ $value | humanizeDuration }} behind the tasks.

      - alert: BatonTasksFailing
        expr: |
          sum by (namespace) (increase(baton_tasks_total{state="failed"}[15m]))
            / sum by (namespace) (increase(baton_tasks_total[15m])) > 0.2
          and sum by (namespace) (increase(baton_tasks_total{state="failed"}[15m])) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of tasks fail."

      - alert: BatonRedeliveries
        expr: sum by (namespace, service, pool) (increase(baton_redeliveries_total[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Workers of the {{ $labels.service }} pool {{ $labels.pool }} keep losing batons.

      - alert: BatonDeadLetters
        expr: sum by (namespace) (increase(baton_dead_letters_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages were set aside as unusable in the last hour.

      - alert: BatonModelEndpointDown
        expr: |
          max by (namespace, model, endpoint) (baton_model_endpoint_healthy) == 0
          and on (namespace, model, endpoint) rate(baton_model_setbacks_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The model {{ $labels.model }} gets no answers from {{ $labels.endpoint }}.

      - alert: BatonModelCallsFailing
        expr: |
          sum by (namespace, model) (rate(baton_model_calls_total{outcome="failed"}[10m]))
            / sum by (namespace, model) (rate(baton_model_calls_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to the model {{ $labels.model }} fail."

      - alert: BatonWebhookFailing
        expr: max by (namespace, webhook) (baton_webhook_backlog_oldest_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An event has waited {{ $value | humanizeDuration }} for the webhook {{ $labels.webhook }}.
