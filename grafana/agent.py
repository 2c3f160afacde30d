"""One agent: which tool, since when, and the way to its sessions."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, Dashboard
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from grafana.panels import (
    JOB,
    PERCENT,
    RANGE,
    SOURCE,
    Column,
    Panel,
    bars,
    board,
    figure,
    graph,
    table,
    timeline,
    to_page,
    to_sessions,
    variable,
)
from grafana.promql import budget, ratio, series, total
from grafana.selection import Selection
from grafana.site import AGENT, Site

_KINDS = {
    "Other action": "different_action",
    "Other arguments": "different_args",
    "Unpredicted": "unpredicted_action",
    "Unusual": "unusual_action",
    "Unfulfilled": "unfulfilled_prediction",
}


def build(site: Site) -> Dashboard:
    agent = Selection(JOB, 'agent="$agent"')
    rows = {
        "$agent": _surprise(agent),
        "Concerns": agent.concerns("agent"),
        "Versions": _versions(agent),
        "Confidence": _confidence(agent),
        "Scope": _scope(agent),
        "Accounting for the residual": agent.accounting(),
    }
    episodes = (
        AnnotationQuery()
        .name("Drift episodes")
        .datasource(SOURCE)
        .enable(True)
        .icon_color("orange")
        .expr(total(agent.series("drift_open_episodes", 'domain=""'), "signal, direction"))
        .title_format("{{signal}} {{direction}}")
    )
    return (
        board(AGENT, "Agent", "Where one agent's self-model fails it.", site, rows)
        .with_variable(variable("agent", series("outcomes_total", JOB)))
        .annotation(episodes)
        .link(to_page("This agent's sessions", "agent", name="agent"))
    )


def _surprise(agent: Selection) -> list[Panel]:
    by_tool = "tool_outcomes_total"
    kinds = [Column(title, agent.count(by_tool, f'outcome="{kind}"', by="tool")) for title, kind in _KINDS.items()]
    binned = [agent.count(f"calibration_{name}_total", by="bin") for name in ("confidence", "hits")]
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "color": {"mode": "fixed", "fixedColor": "red"}}
    return [
        *agent.headline(),
        figure(
            "Brier score",
            "The mean of (confidence - hit) squared, over the time range. Zero is perfect.",
            "none",
            agent.mean("squared_error"),
        ),
        figure(
            "Calibration error",
            "How far stated confidence is from the hit rate, averaged over ten bins and the time range.",
            PERCENT,
            ratio(f"sum(abs({binned[0]}\n-\n{binned[1]}))", agent.count("calibration_predictions_total")),
        ),
        graph(
            "Surprise rate against the budget",
            "The budget is the workers' setting surprise_budget, or the agent's entry in surprise_budgets.",
            PERCENT,
            {"Surprise rate": agent.surprise_over_time(), "Budget": budget(RANGE, "agent", *agent.matchers)},
        ).override_by_name("Budget", [DynamicConfigValue(*setting) for setting in dashed.items()]),
        agent.outcomes(),
        table(
            "Divergence by tool",
            "Over the time range. The tool is the one that was called, or predicted if none was. Click one for its "
            "sessions.",
            [*agent.surprise_columns(by_tool, "tool"), *kinds],
            {"tool": [to_sessions("agent")]},
            width=24,
        ),
        graph(
            "Surprise rate by domain",
            "A change in one domain can hide in the whole.",
            PERCENT,
            {"{{domain}}": agent.surprise_over_time("domain")},
        ),
        timeline(
            "Drift episodes",
            "When each episode was open. One without a domain is of the whole agent. The live page explains each.",
            "{{signal}} {{direction}} {{domain}}",
            agent.episodes("domain, signal, direction"),
        ),
    ]


def _versions(agent: Selection) -> list[Panel]:
    name = "version_outcomes_total"
    return [
        table(
            "Versions",
            "Over the time range, if the agent states a version. `divmon compare --versions` says whether a difference "
            "is more than chance.",
            agent.surprise_columns(name, "version"),
            {},
        ),
        graph(
            "Surprise rate by version",
            "A line begins when its version is released.",
            PERCENT,
            {"{{version}}": agent.surprise_over_time("version", name)},
        ),
    ]


def _confidence(agent: Selection) -> list[Panel]:
    sums = {"Stated confidence": "confidence", "Hit rate": "hits"}
    return [
        graph(
            "Stated confidence against hit rate",
            "Of predictions that state a confidence. The lines lie together for a calibrated agent.",
            PERCENT,
            {title: agent.mean_over_time(name) for title, name in sums.items()},
        ),
        bars(
            "Reliability",
            "Over the time range, by the lower edge of each tenth of stated confidence. A hit rate below the stated "
            "confidence is overconfidence.",
            "bin",
            [Column(title, agent.mean(name, "bin"), PERCENT) for title, name in sums.items()],
        ),
    ]


def _scope(agent: Selection) -> list[Panel]:
    def share(name: str, part: str, by: str = "") -> str:
        return ratio(agent.rate(name, part, by=by), agent.rate(name, by=by))

    return [
        table(
            "Uncovered actions",
            "Actions outside the self-model's behaviors, over the time range: what to model next.",
            [Column("Actions", agent.count("uncovered_actions_total", by="model_id, tool") + " > 0")],
            {"tool": [to_sessions("agent")]},
            width=8,
        ),
        graph(
            "Coverage",
            "The share of actions that are among each self-model's behaviors.",
            PERCENT,
            {"{{model_id}}": share("scope_actions_total", 'coverage="covered"', "model_id")},
            width=8,
        ),
        graph(
            "Own attributions that agree",
            "How often a session's account of a divergence is the same as the monitor's.",
            PERCENT,
            {"Agree": share("own_attributions_total", 'agreement="agrees"')},
            width=8,
        ),
    ]
