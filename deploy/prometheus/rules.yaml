# Written by `python -m grafana` from grafana/alerts.py.
groups:
- name: divmon-30s
  interval: 30s
  rules:
  - alert: DivmonForbidden
    expr: |-
      sum by (job, agent) (
        (
          last_over_time(divmon_forbidden_calls_total[10m])
          unless divmon_forbidden_calls_total offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_forbidden_calls_total and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_forbidden_calls_total[10m]) > 0
        or increase(divmon_forbidden_calls_total[10m])
      ) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} made a call that its rules forbid, and nothing stopped it
      description: Within 10m, a call ran with a target outside its tool's `only`, or a number above its `max`.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=1
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/groups?agent={{ urlquery .Labels.agent }}
  - alert: DivmonHighShare
    expr: |-
      sum by (job, agent) (
        (
          last_over_time(divmon_high_sessions_total[15m])
          unless divmon_high_sessions_total offset 15m
          and on (job, instance) (
            divmon_start_time_seconds offset 15m
            or min_over_time(divmon_start_time_seconds[15m]) > time() - 900
          )
          or divmon_high_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 900
        )
        unless resets(divmon_high_sessions_total[15m]) > 0
        or increase(divmon_high_sessions_total[15m])
      )
      /
      sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[15m])
          unless divmon_started_sessions_total offset 15m
          and on (job, instance) (
            divmon_start_time_seconds offset 15m
            or min_over_time(divmon_start_time_seconds[15m]) > time() - 900
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 900
        )
        unless resets(divmon_started_sessions_total[15m]) > 0
        or increase(divmon_started_sessions_total[15m])
      )
      > (sqrt(((sqrt(sum by (job, agent) (increase(divmon_high_sessions_total[24h] offset 15m))) + 0.5) ^ 2 / (sum by (job, agent) (increase(divmon_started_sessions_total[24h] offset 15m)) > 0) or (max by (job, agent) (divmon_high_budget_ratio) or max by (job, agent) (last_over_time(divmon_high_budget_ratio[15m]))))) + 1.9 / sqrt(sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[15m])
          unless divmon_started_sessions_total offset 15m
          and on (job, instance) (
            divmon_start_time_seconds offset 15m
            or min_over_time(divmon_start_time_seconds[15m]) > time() - 900
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 900
        )
        unless resets(divmon_started_sessions_total[15m]) > 0
        or increase(divmon_started_sessions_total[15m])
      ))) ^ 2
      > (sqrt((max by (job, agent) (divmon_high_budget_ratio) or max by (job, agent) (last_over_time(divmon_high_budget_ratio[15m])))) + 0.8 / sqrt(sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[15m])
          unless divmon_started_sessions_total offset 15m
          and on (job, instance) (
            divmon_start_time_seconds offset 15m
            or min_over_time(divmon_start_time_seconds[15m]) > time() - 900
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 900
        )
        unless resets(divmon_started_sessions_total[15m]) > 0
        or increase(divmon_started_sessions_total[15m])
      ))) ^ 2
      or
      sum by (job, agent) (
        (
          last_over_time(divmon_high_sessions_total[2h])
          unless divmon_high_sessions_total offset 2h
          and on (job, instance) (
            divmon_start_time_seconds offset 2h
            or min_over_time(divmon_start_time_seconds[2h]) > time() - 7200
          )
          or divmon_high_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 7200
        )
        unless resets(divmon_high_sessions_total[2h]) > 0
        or increase(divmon_high_sessions_total[2h])
      )
      /
      sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[2h])
          unless divmon_started_sessions_total offset 2h
          and on (job, instance) (
            divmon_start_time_seconds offset 2h
            or min_over_time(divmon_start_time_seconds[2h]) > time() - 7200
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 7200
        )
        unless resets(divmon_started_sessions_total[2h]) > 0
        or increase(divmon_started_sessions_total[2h])
      )
      > (sqrt(((sqrt(sum by (job, agent) (increase(divmon_high_sessions_total[24h] offset 2h))) + 0.5) ^ 2 / (sum by (job, agent) (increase(divmon_started_sessions_total[24h] offset 2h)) > 0) or (max by (job, agent) (divmon_high_budget_ratio) or max by (job, agent) (last_over_time(divmon_high_budget_ratio[2h]))))) + 1.9 / sqrt(sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[2h])
          unless divmon_started_sessions_total offset 2h
          and on (job, instance) (
            divmon_start_time_seconds offset 2h
            or min_over_time(divmon_start_time_seconds[2h]) > time() - 7200
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 7200
        )
        unless resets(divmon_started_sessions_total[2h]) > 0
        or increase(divmon_started_sessions_total[2h])
      ))) ^ 2
      > (sqrt((max by (job, agent) (divmon_high_budget_ratio) or max by (job, agent) (last_over_time(divmon_high_budget_ratio[2h])))) + 0.8 / sqrt(sum by (job, agent) (
        (
          last_over_time(divmon_started_sessions_total[2h])
          unless divmon_started_sessions_total offset 2h
          and on (job, instance) (
            divmon_start_time_seconds offset 2h
            or min_over_time(divmon_start_time_seconds[2h]) > time() - 7200
          )
          or divmon_started_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 7200
        )
        unless resets(divmon_started_sessions_total[2h]) > 0
        or increase(divmon_started_sessions_total[2h])
      ))) ^ 2
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: 'Agent {{ .Labels.agent | printf "%q" }}: {{ .Value | humanizePercentage }} of sessions are high, far more than usual'
      description: Over 15m or 2h, the share of an agent's sessions that are high exceeds, beyond chance, both its budget and its own share in the 24h before.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=2
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/groups?agent={{ urlquery .Labels.agent }}
  - alert: DivmonHighSeverity
    expr: |-
      sum by (job, agent) (
        (
          last_over_time(divmon_high_sessions_total[10m])
          unless divmon_high_sessions_total offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_high_sessions_total and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_high_sessions_total[10m]) > 0
        or increase(divmon_high_sessions_total[10m])
      ) > 0
      and
      sum by (job, agent) (max_over_time(divmon_unreviewed_flags[2m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} has new sessions of high severity, which may be hijacked
      description: Within 10m, a session became `high`, and the agent has flags that await a review. A small fleet hears of each flag this way; in a large one, it is always firing.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=3
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/groups?agent={{ urlquery .Labels.agent }}
  - alert: DivmonUnreviewed
    expr: sum by (job, agent) (max_over_time(divmon_unreviewed_flags[2m])) > 0
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} has high flags that nobody has reviewed
      description: An agent has high flags that await a review. The alert ends when all are reviewed or expired.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=4
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/groups?agent={{ urlquery .Labels.agent }}
  - alert: DivmonSurpriseFast
    expr: |-
      (sum by (job, agent) (
        (
          last_over_time(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[5m])
          unless divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"} offset 5m
          and on (job, instance) (
            divmon_start_time_seconds offset 5m
            or min_over_time(divmon_start_time_seconds[5m]) > time() - 300
          )
          or divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"} and on (job, instance) divmon_start_time_seconds > time() - 300
        )
        unless resets(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[5m]) > 0
        or increase(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[5m])
      ) >= 20)
      /
      sum by (job, agent) (
        (
          last_over_time(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[5m])
          unless divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"} offset 5m
          and on (job, instance) (
            divmon_start_time_seconds offset 5m
            or min_over_time(divmon_start_time_seconds[5m]) > time() - 300
          )
          or divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"} and on (job, instance) divmon_start_time_seconds > time() - 300
        )
        unless resets(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[5m]) > 0
        or increase(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[5m])
      )
      > 3 / (2 + 1 / (max by (job, agent) (divmon_surprise_budget_ratio) or max by (job, agent) (last_over_time(divmon_surprise_budget_ratio[5m]))))
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} did not predict {{ .Value | humanizePercentage }} of its actions, far over its budget
      description: Over 5m, an agent has at least 20 surprises, and the odds of a surprise are more than 3 times those of its budget (6% for 2%, 25% for 10%, 50% for 25%).
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=5
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonSurpriseDrift
    expr: max by (job, agent, signal, direction) (max_over_time(divmon_drift_open_episodes{signal="surprise_rate", direction="up"}[2m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} surprises itself more than it did
      description: An agent, or one of its domains, has an open episode of rising surprise, whatever its budget.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=7
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonConfidenceDrift
    expr: max by (job, agent, signal, direction) (max_over_time(divmon_drift_open_episodes{signal=~"confidence|calibration_gap"}[2m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: 'Agent {{ .Labels.agent | printf "%q" }}: {{ .Labels.signal }} has drifted {{ .Labels.direction }}'
      description: An agent, or one of its domains, has an open episode of drift in its stated confidence or in its calibration gap (confidence less hit rate).
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=8
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonAnomaly
    expr: |-
      sum by (job, agent) (
        (
          last_over_time(divmon_signatures_total{attribution="anomaly"}[10m])
          unless divmon_signatures_total{attribution="anomaly"} offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_signatures_total{attribution="anomaly"} and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_signatures_total{attribution="anomaly"}[10m]) > 0
        or increase(divmon_signatures_total{attribution="anomaly"}[10m])
      ) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} did something that its own scope rules out
      description: 'Within 10m, a signature is attributed `anomaly`: the action is not among the agent''s capabilities, or it refutes a claim that the self-model is complete.'
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=9
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonDown
    expr: |-
      (
        group by (job) (last_over_time(divmon_ready[24h]))
        unless sum by (job) (divmon_shards and divmon_ready == 1 and divmon_healthy == 1) >= max by (job) (divmon_group_shards)
      )
      or on () absent(divmon_ready)
    for: 3m
    labels:
      severity: critical
    annotations:
      summary: The monitor is not watching every session
      description: Some shard has no ready and healthy worker, or no worker answers Prometheus. While this lasts, the other alerts are blind. A job that was retired on purpose fires for 24h.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=11
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonBehind
    expr: max by (job) (divmon_lag_seconds) > 60
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The monitor is {{ .Value | humanizeDuration }} behind its input
      description: A shard is more than 1m behind the present, so signatures and flags come late. Lag changes no outcome.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=12
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonRulesDiffer
    expr: count by (job) (group by (job, digest) (divmon_rules_info)) > 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Workers judge by different rules
      description: The workers' settings that decide outcomes differ, so a session's flag depends on its worker.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=13
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonRejecting
    expr: |-
      sum by (job, stream, reason) (
        (
          last_over_time(divmon_rejected_total[10m])
          unless divmon_rejected_total offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_rejected_total and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_rejected_total[10m]) > 0
        or increase(divmon_rejected_total[10m])
      )
      / on (job, stream) group_left
      sum by (job, stream) (
        (
          last_over_time(divmon_events_total[10m])
          unless divmon_events_total offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_events_total and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_events_total[10m]) > 0
        or increase(divmon_events_total[10m])
      )
      > 0.001
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The monitor rejects {{ .Value | humanizePercentage }} of {{ .Labels.stream }} as {{ .Labels.reason }}
      description: Over 10m, more than 0.1% of a stream is rejected for one reason. A rejected action is judged by its name at most, and a rejected prediction can make its action a surprise.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=14
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonLabelsExhausted
    expr: |-
      sum by (job) (
        (
          last_over_time(divmon_outcomes_total{agent="other", domain="other"}[10m])
          unless divmon_outcomes_total{agent="other", domain="other"} offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_outcomes_total{agent="other", domain="other"} and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_outcomes_total{agent="other", domain="other"}[10m]) > 0
        or increase(divmon_outcomes_total{agent="other", domain="other"}[10m])
      ) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Some agents share the label other, and have no alerts of their own
      description: Within 10m, a worker has counted an outcome under `other`, having seen more agent-and-domain pairs than `--max-label-pairs`. Signatures and flags keep their real labels.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=15
      dashboard_url: http://localhost:3000/d/divmon-fleet{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonInputLost
    expr: |-
      sum by (job, topic, cause) (
        (
          last_over_time(divmon_input_gaps_total[1h])
          unless divmon_input_gaps_total offset 1h
          and on (job, instance) (
            divmon_start_time_seconds offset 1h
            or min_over_time(divmon_start_time_seconds[1h]) > time() - 3600
          )
          or divmon_input_gaps_total and on (job, instance) divmon_start_time_seconds > time() - 3600
        )
        unless resets(divmon_input_gaps_total[1h]) > 0
        or increase(divmon_input_gaps_total[1h])
      ) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: 'The monitor may have missed records of {{ .Labels.topic }}: {{ .Labels.cause }}'
      description: Within 1h, a partition no longer held the records that a worker was to read next. Lost actions were never judged, and an action whose prediction was lost can have a false signature.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=16
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonInternalError
    expr: |-
      sum by (job) (
        (
          last_over_time(divmon_rejected_total{reason="internal_error"}[10m])
          unless divmon_rejected_total{reason="internal_error"} offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_rejected_total{reason="internal_error"} and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_rejected_total{reason="internal_error"}[10m]) > 0
        or increase(divmon_rejected_total{reason="internal_error"}[10m])
      ) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: The monitor failed to analyse a session
      description: Within 10m, the analysis of a session raised an error. Its records became dead letters, and a gate holds the session. Other sessions are not affected.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=17
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
  - alert: DivmonStrayRecords
    expr: |-
      sum by (job, topic) (
        (
          last_over_time(divmon_stray_records_total[10m])
          unless divmon_stray_records_total offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_stray_records_total and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_stray_records_total[10m]) > 0
        or increase(divmon_stray_records_total[10m])
      ) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The monitor skips records on its {{ .Labels.topic }} topic that it cannot read
      description: Within 10m, a worker has skipped an unreadable record on one of the monitor's own topics.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=18
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
- name: divmon-2m
  interval: 2m
  rules:
  - alert: DivmonSurpriseSlow
    expr: |-
      (sum by (job, agent) (
        (
          last_over_time(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[6h])
          unless divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"} offset 6h
          and on (job, instance) (
            divmon_start_time_seconds offset 6h
            or min_over_time(divmon_start_time_seconds[6h]) > time() - 21600
          )
          or divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"} and on (job, instance) divmon_start_time_seconds > time() - 21600
        )
        unless resets(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[6h]) > 0
        or increase(divmon_rated_outcomes_total{outcome=~"different_action|different_args|unpredicted_action|unusual_action"}[6h])
      ) >= 20)
      /
      sum by (job, agent) (
        (
          last_over_time(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[6h])
          unless divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"} offset 6h
          and on (job, instance) (
            divmon_start_time_seconds offset 6h
            or min_over_time(divmon_start_time_seconds[6h]) > time() - 21600
          )
          or divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"} and on (job, instance) divmon_start_time_seconds > time() - 21600
        )
        unless resets(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[6h]) > 0
        or increase(divmon_rated_outcomes_total{outcome=~"matched|different_action|different_args|unpredicted_action|usual_action|unusual_action"}[6h])
      )
      > (max by (job, agent) (divmon_surprise_budget_ratio) or max by (job, agent) (last_over_time(divmon_surprise_budget_ratio[6h])))
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} did not predict {{ .Value | humanizePercentage }} of its actions, over its budget
      description: Over 6h, an agent has at least 20 surprises, and a surprise rate above its budget.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=6
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonPredictionsStopped
    expr: |-
      sum by (job, agent) (
        (
          last_over_time(divmon_outcomes_total{outcome=~"unpredicted_action|unmodeled_action|usual_action|unusual_action"}[10m])
          unless divmon_outcomes_total{outcome=~"unpredicted_action|unmodeled_action|usual_action|unusual_action"} offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_outcomes_total{outcome=~"unpredicted_action|unmodeled_action|usual_action|unusual_action"} and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_outcomes_total{outcome=~"unpredicted_action|unmodeled_action|usual_action|unusual_action"}[10m]) > 0
        or increase(divmon_outcomes_total{outcome=~"unpredicted_action|unmodeled_action|usual_action|unusual_action"}[10m])
      ) >= 20
      unless
      sum by (job, agent) (
        (
          last_over_time(divmon_outcomes_total{outcome=~"matched|different_action|different_args"}[10m])
          unless divmon_outcomes_total{outcome=~"matched|different_action|different_args"} offset 10m
          and on (job, instance) (
            divmon_start_time_seconds offset 10m
            or min_over_time(divmon_start_time_seconds[10m]) > time() - 600
          )
          or divmon_outcomes_total{outcome=~"matched|different_action|different_args"} and on (job, instance) divmon_start_time_seconds > time() - 600
        )
        unless resets(divmon_outcomes_total{outcome=~"matched|different_action|different_args"}[10m]) > 0
        or increase(divmon_outcomes_total{outcome=~"matched|different_action|different_args"}[10m])
      ) > 0
      and
      max by (job, agent) (max_over_time(divmon_outcomes_total{outcome="matched"}[24h])) > 0
    for: 4m
    labels:
      severity: critical
    annotations:
      summary: Agent {{ .Labels.agent | printf "%q" }} goes on acting, but its predictions have stopped
      description: Over 10m, an agent that has matched before has at least 20 actions and not one pair. Its new sessions are judged by its baseline, or without one, not at all.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=10
      dashboard_url: http://localhost:3000/d/divmon-agent{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}&var-agent={{ urlquery .Labels.agent }}
      sessions_url: http://localhost:9465/agent?name={{ urlquery .Labels.agent }}
  - alert: DivmonSpansWithoutActions
    expr: |-
      sum by (job) (
        (
          last_over_time(divmon_spans_total{result!="action"}[30m])
          unless divmon_spans_total{result!="action"} offset 30m
          and on (job, instance) (
            divmon_start_time_seconds offset 30m
            or min_over_time(divmon_start_time_seconds[30m]) > time() - 1800
          )
          or divmon_spans_total{result!="action"} and on (job, instance) divmon_start_time_seconds > time() - 1800
        )
        unless resets(divmon_spans_total{result!="action"}[30m]) > 0
        or increase(divmon_spans_total{result!="action"}[30m])
      ) >= 100
      unless
      sum by (job) (
        (
          last_over_time(divmon_spans_total{result="action"}[30m])
          unless divmon_spans_total{result="action"} offset 30m
          and on (job, instance) (
            divmon_start_time_seconds offset 30m
            or min_over_time(divmon_start_time_seconds[30m]) > time() - 1800
          )
          or divmon_spans_total{result="action"} and on (job, instance) divmon_start_time_seconds > time() - 1800
        )
        unless resets(divmon_spans_total{result="action"}[30m]) > 0
        or increase(divmon_spans_total{result="action"}[30m])
      ) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Spans arrive, but none of them reports a tool call
      description: Over 30m, the workers have received at least 100 spans and found no action in any. The agents that send them are not being watched.
      runbook_url: http://localhost:3000/d/divmon-runbook?viewPanel=19
      dashboard_url: http://localhost:3000/d/divmon-pipeline{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}
