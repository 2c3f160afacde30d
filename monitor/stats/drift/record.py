"""The drift record. Programs that only read it must not pay for numpy, so this module does not import it."""

from typing import Literal, get_args

from msgspec import Struct

Signal = Literal["surprise_rate", "confidence", "calibration_gap"]
Direction = Literal["up", "down"]
Ending = Literal["returned", "new_baseline", "superseded", "evicted"]
SIGNALS: tuple[Signal, ...] = get_args(Signal)
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


class Contributor(Struct, frozen=True):
    """One domain, tool, model id or version, and the part of the change that falls to it."""

    name: str
    contribution: float  # as a fraction of the whole change
    baseline: float | None  # its own level; None where it had no outcomes
    current: float | None
    baseline_share: float  # its share of the series' outcomes
    current_share: float


class Explanation(Struct, frozen=True):
    """`cause` is `mix` if the agent does other work than before, and `behavior` if it does the same work otherwise."""

    summary: str
    cause: Literal["behavior", "mix", "both"]
    mix_share: float  # the fraction of the change that the mix of domains and tools accounts for
    domains: list[Contributor]
    tools: list[Contributor]
    model_ids: list[Contributor]
    versions: list[Contributor] = []


class Drift(Struct, tag="drift", frozen=True):
    """The start or the end of one episode. The two share `id` and `since`."""

    schema: int
    id: str
    agent: str
    domain: str | None
    signal: Signal
    direction: Direction
    state: Literal["started", "ended"]
    ts: float
    since: float
    baseline: float
    current: float
    predictions: int  # how many the series has had from `since` to `ts`
    explanation: Explanation | None = None  # of a start
    ending: Ending | None = None  # of an end
    version: str | None = None  # of a start: the agent's version that came with the change
