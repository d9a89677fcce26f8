# For a scrape job called shoal. The chart puts its release's job and namespace in place of that.
groups:
  - name: shoal
    rules:
      - alert: ShoalDown
        expr: up{job="shoal"} == 0 or absent(up{job="shoal"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the gateway. Check that it runs, and the job's API key.

      # A large model may take longer than this to download, so the first start has its own alert.
      - alert: ShoalCannotServe
        expr: shoal_ready{job="shoal"} == 0 and shoal_plan_epoch{job="shoal"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The model has stopped answering. `shoal status` says what it waits for.

      - alert: ShoalSlowToStart
        expr: shoal_plan_epoch{job="shoal"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model has not been ready since the gateway started.

      - alert: ShoalWorkerAbsent
        expr: sum without (state) (shoal_worker_state{job="shoal", state=~"connecting|lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.worker }} cannot be reached.

      - alert: ShoalWorkerUnfit
        expr: sum without (state) (shoal_worker_state{job="shoal", state=~"slow|probation"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.worker }} is slow, or keeps failing. `shoal status` says which.

      - alert: ShoalContextReduced
        expr: shoal_context_tokens{job="shoal"} < shoal_full_context_tokens{job="shoal"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The workers that are left hold less context, so long prompts are refused.

      - alert: ShoalPlanUnsteady
        # A model that is loaded again has a new plan too.
        expr: >-
          changes(shoal_plan_epoch{job="shoal"}[30m]) > 5 unless ignoring (state)
          max_over_time(shoal_model_state{job="shoal", state="unloaded"}[30m]) == 1
        labels: {severity: warning}
        annotations:
          summary: The plan keeps changing, so a worker or a link keeps failing.

      - alert: ShoalRequestsFailing
        expr: >-
          sum without (outcome) (rate(shoal_requests_total{job="shoal", outcome="failed"}[10m]))
          / sum without (outcome) (rate(shoal_requests_total{job="shoal"}[10m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of generations fail. The gateway's log has each cause."

      - alert: ShoalQueueSlow
        expr: histogram_quantile(0.9, rate(shoal_queue_time_seconds_bucket{job="shoal"}[10m])) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in ten waits over 30 s to start. Raise --parallel, or add workers.

      - alert: ShoalContextFull
        expr: increase(shoal_preemptions_total{job="shoal"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Requests are set aside and recomputed for lack of context. Raise --ctx-size.
