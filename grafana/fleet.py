"""The fleet overview: which agent."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import (
    COUNT,
    JOB,
    PERCENT,
    RANGE,
    Column,
    Panel,
    board,
    figure,
    graph,
    table,
    to_agent,
    to_page,
    to_sessions,
)
from grafana.pipeline import shards_unwatched
from grafana.promql import JUDGED, RATED, SURPRISES, UNEXPECTED, budget
from grafana.selection import LISTED, Selection
from grafana.site import FLEET, Site

_GRAPHED = 10


def build(site: Site) -> Dashboard:
    fleet = Selection(JOB)
    row, line = "__data.fields.agent", "__field.labels.agent"
    row_links = {"agent": [to_agent(row)]}
    line_links = [to_agent(line), to_page("Its sessions", "agent", name=line)]
    surprises, surprise_rate, actions = fleet.surprise_columns(RATED, "agent")
    # Chosen once, at the end of the range, or the lines would come and go.
    recent = f"increase({fleet.series(RATED, SURPRISES)}[{RANGE.duration}] @ end())"
    foremost = f"\nand on (agent) topk({_GRAPHED}, sum by (agent) ({recent}))"
    gap = f"{fleet.mean_over_time('confidence', 'agent')}\n-\n{fleet.mean_over_time('hits', 'agent')}"
    divergences = fleet.count("tool_outcomes_total", UNEXPECTED, by="agent, tool, outcome")

    rows: dict[str, list[Panel]] = {
        "Fleet": [
            *fleet.headline(),
            figure(
                "Actions judged",
                "Pairs, unpredicted actions and those that a baseline judged, over the time range.",
                COUNT,
                fleet.count(RATED, JUDGED),
            ),
            shards_unwatched(),
            table(
                "Agents",
                "Over the time range. Click an agent for its tools and sessions.",
                [surprise_rate, Column("Budget", budget(RANGE, "agent", JOB), PERCENT), surprises, actions],
                row_links,
            ),
            graph(
                "Surprise rate by agent",
                f"The {_GRAPHED} agents with the most surprises in the time range.",
                PERCENT,
                {"{{agent}}": fleet.surprise_over_time("agent") + foremost},
            ).data_links(list(line_links)),
            table(
                "Commonest divergences",
                "Over the time range. The tool is the one that was called, or predicted if none was. Click a tool for "
                "its sessions.",
                [Column("Signatures", f"topk({LISTED}, {divergences} > 0)")],
                {**row_links, "tool": [to_sessions(row)]},
            ),
            fleet.outcomes(),
        ],
        "Concerns": fleet.concerns(row),
        "Drift": [
            table(
                "Open drift episodes by series",
                "A row without a domain is of the whole agent.",
                [Column("Episodes", fleet.episodes("agent, domain, signal, direction"))],
                row_links,
            ),
            graph(
                "Calibration gap by agent",
                f"Stated confidence less hit rate: above zero is too sure. The same {_GRAPHED} agents as above.",
                PERCENT,
                {"{{agent}}": gap + foremost},
            ).data_links(list(line_links)),
        ],
        "Accounting for the residual": fleet.accounting(),
    }
    description = "Which agents do what they did not predict."
    return board(FLEET, "Fleet", description, site, rows).link(to_page("Live page"))
