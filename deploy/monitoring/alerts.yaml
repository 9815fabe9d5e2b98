# Prometheus rules for gateways. docs/monitoring.md says what to do about each alert.
# Replicas report the same mailboxes and links, so those are taken without their instance.
#
# A replaced pod is another instance, so the rules about replicas go by the hub. That is the job and,
# where Kubernetes' discovery adds them, the namespace and the release of the chart.
#
# increase() misses what a counter held at its first scrape. So the rules about single events also
# take any count of a process that has only just started.
groups:
  - name: uai-gateway
    rules:
      - alert: GatewayDown
        expr: up == 0 and on (job, namespace, app_kubernetes_io_instance) last_over_time(uai_gateway_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The gateway at {{ $labels.instance }} does not answer."}

      - alert: GatewayAbsent
        expr: >-
          group by (job, namespace, app_kubernetes_io_instance) (last_over_time(uai_gateway_info[1d]))
          unless on (job, namespace, app_kubernetes_io_instance) uai_gateway_info
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No gateway of {{ $labels.job }} is running."}

      # The median passes over the extra pod of a rolling update.
      - alert: GatewayReplicaMissing
        expr: >-
          count by (job, namespace, app_kubernetes_io_instance) (uai_gateway_info)
          < floor(quantile_over_time(0.5, (count by (job, namespace, app_kubernetes_io_instance) (uai_gateway_info))[6h:5m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} has fewer replicas than usual: {{ $value }}."}

      # One that answers between its crashes is never down for long enough.
      - alert: GatewayRestarts
        expr: changes(process_start_time_seconds[30m]) > 3 and on (job, instance) last_over_time(uai_gateway_info[30m])
        labels: {severity: warning}
        annotations: {summary: "The gateway at {{ $labels.instance }} keeps starting again."}

      - alert: GatewayStoreUnavailable
        expr: uai_store_available == 0 unless uai_store_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store of {{ $labels.instance }} is unavailable, so all mail is refused."}

      # A disk at its limit takes mail for a moment whenever some has been delivered.
      - alert: GatewayDiskFull
        expr: max_over_time(uai_store_disk_full[2m]) == 1
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "The disk of {{ $labels.instance }} is nearly full, so senders are refused."}

      - alert: GatewayDiskFillsUp
        expr: >-
          uai_store_disk_free_bytes < 2 * uai_store_disk_reserve_bytes
          or uai_store_disk_free_bytes and predict_linear(uai_store_disk_free_bytes[1h], 4 * 3600) < uai_store_disk_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} has {{ $value | humanize1024 }}B free, and senders may soon be refused."}

      - alert: GatewayMailboxNearlyFull
        expr: max without (instance, pod) (uai_mailbox_fill_ratio) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The mailbox of {{ $labels.agent }}, or a sender's share of it, is {{ $value | humanizePercentage }} full."}

      - alert: GatewayTasksNearlyFull
        expr: max without (instance, pod) (uai_tasks_fill_ratio) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Open and unread tasks take {{ $value | humanizePercentage }} of a caller's room with {{ $labels.agent }}."}

      - alert: GatewayRoomNeedsOperator
        expr: max without (instance, pod) (uai_room_stuck_ratio) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Dead letters or unread results take {{ $value | humanizePercentage }} of a room ({{ $labels.room }}), and waiting does not free it."}

      # A caller that is told to wait may not call again for the ten minutes of limits.deduplication.
      - alert: GatewayRoomRefuses
        expr: sum without (instance, pod) (increase(uai_room_refusals_total[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: "Senders keep being refused for lack of room ({{ $labels.room }})."}

      - alert: GatewayMemoryShort
        expr: avg_over_time((uai_memory_waiting > bool 0)[10m:1m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "At {{ $labels.instance }}, large uploads, replies or reads wait for memory most of the time."}

      - alert: GatewayMailWaits
        expr: max without (instance, pod) (uai_mailbox_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Mail for {{ $labels.agent }} has waited for {{ $value | humanizeDuration }}."}

      # What the store holds tells of mail that died in a process which no scrape reached afterwards.
      - alert: GatewayDeadLetters
        expr: >-
          group by (job, namespace, app_kubernetes_io_instance) (
            increase(uai_dead_letters_total[15m]) > 0
            or uai_dead_letters_total > 0 and time() - process_start_time_seconds < 900
          )
          or max by (job, namespace, app_kubernetes_io_instance) (uai_dead_letters_size_bytes)
          > max by (job, namespace, app_kubernetes_io_instance) (
            uai_dead_letters_size_bytes offset 15m
            or on (job, namespace, app_kubernetes_io_instance) last_over_time(uai_dead_letters_size_bytes[1d] offset 15m)
          )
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

      # The agents' series ends when the last of them leaves, as each does when its certificate expires.
      - alert: GatewayCertificateDue
        expr: last_over_time(uai_certificate_renewal_due[1d]) == 1 and on (job, instance) uai_gateway_info
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A certificate ({{ $labels.of }}) at {{ $labels.instance }} is due for renewal."}

      - alert: GatewayCertificateExpires
        expr: >-
          last_over_time(uai_certificate_expiry_timestamp_seconds[1d]) < time() + 3 * 86400
          and last_over_time(uai_certificate_renewal_due[1d]) == 1
          and on (job, instance) uai_gateway_info
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A certificate ({{ $labels.of }}) at {{ $labels.instance }} is valid only until {{ $value | humanizeTimestamp }}."}

      - alert: GatewayReloadFailed
        expr: uai_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A file of the settings of {{ $labels.instance }} is not in force, and a restart may fail on it."}

      - alert: GatewayAgentsSuspended
        expr: uai_agents_suspended > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The settings of {{ $labels.instance }} lack agents whose mail or tasks wait: {{ $value }}."}

      - alert: GatewayLogBlocked
        expr: uai_log_blocked_seconds > 60
        labels: {severity: warning}
        annotations: {summary: "Nothing reads the {{ $labels.output }} output of {{ $labels.instance }}."}

      - alert: GatewayLogLinesDropped
        expr: >-
          increase(uai_log_dropped_total[15m]) > 0
          or uai_log_dropped_total > 0 and ignoring (output) time() - process_start_time_seconds < 900
        labels: {severity: warning}
        annotations: {summary: "Lines for the {{ $labels.output }} output of {{ $labels.instance }} were dropped."}
