# For `promtool test rules`. Each series has a sample a minute.
rule_files: [../../helm/shoal/files/alerts.yml]

tests:
  - name: a gateway that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="shoal"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: ShoalDown, eval_time: 6m}
      - alertname: ShoalDown
        eval_time: 8m
        exp_alerts: &down
          - exp_labels: {severity: critical, job: shoal}
            exp_annotations:
              summary: Prometheus cannot scrape the gateway. Check that it runs, and the job's API key.

  - name: a gateway that is no longer a target
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - {alertname: ShoalDown, eval_time: 3m, exp_alerts: *down}

  - name: a start of 70 minutes, and later an outage
    interval: 1m
    input_series:
      - {series: 'shoal_ready{job="shoal"}', values: 0x69 1x9 0x10}
      - {series: 'shoal_plan_epoch{job="shoal"}', values: 0x69 1x20}
    alert_rule_test:
      - {alertname: ShoalCannotServe, eval_time: 50m}
      - {alertname: ShoalSlowToStart, eval_time: 50m}
      - alertname: ShoalSlowToStart
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal}
            exp_annotations: {summary: The model has not been ready since the gateway started.}
      - {alertname: ShoalCannotServe, eval_time: 83m}
      - alertname: ShoalCannotServe
        eval_time: 86m
        exp_alerts:
          - exp_labels: {severity: critical, job: shoal}
            exp_annotations:
              summary: The model has stopped answering. `shoal status` says what it waits for.

  - name: one worker restarts, and another goes from lost to connecting
    interval: 1m
    input_series:
      - {series: 'shoal_worker_state{job="shoal", worker="a:1", state="lost"}', values: 1x1 0x10}
      - {series: 'shoal_worker_state{job="shoal", worker="a:1", state="ready"}', values: 0x1 1x10}
      - {series: 'shoal_worker_state{job="shoal", worker="b:1", state="lost"}', values: 1x2 0x10}
      - {series: 'shoal_worker_state{job="shoal", worker="b:1", state="connecting"}', values: 0x2 1x10}
    alert_rule_test:
      - {alertname: ShoalWorkerAbsent, eval_time: 4m}
      - alertname: ShoalWorkerAbsent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal, worker: "b:1"}
            exp_annotations: {summary: "Worker b:1 cannot be reached."}

  - name: one worker is slow for a while, and another goes from slow to probation
    interval: 1m
    input_series:
      - {series: 'shoal_worker_state{job="shoal", worker="a:1", state="slow"}', values: 1x3 0x12}
      - {series: 'shoal_worker_state{job="shoal", worker="b:1", state="slow"}', values: 1x3 0x12}
      - {series: 'shoal_worker_state{job="shoal", worker="b:1", state="probation"}', values: 0x3 1x12}
    alert_rule_test:
      - {alertname: ShoalWorkerUnfit, eval_time: 9m}
      - alertname: ShoalWorkerUnfit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal, worker: "b:1"}
            exp_annotations:
              summary: "Worker b:1 is slow, or keeps failing. `shoal status` says which."

  - name: half the context through a reboot, and later for good
    interval: 1m
    input_series:
      - {series: 'shoal_context_tokens{job="shoal"}', values: 4096x9 8192x9 4096x20}
      - {series: 'shoal_full_context_tokens{job="shoal"}', values: 8192x40}
    alert_rule_test:
      - {alertname: ShoalContextReduced, eval_time: 18m}
      - alertname: ShoalContextReduced
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal}
            exp_annotations:
              summary: The workers that are left hold less context, so long prompts are refused.

  - name: a new plan every minute
    interval: 1m
    input_series:
      - {series: 'shoal_plan_epoch{job="shoal"}', values: 1+1x20}
    alert_rule_test:
      - {alertname: ShoalPlanUnsteady, eval_time: 4m}
      - alertname: ShoalPlanUnsteady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal}
            exp_annotations:
              summary: The plan keeps changing, so a worker or a link keeps failing.

  - name: one generation in a hundred fails, and then one in four
    interval: 1m
    input_series:
      - {series: 'shoal_requests_total{job="shoal", outcome="stop"}', values: 0+99x30 3045+75x30}
      - {series: 'shoal_requests_total{job="shoal", outcome="failed"}', values: 0+1x30 55+25x30}
    alert_rule_test:
      - {alertname: ShoalRequestsFailing, eval_time: 30m}
      - alertname: ShoalRequestsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, job: shoal}
            exp_annotations: {summary: 25% of generations fail. The gateway's log has each cause.}

  - name: requests start within 30 s, and then half of them do not
    interval: 1m
    input_series:
      - {series: 'shoal_queue_time_seconds_bucket{job="shoal", le="30"}', values: 0+10x30 305+5x30}
      - {series: 'shoal_queue_time_seconds_bucket{job="shoal", le="60"}', values: 0+10x61}
      - {series: 'shoal_queue_time_seconds_bucket{job="shoal", le="+Inf"}', values: 0+10x61}
    alert_rule_test:
      - {alertname: ShoalQueueSlow, eval_time: 30m}
      - alertname: ShoalQueueSlow
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal}
            exp_annotations:
              summary: One request in ten waits over 30 s to start. Raise --parallel, or add workers.

  - name: a few preemptions, and then two a minute
    interval: 1m
    input_series:
      - {series: 'shoal_preemptions_total{job="shoal"}', values: 0x10 3x10 5+2x20}
    alert_rule_test:
      - {alertname: ShoalContextFull, eval_time: 20m}
      - alertname: ShoalContextFull
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: shoal}
            exp_annotations:
              summary: Requests are set aside and recomputed for lack of context. Raise --ctx-size.
