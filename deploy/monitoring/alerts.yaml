# Prometheus rules for gateways. docs/monitoring.md says what to do about each alert.
# Replicas report the same mailboxes and links, so those are taken without their instance.
groups:
  - name: uai-gateway
    rules:
      - alert: GatewayDown
        expr: up == 0 and on (job, instance) last_over_time(uai_gateway_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The gateway at {{ $labels.instance }} does not answer."}

      - alert: GatewayStoreUnavailable
        expr: uai_store_available == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store of {{ $labels.instance }} is unavailable, so all mail is refused."}

      - alert: GatewayMailboxNearlyFull
        expr: max without (instance, pod) (uai_mailbox_fill_ratio) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The mailbox of {{ $labels.agent }}, or a sender's share of it, is {{ $value | humanizePercentage }} full."}

      - alert: GatewayMailWaits
        expr: max without (instance, pod) (uai_mailbox_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Mail for {{ $labels.agent }} has waited for {{ $value | humanizeDuration }}."}

      - alert: GatewayDeadLetters
        expr: sum without (instance, pod) (increase(uai_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Mail has become dead letters."}

      - alert: GatewayDeliveriesDeclined
        expr: >-
          sum without (instance, pod) (rate(uai_messages_declined_total[10m]))
          > 0.1 * sum without (instance, pod) (rate(uai_messages_delivered_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Receivers refuse more than a tenth of their deliveries."}

      - alert: GatewayMessagesRefused
        expr: >-
          sum without (instance, pod, of) (rate(uai_refused_total{of="message"}[10m]))
          > ignoring (class) group_left () 0.1 * sum without (instance, pod) (rate(uai_messages_accepted_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "More than one message is refused as {{ $labels.class }} for every ten that are accepted."}

      - alert: GatewayCallersRefused
        expr: sum without (instance, pod) (rate(uai_refused_total{of!="message", class=~"not_authorized|tls_handshake|busy"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Every few seconds a {{ $labels.of }} is refused as {{ $labels.class }}."}

      - alert: GatewayAcceptsSlowly
        expr: histogram_quantile(0.99, rate(uai_accept_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "At {{ $labels.instance }}, one message in a hundred takes {{ $value | humanizeDuration }} to reach the disk."}

      - alert: GatewayPeerDown
        expr: min without (instance, pod) (uai_peer_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "There is no link to the peer {{ $labels.peer }}."}

      - alert: GatewayCertificateDue
        expr: uai_certificate_renewal_due == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A certificate ({{ $labels.of }}) at {{ $labels.instance }} is due for renewal."}

      - alert: GatewayCertificateExpires
        expr: uai_certificate_expiry_timestamp_seconds - time() < 3 * 86400 and uai_certificate_renewal_due == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A certificate ({{ $labels.of }}) at {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."}

      - alert: GatewayReloadFailed
        expr: uai_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The settings of {{ $labels.instance }} do not load, so it runs on older ones and would not start again."}
