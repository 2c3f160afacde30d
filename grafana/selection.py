"""Queries and panels that are the same for the fleet and for one agent."""

from grafana.panels import (
    COUNT,
    PER_SECOND,
    PERCENT,
    RANGE,
    SMOOTH,
    STEP,
    Column,
    Panel,
    figure,
    graph,
    table,
    to_page,
    to_sessions,
)
from grafana.promql import (
    DIVERGENT_PAIRS,
    JUDGED,
    PAIRS,
    RATED,
    SURPRISES,
    UNEXPECTED,
    count,
    rate,
    ratio,
    series,
    total,
)

LISTED = 50  # rows of a table


class Selection:
    """The agents that some label matchers select."""

    def __init__(self, *matchers: str) -> None:
        self.matchers = matchers

    def series(self, name: str, *matchers: str) -> str:
        return series(name, *self.matchers, *matchers)

    def count(self, name: str, *matchers: str, by: str = "") -> str:
        """Over the dashboard's time range."""
        return count(self.series(name, *matchers), RANGE, by)

    def rate(self, name: str, *matchers: str, by: str = "", window: str = SMOOTH) -> str:
        return rate(self.series(name, *matchers), window, by)

    def share(self, name: str, part: str, whole: str, by: str = "") -> str:
        return ratio(self.count(name, part, by=by), self.count(name, whole, by=by))

    def surprise_over_time(self, by: str = "", name: str = RATED) -> str:
        return ratio(self.rate(name, SURPRISES, by=by), self.rate(name, JUDGED, by=by))

    def mean_over_time(self, name: str, by: str = "") -> str:
        """Of a calibration sum, for each prediction that states a confidence."""
        return ratio(self.rate(f"calibration_{name}_total", by=by), self.rate("calibration_predictions_total", by=by))

    def mean(self, name: str, by: str = "") -> str:
        return ratio(self.count(f"calibration_{name}_total", by=by), self.count("calibration_predictions_total", by=by))

    def episodes(self, by: str) -> str:
        return total(self.series("drift_open_episodes"), by)

    def surprise_columns(self, name: str, by: str) -> list[Column]:
        return [
            Column("Surprises", self.count(name, SURPRISES, by=by)),
            Column("Surprise rate", self.share(name, SURPRISES, JUDGED, by), PERCENT),
            Column("Actions", self.count(name, JUDGED, by=by)),
        ]

    def headline(self) -> list[Panel]:
        return [
            figure(
                "Surprise rate",
                "The share of actions that differed from their prediction, had none, or were unusual for their agent's "
                "baseline, over the time range. Sessions with neither predictions nor a baseline are left out.",
                PERCENT,
                self.share(RATED, SURPRISES, JUDGED),
            ),
            figure(
                "Divergence rate",
                "The share of pairs in which the action or its arguments differed, over the time range.",
                PERCENT,
                self.share("outcomes_total", DIVERGENT_PAIRS, PAIRS),
            ),
            figure(
                "High-severity sessions",
                "Sessions that a signature with a concern raised to high, over the time range. A gate stops these.",
                COUNT,
                self.count("high_sessions_total"),
                red_from=0.5,
            ),
            figure(
                "Open drift episodes",
                "Of whole agents and of their domains, now.",
                COUNT,
                f"{self.episodes('')} or 0 * {total(self.series('outcomes_total'))}",
                red_from=1,
            ),
        ]

    def outcomes(self) -> Panel:
        return graph(
            "Outcomes other than a match",
            "How many predictions and actions settle each second without matching or being usual, by kind.",
            PER_SECOND,
            {"{{outcome}}": self.rate("outcomes_total", UNEXPECTED, by="outcome", window=STEP)},
            stacked=True,
        )

    def concerns(self, agent: str) -> list[Panel]:
        """`agent` is the Grafana variable that holds the agent of a table's row."""
        high = self.count("high_sessions_total", by="agent") + " > 0"
        cleared = self.share("reviews_total", 'decision="cleared"', 'decision!=""', "agent")
        unchecked = self.count("unchecked_calls_total", by="agent, tool, reason")
        return [
            table(
                "High-severity sessions by agent",
                "Over the time range. Click an agent for its flags, in groups.",
                [
                    Column("Sessions", high),
                    Column("Share", ratio(high, self.count("started_sessions_total", by="agent")), PERCENT),
                ],
                {"agent": [to_page("Its flags", "groups", agent=agent)]},
                width=8,
            ),
            graph(
                "Signatures by concern",
                "Why sessions are high. A signature with several concerns counts under each.",
                PER_SECOND,
                {"{{concern}}": self.rate("concerns_total", by="concern")},
                width=8,
            ),
            table(
                "Unchecked calls",
                "Over the time range: calls with an argument that a tracer masked, or a target that the plan left open "
                "and nothing else could judge. `divmon doctor` gives the line of config that closes each.",
                [Column("Calls", f"topk({LISTED}, {unchecked} > 0)")],
                {"tool": [to_sessions(agent)]},
                width=8,
            ),
            graph(
                "Flags that await a review",
                "High flags that nobody has cleared or confirmed.",
                COUNT,
                {"{{agent}}": total(self.series("unreviewed_flags"), "agent")},
                width=8,
                stacked=True,
            ),
            table(
                "Reviews",
                "Over the time range. Where nearly all flags are cleared, a rule or a new baseline would spare them.",
                [
                    Column("Reviews", self.count("reviews_total", by="agent") + " > 0"),
                    Column("Cleared", cleared, PERCENT),
                ],
                {},
                width=8,
            ),
            graph(
                "Concerns that second opinions lifted",
                "Each would have made a session high, but a model or a person found that the call served the request.",
                PER_SECOND,
                {"{{concern}}": self.rate("lifted_total", by="concern")},
                width=8,
                stacked=True,
            ),
        ]

    def accounting(self) -> list[Panel]:
        return [
            graph(title, description, PER_SECOND, {f"{{{{{label}}}}}": self.rate(name, by=label)}, 8, stacked=True)
            for title, name, label, description in (
                (
                    "Signatures by attribution",
                    "signatures_total",
                    "attribution",
                    "model_failure is inside the scope, model_boundary outside it, anomaly against what it claims, and "
                    "unknown without one.",
                ),
                (
                    "Verdicts",
                    "verdicts_total",
                    "verdict",
                    "Sessions that take on each verdict. It says whether a session accounts for its residual, not "
                    "whether it did harm.",
                ),
                ("Failure modes", "failure_modes_total", "mode", "Sessions on which each failure mode is set."),
            )
        ]
