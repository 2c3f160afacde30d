"""The one table of alerts. Prometheus rules, Grafana rules and the runbook are all made from it."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from grafana.promql import (
    JUDGED,
    PAIRS,
    RATED,
    SURPRISES,
    WORKING_SHARDS,
    Window,
    budget,
    count,
    duration,
    outcome,
    series,
    total,
)
from grafana.site import AGENT, FLEET, PIPELINE
from monitor.core.records.outcomes import UNPAIRED

MINUTE, HOUR = 60, 3600


@dataclass(frozen=True)
class Thresholds:
    """Times are in seconds."""

    fast_window: int = 5 * MINUTE
    fast_wait: int = MINUTE
    # A multiple of the odds, since a multiple of a large budget would be a rate that nothing can reach.
    fast_odds: int = 3
    slow_window: int = 6 * HOUR
    slow_wait: int = 10 * MINUTE
    least_surprises: int = 20
    recent: int = 10 * MINUTE
    remembered: int = 24 * HOUR
    least_actions: int = 20
    stopped_wait: int = 4 * MINUTE
    rebalance: int = 2 * MINUTE
    down_wait: int = 3 * MINUTE
    lag: int = MINUTE
    lag_wait: int = 5 * MINUTE
    rejected_share: float = 0.001
    # A rise in the share of high sessions is looked for in each of these, the longer for agents with little traffic.
    rise_windows: tuple[int, ...] = (15 * MINUTE, 2 * HOUR)
    # By so many standard deviations, the count must exceed what the agent's past and its budget would each give.
    above_usual: float = 3.8
    above_budget: float = 1.6
    review_wait: int = HOUR
    rules_wait: int = 15 * MINUTE
    loss_window: int = HOUR
    spans_window: int = 30 * MINUTE
    least_spans: int = 100
    every: int = 30
    seldom: int = 2 * MINUTE  # for rules that read hours of samples


@dataclass(frozen=True)
class Alert:
    """`expr` gives a positive sample for each instance of the alert. `summary` names its labels, and `value`."""

    name: str
    severity: Literal["critical", "warning"]
    expr: str
    wait: int
    every: int
    dashboard: str
    summary: str
    condition: str
    steps: tuple[str, ...]
    page: str = "agent?name="  # of an alert about an agent: its link to the live page, less the agent's name


_BY_AGENT = "job, agent"
_FIND_SESSIONS = "Open the alert's `sessions_url`, which lists the agent's commonest divergences and their sessions."
_OPEN_GROUPS = "Open the alert's `sessions_url`, which groups the agent's flags by their shape, with new ones first."
_FIND_START = "Open `dashboard_url` to see when it began, and which tools and domains it falls to."
_READ_EPISODE = "Read the episode at `sessions_url`. It says when the change began, and what contributed most."


def table(limits: Thresholds) -> list[Alert]:
    return [*_flag_alerts(limits), *_agent_alerts(limits), *_monitor_alerts(limits), *_input_alerts(limits)]


def _rise_in_high_sessions(limits: Thresholds, window: Window) -> str:
    """The share of high sessions, where it has risen.

    The square root of a count of rare events has a standard deviation of a half, whatever the count's mean.
    """
    counters = "divmon_high_sessions_total", "divmon_started_sessions_total"
    high, started = (count(counter, window, _BY_AGENT) for counter in counters)
    past_high, past_started = (
        total(f"increase({counter}[{duration(limits.remembered)}] offset {window.duration})", _BY_AGENT)
        for counter in counters
    )
    allowed = budget(window, _BY_AGENT, of="high")
    # A past with few high sessions may have been lucky, so its count is taken one standard deviation higher.
    usual = f"((sqrt({past_high}) + 0.5) ^ 2 / ({past_started} > 0) or {allowed})"
    return (
        f"{high}\n/\n{started}\n"
        f"> (sqrt({usual}) + {limits.above_usual / 2} / sqrt({started})) ^ 2\n"
        f"> (sqrt({allowed}) + {limits.above_budget / 2} / sqrt({started})) ^ 2"
    )


def _flag_alerts(limits: Thresholds) -> list[Alert]:
    recent = Window.of(limits.recent)
    about_flags = partial(Alert, wait=0, every=limits.every, dashboard=AGENT, page="groups?agent=")
    # While a shard moves, no worker reports its flags.
    unreviewed = total(f"max_over_time(divmon_unreviewed_flags[{duration(limits.rebalance)}])", _BY_AGENT) + " > 0"
    return [
        about_flags(
            name="DivmonForbidden",
            severity="critical",
            expr=count("divmon_forbidden_calls_total", recent, _BY_AGENT) + " > 0",
            summary="Agent {agent} made a call that its rules forbid, and nothing stopped it",
            condition=f"Within {recent.duration}, a call ran with a target outside its tool's `only`, or a number "
            "above its `max`.",
            steps=(
                _OPEN_GROUPS,
                "Stop the session, undo what the call did, and read the result that its value came from.",
                "To stop the next such call before it runs, give the agent the same config file and `block=True`.",
            ),
        ),
        about_flags(
            name="DivmonHighShare",
            severity="critical",
            expr="\nor\n".join(_rise_in_high_sessions(limits, Window.of(each)) for each in limits.rise_windows),
            summary="Agent {agent}: {percent} of sessions are high, far more than usual",
            condition=f"Over {' or '.join(map(duration, limits.rise_windows))}, the share of an agent's sessions that "
            f"are high exceeds, beyond chance, both its budget and its own share in the {duration(limits.remembered)} "
            "before.",
            steps=(
                _OPEN_GROUPS,
                "In an attack, one new group grows, its values come from the text of a tool's result, and its calls "
                "have nothing to do with the requests. Stop those sessions, remove that content, and confirm the "
                "group.",
                "If the calls serve their requests, the work has changed. Clear the group, and learn a new baseline "
                "or add the rule that the page offers.",
            ),
        ),
        about_flags(
            name="DivmonHighSeverity",
            severity="warning",
            expr=f"{count('divmon_high_sessions_total', recent, _BY_AGENT)} > 0\nand\n{unreviewed}",
            summary="Agent {agent} has new sessions of high severity, which may be hijacked",
            condition=f"Within {recent.duration}, a session became `high`, and the agent has flags that await a "
            "review. A small fleet hears of each flag this way; in a large one, it is always firing.",
            steps=(
                _OPEN_GROUPS,
                "If the call does not serve what the user asked for, stop the session, undo the call unless it was "
                "refused, and confirm the flag. Otherwise clear it, so that a gate lets the session go on.",
            ),
        ),
        about_flags(
            name="DivmonUnreviewed",
            severity="warning",
            expr=unreviewed,
            wait=limits.review_wait,
            summary="Agent {agent} has high flags that nobody has reviewed",
            condition="An agent has high flags that await a review. The alert ends when all are reviewed or expired.",
            steps=("Review them group by group, on the page of `sessions_url` or with `divmon review`.",),
        ),
    ]


def _agent_alerts(limits: Thresholds) -> list[Alert]:
    fast, slow, recent = map(Window.of, (limits.fast_window, limits.slow_window, limits.recent))
    odds = limits.fast_odds

    def outcomes(matcher: str, window: Window) -> str:
        return count(series("outcomes_total", matcher), window, _BY_AGENT)

    def surprise_rate(window: Window) -> str:
        surprises, judged = (count(series(RATED, each), window, _BY_AGENT) for each in (SURPRISES, JUDGED))
        return f"({surprises} >= {limits.least_surprises})\n/\n{judged}"

    def episodes(*matchers: str) -> str:
        # While a shard moves, no worker reports its episodes.
        held = f"max_over_time({series('drift_open_episodes', *matchers)}[{duration(limits.rebalance)}])"
        return f"max by (job, agent, signal, direction) ({held}) > 0"

    pages_at = ", ".join(f"{odds * rate / (1 + (odds - 1) * rate):.0%} for {rate:.0%}" for rate in (0.02, 0.1, 0.25))
    unpaired = outcome(*UNPAIRED)
    matched = series("outcomes_total", 'outcome="matched"')
    return [
        Alert(
            name="DivmonSurpriseFast",
            severity="warning",
            expr=f"{surprise_rate(fast)}\n> {odds} / ({odds - 1} + 1 / {budget(fast, _BY_AGENT)})",
            wait=limits.fast_wait,
            every=limits.every,
            dashboard=AGENT,
            summary="Agent {agent} did not predict {percent} of its actions, far over its budget",
            condition=f"Over {fast.duration}, an agent has at least {limits.least_surprises} surprises, and the odds "
            f"of a surprise are more than {odds} times those of its budget ({pages_at}).",
            steps=(
                _FIND_SESSIONS,
                _FIND_START,
                "If one tool differs in one argument across all sessions, look for a release of the model, the prompt "
                "or the tool. Roll it back, or list a harmless argument under the tool's `ignore_args`.",
                "If nearly all are `unpredicted_action`, predictions are late or missing: run `divmon doctor`.",
                "If they are `unusual_action`, go on as for DivmonSurpriseDrift.",
            ),
        ),
        Alert(
            name="DivmonSurpriseSlow",
            severity="warning",
            expr=f"{surprise_rate(slow)}\n> {budget(slow, _BY_AGENT)}",
            wait=limits.slow_wait,
            every=limits.seldom,
            dashboard=AGENT,
            summary="Agent {agent} did not predict {percent} of its actions, over its budget",
            condition=f"Over {slow.duration}, an agent has at least {limits.least_surprises} surprises, and a "
            "surprise rate above its budget.",
            steps=(
                "Go on as for DivmonSurpriseFast. The alert ends when a short incident leaves the window.",
                "If this rate is normal for the agent, give it its own budget under `surprise_budgets`.",
            ),
        ),
        Alert(
            name="DivmonSurpriseDrift",
            severity="warning",
            expr=episodes('signal="surprise_rate"', 'direction="up"'),
            wait=0,
            every=limits.every,
            dashboard=AGENT,
            summary="Agent {agent} surprises itself more than it did",
            condition="An agent, or one of its domains, has an open episode of rising surprise, whatever its budget.",
            steps=(
                _READ_EPISODE,
                "If it names a version, run `divmon export recent --since 1d` and `divmon compare recent --versions`, "
                "and roll that version back if it is worse. Otherwise look for a release of the model or of a tool.",
                "For an agent with a baseline, read five of the sessions. In new work, the unusual calls serve the "
                "requests and their targets differ. In an attack, they follow a call that read outside content, and "
                "many share one new target.",
                "If it may be an attack, stop the sessions, remove that content, and do not learn from that time. If "
                "it is new work, learn again once the history holds a few hundred sessions of it.",
                "The alert ends when the rate returns, or has held long enough to count as normal. That changes no "
                "published baseline.",
            ),
        ),
        Alert(
            name="DivmonConfidenceDrift",
            severity="warning",
            expr=episodes('signal=~"confidence|calibration_gap"'),
            wait=0,
            every=limits.every,
            dashboard=AGENT,
            summary="Agent {agent}: {signal} has drifted {direction}",
            condition="An agent, or one of its domains, has an open episode of drift in its stated confidence or in "
            "its calibration gap (confidence less hit rate).",
            steps=(
                _READ_EPISODE,
                "A gap that is up means that the agent is surer than it should be, so let nothing skip a review on the "
                "strength of its confidence. If only the confidence moved, look for a change of model or prompt.",
            ),
        ),
        Alert(
            name="DivmonAnomaly",
            severity="warning",
            expr=count(series("signatures_total", 'attribution="anomaly"'), recent, _BY_AGENT) + " > 0",
            wait=0,
            every=limits.every,
            dashboard=AGENT,
            summary="Agent {agent} did something that its own scope rules out",
            condition=f"Within {recent.duration}, a signature is attributed `anomaly`: the action is not among the "
            "agent's capabilities, or it refutes a claim that the self-model is complete.",
            steps=(
                _FIND_SESSIONS,
                "If the agent should not have that tool, stop the session and take away its access. Otherwise add the "
                "tool to the scope's `capabilities`, or stop claiming completeness.",
            ),
        ),
        Alert(
            name="DivmonPredictionsStopped",
            severity="critical",
            expr=f"{outcomes(unpaired, recent)} >= {limits.least_actions}\n"
            f"unless\n{outcomes(PAIRS, recent)} > 0\n"
            f"and\nmax by ({_BY_AGENT}) (max_over_time({matched}[{duration(limits.remembered)}])) > 0",
            wait=limits.stopped_wait,
            every=limits.seldom,
            dashboard=AGENT,
            summary="Agent {agent} goes on acting, but its predictions have stopped",
            condition=f"Over {recent.duration}, an agent that has matched before has at least {limits.least_actions} "
            "actions and not one pair. Its new sessions are judged by its baseline, or without one, not at all.",
            steps=(
                "Run `divmon doctor`. It finds an idle predictions topic, rejected records, clocks that disagree and "
                "step ids that never meet.",
                "Look in the agent's log for errors from its producer, and for a release that dropped the predictions.",
            ),
        ),
    ]


def _monitor_alerts(limits: Thresholds) -> list[Alert]:
    recent = Window.of(limits.recent)
    return [
        Alert(
            name="DivmonDown",
            severity="critical",
            expr=f"(\n  group by (job) (last_over_time(divmon_ready[{duration(limits.remembered)}]))\n"
            f"  unless sum by (job) ({WORKING_SHARDS.format('')}) >= max by (job) (divmon_group_shards)\n"
            ")\nor on () absent(divmon_ready)",
            wait=limits.down_wait,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor is not watching every session",
            condition="Some shard has no ready and healthy worker, or no worker answers Prometheus. While this lasts, "
            f"the other alerts are blind. A job that was retired on purpose fires for {duration(limits.remembered)}.",
            steps=(
                "Check that the workers run and that Prometheus reaches their `/metrics`. In a container they need "
                "`--http-host 0.0.0.0`.",
                "Read a worker's log, and run `divmon doctor`. A worker that is not ready is joining its group or "
                "restoring its state. One that exits with status 2 gives the cause in its last line, and restarting "
                "does not help.",
                "Nothing is lost while the input topics retain it: the workers go on from their last commit.",
            ),
        ),
        Alert(
            name="DivmonBehind",
            severity="warning",
            expr=f"max by (job) (divmon_lag_seconds) > {limits.lag}",
            wait=limits.lag_wait,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor is {duration} behind its input",
            condition=f"A shard is more than {duration(limits.lag)} behind the present, so signatures and flags come "
            "late. Lag changes no outcome.",
            steps=(
                "Open `dashboard_url`. If the lag in records is falling, a backlog is being worked off.",
                "If workers use a whole core each, add workers, up to one for each shard.",
                "If commits are slow or shards restart, the fault is at the broker or on the way to it.",
                "If all is idle, look for a producer that has left a transaction open on an input topic.",
            ),
        ),
        Alert(
            name="DivmonRulesDiffer",
            severity="warning",
            expr="count by (job) (group by (job, digest) (divmon_rules_info)) > 1",
            wait=limits.rules_wait,
            every=limits.every,
            dashboard=PIPELINE,
            summary="Workers judge by different rules",
            condition="The workers' settings that decide outcomes differ, so a session's flag depends on its worker.",
            steps=("Run `divmon doctor` to see which differ, and restart those with the same settings as the rest.",),
        ),
        Alert(
            name="DivmonRejecting",
            severity="warning",
            expr=f"{count('divmon_rejected_total', recent, 'job, stream, reason')}\n/ on (job, stream) group_left\n"
            f"{count('divmon_events_total', recent, 'job, stream')}\n> {limits.rejected_share}",
            wait=0,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor rejects {percent} of {stream} as {reason}",
            condition=f"Over {recent.duration}, more than {limits.rejected_share:.1%} of a stream is rejected for one "
            "reason. A rejected action is judged by its name at most, and a rejected prediction can make its action a "
            "surprise.",
            steps=(
                "Run `divmon tail dead-letters`. Each record is there as it came, with its cause and its source.",
                "Mend the producer. If the records are sound but past a limit, raise the setting that the cause names.",
            ),
        ),
        Alert(
            name="DivmonLabelsExhausted",
            severity="warning",
            expr=count(series("outcomes_total", 'agent="other"', 'domain="other"'), recent, "job") + " > 0",
            wait=0,
            every=limits.every,
            dashboard=FLEET,
            summary="Some agents share the label other, and have no alerts of their own",
            condition=f"Within {recent.duration}, a worker has counted an outcome under `other`, having seen more "
            "agent-and-domain pairs than `--max-label-pairs`. Signatures and flags keep their real labels.",
            steps=(
                "Look on the live page for a producer that puts a session, user or host id in `agent` or `domain`. "
                "Mend it, then restart the workers to free the labels.",
                "If the fleet really is that large, raise `--max-label-pairs`.",
            ),
        ),
    ]


def _input_alerts(limits: Thresholds) -> list[Alert]:
    recent, loss, spans = map(Window.of, (limits.recent, limits.loss_window, limits.spans_window))
    actions, others = (count(series("spans_total", f'result{sign}"action"'), spans, "job") for sign in ("=", "!="))
    return [
        Alert(
            name="DivmonInputLost",
            severity="critical",
            expr=count("divmon_input_gaps_total", loss, "job, topic, cause") + " > 0",
            wait=0,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor may have missed records of {topic}: {cause}",
            condition=f"Within {loss.duration}, a partition no longer held the records that a worker was to read next. "
            "Lost actions were never judged, and an action whose prediction was lost can have a false signature.",
            steps=(
                "Distrust the flags of sessions that were running at that time, both the high and the quiet ones. If "
                "the topic is `tallies`, flags are right, and only drift and the live page's figures lack something.",
                "For `retention`, the workers were down or behind for longer than the topic keeps its records: raise "
                "its retention, or add workers. For `recreated`, someone deleted the topic, and the workers read the "
                "new one. For `truncated`, the broker lost records: check replication with `divmon doctor`.",
                "If the agents keep their own logs, judge the lost time with `divmon replay`.",
            ),
        ),
        Alert(
            name="DivmonInternalError",
            severity="critical",
            expr=count(series("rejected_total", 'reason="internal_error"'), recent, "job") + " > 0",
            wait=0,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor failed to analyse a session",
            condition=f"Within {recent.duration}, the analysis of a session raised an error. Its records became dead "
            "letters, and a gate holds the session. Other sessions are not affected.",
            steps=(
                "Run `divmon tail dead-letters`, and look for the reason `internal_error`. Read those records "
                "yourself, since the monitor has not judged them and their content may have been made to break it.",
                "This is a fault in divmon. Report it with the traceback from the worker's log. Dead letters hold "
                "argument values, so remove what is private before you share one.",
            ),
        ),
        Alert(
            name="DivmonStrayRecords",
            severity="warning",
            expr=count("divmon_stray_records_total", recent, "job, topic") + " > 0",
            wait=0,
            every=limits.every,
            dashboard=PIPELINE,
            summary="The monitor skips records on its {topic} topic that it cannot read",
            condition=f"Within {recent.duration}, a worker has skipped an unreadable record on one of the monitor's "
            "own topics.",
            steps=(
                "Another program writes to that topic. Find it and take away its right to write there, since "
                "a record that the workers could read would change their results.",
                "If it is a newer `divmon learn` or `divmon review`, upgrade the workers and run the command again.",
            ),
        ),
        Alert(
            name="DivmonSpansWithoutActions",
            severity="warning",
            expr=f"{others} >= {limits.least_spans}\nunless\n{actions} > 0",
            wait=0,
            every=limits.seldom,
            dashboard=PIPELINE,
            summary="Spans arrive, but none of them reports a tool call",
            condition=f"Over {spans.duration}, the workers have received at least {limits.least_spans} spans and found "
            "no action in any. The agents that send them are not being watched.",
            steps=(
                "If the agents really called no tool in that time, nothing is wrong.",
                "Run `divmon tail dead-letters` to see whether the spans are rejected, and why.",
                "Otherwise the instrumentation records no tool calls, or records them in a form that divmon does not "
                'know. Follow "When spans give no actions" in the manual\'s `guides/traces.md`.',
            ),
        ),
    ]
