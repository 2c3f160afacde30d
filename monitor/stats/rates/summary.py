"""What `Totals` reports. Each struct encodes straight to JSON; a figure is None where its divisor is 0."""

from msgspec import Struct

from monitor.core.records.outcomes import OutcomeName


class Interval(Struct, frozen=True):
    """95%, allowing for clustering by session."""

    low: float
    high: float


class Bin(Struct, frozen=True):
    low: float
    high: float
    count: int
    mean_confidence: float | None
    hit_rate: float | None


class Figures(Struct, frozen=True):
    outcomes: dict[OutcomeName, int]
    divergence_rate: float | None
    divergence_interval: Interval | None  # None also with a single session, which says nothing of others
    judged: int  # the surprise rate is `surprises` over `judged`
    surprises: int
    surprise_rate: float | None
    surprise_interval: Interval | None
    stated: int  # predictions with a confidence, which the figures below cover
    mean_confidence: float | None
    hit_rate: float | None
    calibration_gap: float | None
    brier: float | None
    ece: float | None
    reliability: list[Bin]
    enough_for_drift: bool  # False while there are too few outcomes for an episode to start


class Point(Struct, frozen=True):
    """The surprise rate from `ts` for `seconds`. A stretch without outcomes has no point."""

    ts: float
    seconds: float
    count: int
    surprise_rate: float


class DomainSummary(Struct, frozen=True):
    domain: str
    figures: Figures


class CommonDivergence(Struct, frozen=True):
    agent: str
    action: str
    count: int
    of: int  # the agent's matches, usual actions and divergences with this action
    kinds: dict[OutcomeName, int]


class VersionSummary(Struct, frozen=True):
    version: str | None  # None for the agent's outcomes that had none
    first_ts: float  # over all time, whatever the window
    figures: Figures


class ToolSummary(Struct, frozen=True):
    """One tool, over all agents. An outcome counts under its observed action, else its predicted one."""

    action: str
    count: int  # its divergences
    of: int  # its matches, usual actions and divergences
    kinds: dict[OutcomeName, int]  # its divergences
    calls: int  # actions, unmodeled ones too
    agents: list[CommonDivergence]  # every agent that has it, most divergences first


class Uncovered(Struct, frozen=True):
    action: str
    count: int


class Coverage(Struct, frozen=True):
    """How much of what sessions did under a scope was among its behaviors."""

    model_id: str
    actions: int
    covered: int
    coverage: float
    uncovered: list[Uncovered]  # commonest first


class AgentSummary(Struct, frozen=True):
    agent: str
    figures: Figures
    domains: list[DomainSummary]  # busiest first
    timeline: list[Point]
    divergences: list[CommonDivergence]
    coverage: list[Coverage]
    versions: list[VersionSummary]  # oldest first; empty if the agent states none


class Summary(Struct, frozen=True):
    overall: Figures
    agents: list[AgentSummary]  # busiest first
    divergences: list[CommonDivergence]  # commonest first
    coverage: list[Coverage]
    tools: list[ToolSummary]  # all of them: most divergences first, then most used
