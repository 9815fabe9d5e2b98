# Tests of alerts.yaml, which `make check-alerts` runs. Series have one sample a minute, from the
# time 0. A check on one line says that the alert is not firing.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a gateway stops answering, and so does another job's target
    interval: 1m
    input_series:
      - {series: 'up{job="hub", instance="a"}', values: 1x9 0x20}
      - {series: 'uai_gateway_info{job="hub", instance="a"}', values: 1x9 stale}
      - {series: 'up{job="other", instance="x"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 11m, alertname: GatewayDown}
      - eval_time: 12m
        alertname: GatewayDown
        exp_alerts:
          - exp_labels: {severity: critical, job: hub, instance: a}
            exp_annotations: {summary: The gateway at a does not answer.}

  - name: a pod is replaced by one that never answers, beside another program of the same job
    interval: 1m
    input_series:
      - {series: 'up{job="pods", namespace="ns", app_kubernetes_io_instance="hub", instance="a"}', values: 1x9 stale}
      - {series: 'uai_gateway_info{job="pods", namespace="ns", app_kubernetes_io_instance="hub", instance="a"}', values: 1x9 stale}
      - {series: 'up{job="pods", namespace="ns", app_kubernetes_io_instance="hub", instance="b"}', values: _x10 0x20}
      - {series: 'up{job="pods", namespace="ns", app_kubernetes_io_instance="shop", instance="x"}', values: 0x30}
    alert_rule_test:
      - eval_time: 13m
        alertname: GatewayDown
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, namespace: ns, app_kubernetes_io_instance: hub, instance: b}
            exp_annotations: {summary: The gateway at b does not answer.}

  - name: a pod is replaced by one that never becomes a target, while another hub runs
    interval: 1m
    input_series:
      - {series: 'uai_gateway_info{job="pods", namespace="west", instance="a"}', values: 1x9 stale}
      - {series: 'uai_gateway_info{job="pods", namespace="east", instance="b"}', values: 1x180}
    alert_rule_test:
      - {eval_time: 14m, alertname: GatewayAbsent}
      - eval_time: 15m
        alertname: GatewayAbsent
        exp_alerts: &absent
          - exp_labels: {severity: critical, job: pods, namespace: west}
            exp_annotations: {summary: No gateway of pods is running.}
      - eval_time: 3h
        alertname: GatewayAbsent
        exp_alerts: *absent

  - name: a pod is replaced by one that comes up
    interval: 1m
    input_series:
      - {series: 'up{job="hub", instance="a"}', values: 1x9 stale}
      - {series: 'uai_gateway_info{job="hub", instance="a", version="1"}', values: 1x9 stale}
      - {series: 'up{job="hub", instance="b"}', values: _x10 0 1x40}
      - {series: 'uai_gateway_info{job="hub", instance="b", version="2"}', values: _x11 1x40}
    alert_rule_test:
      - {eval_time: 30m, alertname: GatewayDown}
      - {eval_time: 30m, alertname: GatewayAbsent}
      - {eval_time: 30m, alertname: GatewayReplicaMissing}

  - name: of two replicas, one is replaced by way of a third, and later one is lost
    interval: 1m
    input_series:
      - {series: 'uai_gateway_info{job="hub", instance="a"}', values: 1x65 stale}
      - {series: 'uai_gateway_info{job="hub", instance="b"}', values: 1x119 stale}
      - {series: 'uai_gateway_info{job="hub", instance="c"}', values: _x55 1x120}
    alert_rule_test:
      - {eval_time: 100m, alertname: GatewayReplicaMissing}
      - {eval_time: 140m, alertname: GatewayAbsent}
      - eval_time: 140m
        alertname: GatewayReplicaMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: hub}
            exp_annotations: {summary: "hub has fewer replicas than usual: 1."}

  - name: a gateway crashes every few minutes, and so does another program
    interval: 1m
    input_series:
      - {series: 'uai_gateway_info{job="hub", instance="a"}', values: 1x20}
      - {series: 'process_start_time_seconds{job="hub", instance="a"}', values: &crashes 0x3 240x3 480x3 720x3 960x3}
      - {series: 'process_start_time_seconds{job="other", instance="x"}', values: *crashes}
    alert_rule_test:
      - {eval_time: 10m, alertname: GatewayRestarts}
      - eval_time: 17m
        alertname: GatewayRestarts
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, instance: a}
            exp_annotations: {summary: The gateway at a keeps starting again.}

  - name: one store fails, and another's disk is full but for moments
    interval: 1m
    input_series:
      - {series: 'uai_store_available{instance="a"}', values: 1x4 0x9 1x10}
      - {series: 'uai_store_disk_full{instance="a"}', values: 0x25}
      - {series: 'uai_store_available{instance="b"}', values: 1x4 0 0 1 0 0 1 0 0 1x12}
      - {series: 'uai_store_disk_full{instance="b"}', values: 0x4 1 1 0 1 1 0 1 1 0x12}
      - {series: 'uai_store_disk_full{instance="for a moment"}', values: 0x6 1 0x17}
    alert_rule_test:
      - {eval_time: 5m, alertname: GatewayStoreUnavailable}
      - eval_time: 9m
        alertname: GatewayStoreUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The store of a is unavailable, so all mail is refused."}
      - eval_time: 10m
        alertname: GatewayDiskFull
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "The disk of b is nearly full, so senders are refused."}
      - {eval_time: 16m, alertname: GatewayDiskFull}
      - {eval_time: 16m, alertname: GatewayStoreUnavailable}

  - name: one disk is low, one fills fast, and one slowly
    interval: 1m
    input_series:
      - {series: 'uai_store_disk_free_bytes{instance="low"}', values: 1536x30}
      - {series: 'uai_store_disk_free_bytes{instance="fast"}', values: 122880-1024x30}
      - {series: 'uai_store_disk_free_bytes{instance="slow"}', values: 122880-10x30}
      - {series: 'uai_store_disk_reserve_bytes{instance="low"}', values: 1024x30}
      - {series: 'uai_store_disk_reserve_bytes{instance="fast"}', values: 1024x30}
      - {series: 'uai_store_disk_reserve_bytes{instance="slow"}', values: 1024x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: GatewayDiskFillsUp}
      - eval_time: 20m
        alertname: GatewayDiskFillsUp
        exp_alerts:
          - exp_labels: {severity: warning, instance: low}
            exp_annotations: {summary: "The disk of low has 1.5kiB free, and senders may soon be refused."}
          - exp_labels: {severity: warning, instance: fast}
            exp_annotations: {summary: "The disk of fast has 100kiB free, and senders may soon be refused."}

  - name: unread results fill a caller's room with bob, and dead letters half of a share
    interval: 1m
    input_series:
      - {series: 'uai_tasks_fill_ratio{instance="a", agent="bob"}', values: 0.5x4 0.9x30}
      - {series: 'uai_tasks_fill_ratio{instance="b", agent="bob"}', values: 0.5x4 0.9x30}
      - {series: 'uai_tasks_fill_ratio{instance="a", agent="carol"}', values: 0.8x35}
      - {series: 'uai_room_stuck_ratio{instance="a", room="tasks"}', values: 0.5x4 0.9x30}
      - {series: 'uai_room_stuck_ratio{instance="b", room="tasks"}', values: 0.5x4 0.9x30}
      - {series: 'uai_room_stuck_ratio{instance="a", room="share"}', values: 0.5x35}
    alert_rule_test:
      - {eval_time: 9m, alertname: GatewayTasksNearlyFull}
      - eval_time: 10m
        alertname: GatewayTasksNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, agent: bob}
            exp_annotations: {summary: "Open and unread tasks take 90% of a caller's room with bob."}
      - {eval_time: 19m, alertname: GatewayRoomNeedsOperator}
      - eval_time: 20m
        alertname: GatewayRoomNeedsOperator
        exp_alerts:
          - exp_labels: {severity: warning, room: tasks}
            exp_annotations: {summary: "Dead letters or unread results take 90% of a room (tasks), and waiting does not free it."}

  - name: a fast caller is refused every ten minutes, and a peer once
    interval: 1m
    input_series:
      - {series: 'uai_room_refusals_total{instance="a", room="tasks"}', values: 0x4 1x9 2x9 3x9}
      - {series: 'uai_room_refusals_total{instance="a", room="pool"}', values: 0x4 50x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: GatewayRoomRefuses}
      - eval_time: 25m
        alertname: GatewayRoomRefuses
        exp_alerts:
          - exp_labels: {severity: warning, room: tasks}
            exp_annotations: {summary: "Senders keep being refused for lack of room (tasks)."}

  - name: work waits for memory at one replica, and in one burst at another
    interval: 1m
    input_series:
      - {series: 'uai_memory_waiting{instance="a"}', values: 0x14 3x30}
      - {series: 'uai_memory_waiting{instance="b"}', values: 0x14 60x2 0x30}
    alert_rule_test:
      - {eval_time: 22m, alertname: GatewayMemoryShort}
      - eval_time: 26m
        alertname: GatewayMemoryShort
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "At a, large uploads, replies or reads wait for memory most of the time."}

  - name: bob's mail piles up, as two replicas report
    interval: 1m
    input_series:
      - {series: 'uai_mailbox_fill_ratio{instance="a", agent="bob"}', values: 0.5x4 0.9x30}
      - {series: 'uai_mailbox_fill_ratio{instance="b", agent="bob"}', values: 0.5x4 0.9x30}
      - {series: 'uai_mailbox_fill_ratio{instance="a", agent="carol"}', values: 0.8x35}
      - {series: 'uai_mailbox_age_seconds{instance="a", agent="bob"}', values: 0+60x30}
      - {series: 'uai_mailbox_age_seconds{instance="b", agent="bob"}', values: 0+60x30}
      - {series: 'uai_mailbox_age_seconds{instance="a", agent="carol"}', values: 900x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: GatewayMailboxNearlyFull}
      - eval_time: 10m
        alertname: GatewayMailboxNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, agent: bob}
            exp_annotations: {summary: "The mailbox of bob, or a sender's share of it, is 90% full."}
      - {eval_time: 20m, alertname: GatewayMailWaits}
      - eval_time: 21m
        alertname: GatewayMailWaits
        exp_alerts:
          - exp_labels: {severity: warning, agent: bob}
            exp_annotations: {summary: Mail for bob has waited for 21m 0s.}

  - name: mail dies in a gateway that has long run
    interval: 1m
    input_series:
      - {series: 'uai_dead_letters_total{job="hub", instance="a"}', values: 2x19 3x30}
      - {series: 'process_start_time_seconds{job="hub", instance="a"}', values: -3600x50}
    alert_rule_test:
      - {eval_time: 19m, alertname: GatewayDeadLetters}
      - eval_time: 20m
        alertname: GatewayDeadLetters
        exp_alerts: &dead
          - exp_labels: {severity: warning, job: hub}
            exp_annotations: {summary: Mail has become dead letters.}
      - {eval_time: 36m, alertname: GatewayDeadLetters}

  - name: mail dies in a new pod before its first scrape
    interval: 1m
    input_series:
      - {series: 'uai_dead_letters_total{job="hub", instance="b"}', values: _x20 3x30}
      - {series: 'process_start_time_seconds{job="hub", instance="b"}', values: _x20 1190x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: GatewayDeadLetters
        exp_alerts: *dead
      - {eval_time: 36m, alertname: GatewayDeadLetters}

  - name: as much mail dies during a restart as had died before it, so the counter does not move
    interval: 1m
    input_series:
      - {series: 'uai_dead_letters_total{job="hub", instance="a"}', values: 3x30}
      - {series: 'process_start_time_seconds{job="hub", instance="a"}', values: -3600x19 1190x10}
    alert_rule_test:
      - eval_time: 20m
        alertname: GatewayDeadLetters
        exp_alerts: *dead

  - name: mail dies during a long outage, in a pod that no scrape reaches
    interval: 1m
    input_series:
      - {series: 'uai_dead_letters_size_bytes{job="hub", instance="a"}', values: 100x9 stale}
      - {series: 'uai_dead_letters_size_bytes{job="hub", instance="c"}', values: _x60 700x30}
      - {series: 'uai_dead_letters_total{job="hub", instance="c"}', values: _x60 0x30}
    alert_rule_test:
      - eval_time: 61m
        alertname: GatewayDeadLetters
        exp_alerts: *dead
      - {eval_time: 76m, alertname: GatewayDeadLetters}

  - name: a new pod finds only old dead letters, which are dropped, and then one is added unseen
    interval: 1m
    input_series:
      - {series: 'uai_dead_letters_size_bytes{job="hub", instance="a"}', values: 700x19 stale}
      - {series: 'uai_dead_letters_size_bytes{job="hub", instance="b"}', values: _x20 700x4 0x24 100x5}
      - {series: 'uai_dead_letters_total{job="hub", instance="b"}', values: _x20 0x35}
      - {series: 'process_start_time_seconds{job="hub", instance="b"}', values: _x20 1190x35}
    alert_rule_test:
      - {eval_time: 21m, alertname: GatewayDeadLetters}
      - {eval_time: 26m, alertname: GatewayDeadLetters}
      - eval_time: 51m
        alertname: GatewayDeadLetters
        exp_alerts: *dead

  - name: one hub's refusals are many, and another's few
    interval: 1m
    input_series:
      - {series: 'uai_messages_delivered_total{job="bad", instance="a"}', values: 0+100x30}
      - {series: 'uai_messages_declined_total{job="bad", instance="a"}', values: 0+20x30}
      - {series: 'uai_messages_accepted_total{job="bad", instance="a"}', values: 0x30}
      - {series: 'uai_refused_total{job="bad", instance="a", of="message", class="busy"}', values: 0+20x30}
      - {series: 'uai_refused_total{job="bad", instance="a", of="message", class="conflict"}', values: 0x30}
      - {series: 'uai_refused_total{job="bad", instance="a", of="connection", class="tls_handshake"}', values: 0+20x30}
      - {series: 'uai_messages_delivered_total{job="good", instance="b"}', values: 0+100x30}
      - {series: 'uai_messages_declined_total{job="good", instance="b"}', values: 0+5x30}
      - {series: 'uai_messages_accepted_total{job="good", instance="b"}', values: 0+100x30}
      - {series: 'uai_refused_total{job="good", instance="b", of="message", class="busy"}', values: 0+8x30}
      - {series: 'uai_refused_total{job="good", instance="b", of="call", class="not_authorized"}', values: 0+5x30}
      - {series: 'uai_refused_total{job="good", instance="b", of="call", class="unknown_receiver"}', values: 0+20x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: GatewayDeliveriesDeclined}
      - eval_time: 25m
        alertname: GatewayDeliveriesDeclined
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: Receivers refuse more than a tenth of their deliveries.}
      - {eval_time: 14m, alertname: GatewayMessagesRefused}
      - eval_time: 25m
        alertname: GatewayMessagesRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: bad, class: busy}
            exp_annotations: {summary: More than one message is refused as busy for every ten that are accepted.}
      - {eval_time: 14m, alertname: GatewayCallersRefused}
      - eval_time: 25m
        alertname: GatewayCallersRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: bad, of: connection, class: tls_handshake}
            exp_annotations: {summary: Every few seconds a connection is refused as tls_handshake.}

  - name: one disk is slow, one fast, and one idle
    interval: 1m
    input_series:
      - {series: 'uai_accept_latency_seconds_bucket{instance="slow", le="0.1"}', values: 0+50x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="slow", le="1"}', values: 0+90x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="fast", le="0.1"}', values: 0+100x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="fast", le="+Inf"}', values: 0+100x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="idle", le="1"}', values: 0x20}
      - {series: 'uai_accept_latency_seconds_bucket{instance="idle", le="+Inf"}', values: 9x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GatewayAcceptsSlowly}
      - eval_time: 15m
        alertname: GatewayAcceptsSlowly
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow}
            exp_annotations: {summary: "At slow, one message in a hundred takes 1s to reach the disk."}

  - name: the last replica with a link to a peer loses it
    interval: 1m
    input_series:
      - {series: 'uai_peer_down{instance="a", peer="east"}', values: 1x20}
      - {series: 'uai_peer_down{instance="b", peer="east"}', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: GatewayPeerDown}
      - eval_time: 15m
        alertname: GatewayPeerDown
        exp_alerts:
          - exp_labels: {severity: warning, peer: east}
            exp_annotations: {summary: There is no link to the peer east.}

  - name: an agent's certificate expires and it is disconnected, until it comes back with a new one
    interval: 1m
    input_series:
      - {series: 'uai_gateway_info{job="hub", instance="a"}', values: 1x70}
      - {series: 'uai_certificate_renewal_due{job="hub", instance="a", of="agent"}', values: 1x19 stale _x39 0x10}
      - {series: 'uai_certificate_expiry_timestamp_seconds{job="hub", instance="a", of="agent"}', values: 1200x19 stale _x39 9000000x10}
      # A short-lived certificate is not due, and a pod that is gone has none.
      - {series: 'uai_certificate_renewal_due{job="hub", instance="a", of="gateway"}', values: 0x70}
      - {series: 'uai_certificate_expiry_timestamp_seconds{job="hub", instance="a", of="gateway"}', values: 7200x70}
      - {series: 'uai_certificate_renewal_due{job="hub", instance="gone", of="ca"}', values: 1 stale}
      - {series: 'uai_certificate_expiry_timestamp_seconds{job="hub", instance="gone", of="ca"}', values: 1200 stale}
    alert_rule_test:
      - eval_time: 40m
        alertname: GatewayCertificateDue
        exp_alerts:
          - exp_labels: {severity: warning, job: hub, instance: a, of: agent}
            exp_annotations: {summary: A certificate (agent) at a is due for renewal.}
      - eval_time: 40m
        alertname: GatewayCertificateExpires
        exp_alerts:
          - exp_labels: {severity: critical, job: hub, instance: a, of: agent}
            exp_annotations: {summary: "A certificate (agent) at a is valid only until 1970-01-01 00:20:00 +0000 UTC."}
      - {eval_time: 61m, alertname: GatewayCertificateDue}
      - {eval_time: 61m, alertname: GatewayCertificateExpires}

  - name: a certificate is due, but has weeks left
    interval: 1m
    input_series:
      - {series: 'uai_gateway_info{job="hub", instance="a"}', values: 1x20}
      - {series: 'uai_certificate_renewal_due{job="hub", instance="a", of="ca"}', values: 1x20}
      - {series: 'uai_certificate_expiry_timestamp_seconds{job="hub", instance="a", of="ca"}', values: 2000000x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: GatewayCertificateExpires}

  - name: the settings do not load, and are mended
    interval: 1m
    input_series:
      - {series: 'uai_reload_failing{instance="a"}', values: 0 1x9 0x5}
    alert_rule_test:
      - eval_time: 6m
        alertname: GatewayReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A file of the settings of a is not in force, and a restart may fail on it."}
      - {eval_time: 11m, alertname: GatewayReloadFailed}

  - name: agents are missing from the settings for a moment, and then for longer
    interval: 1m
    input_series:
      - {series: 'uai_agents_suspended{instance="a"}', values: 0 1 1 0 2x8 0x5}
    alert_rule_test:
      - {eval_time: 6m, alertname: GatewayAgentsSuspended}
      - eval_time: 10m
        alertname: GatewayAgentsSuspended
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The settings of a lack agents whose mail or tasks wait: 2."}
      - {eval_time: 14m, alertname: GatewayAgentsSuspended}

  - name: standard error is not read for a while
    interval: 1m
    input_series:
      - {series: 'uai_log_blocked_seconds{instance="a", output="log"}', values: 0.01 30+60x8 0x20}
      - {series: 'uai_log_dropped_total{instance="a", output="log"}', values: 7x4 9x25}
      - {series: 'uai_log_dropped_total{instance="a", output="audit"}', values: 0x30}
      - {series: 'process_start_time_seconds{instance="a"}', values: -3600x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: GatewayLogBlocked}
      - eval_time: 2m
        alertname: GatewayLogBlocked
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, output: log}
            exp_annotations: {summary: Nothing reads the log output of a.}
      - {eval_time: 4m, alertname: GatewayLogLinesDropped}
      - eval_time: 5m
        alertname: GatewayLogLinesDropped
        exp_alerts: &dropped
          - exp_labels: {severity: warning, instance: a, output: log}
            exp_annotations: {summary: Lines for the log output of a were dropped.}
      - {eval_time: 21m, alertname: GatewayLogLinesDropped}

  - name: lines are dropped before the first scrape
    interval: 1m
    input_series:
      - {series: 'uai_log_dropped_total{instance="a", output="log"}', values: 2x20}
      - {series: 'uai_log_dropped_total{instance="a", output="audit"}', values: 0x20}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x20}
    alert_rule_test:
      - eval_time: 1m
        alertname: GatewayLogLinesDropped
        exp_alerts: *dropped
      - {eval_time: 16m, alertname: GatewayLogLinesDropped}
