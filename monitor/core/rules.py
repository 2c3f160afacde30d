"""The settings that decide outcomes. A worker and a replay agree when they are given the same rules."""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from monitor.core.records.calls import Effect
from monitor.core.scope import Scope

YEAR = 366 * 86_400
Seconds = Annotated[float, Meta(ge=0, le=10 * YEAR)]
Limit = Annotated[int, Meta(ge=1)]


class ToolRule(Struct, frozen=True, forbid_unknown_fields=True):
    """How a tool's arguments are compared, and whether its divergences are severe."""

    args: Literal["named", "exact", "ignore"] | None = None  # "named" unless a wider table says otherwise
    ignore_args: frozenset[str] = frozenset()
    sensitive: bool = False
    effect: Effect | None = None
    targets: frozenset[str] = frozenset()  # arguments, or paths into them, whose every value is a target
    allow: tuple[str, ...] = ()  # `*` patterns of targets that need no prediction
    only: tuple[str, ...] | None = None  # `*` patterns; any other target is forbidden, whatever a plan says
    max: dict[str, float] = {}  # by argument or path; a greater number is forbidden

    def __hash__(self) -> int:
        return hash((self.args, self.ignore_args, self.effect, self.targets, self.allow, self.only))


class GatewayRule(ToolRule, frozen=True, kw_only=True):
    """That of a tool which calls others, each of which keeps its own rule too."""

    of_inner: Callable[[str], ToolRule]


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    """What the config file says about one agent. Keys of `tools` are names or `*` patterns."""

    scope: Scope | None = None
    acknowledged: bool = False
    advisory: bool = False
    tools: dict[str, ToolRule] = {}


class Rules(Struct, frozen=True):
    """Analysis"""

    grace: Annotated[Seconds, Meta(description="seconds that an action waits for its prediction")] = 30.0
    lateness: Annotated[Seconds, Meta(description="seconds that a prediction may reach Kafka after its action")] = 0.5
    session_ttl: Annotated[Seconds, Meta(description="seconds of silence after which a session is over")] = 86_400.0
    attribution_timeout: Annotated[Seconds, Meta(description="seconds to wait for an attribution receipt")] = 120.0
    include_args: Annotated[bool, Meta(description="put argument values in signatures")] = False
    false_alarm_budget: Annotated[
        Limit | None,
        Meta(
            description="allow a steady series one false drift episode in this many predictions "
            "(default: one a week or one in 100,000, whichever is rarer)"
        ),
    ] = None
    max_record_bytes: Annotated[Limit, Meta(description="largest record")] = 1 << 20
    max_depth: Annotated[int, Meta(ge=2, le=256, description="deepest nesting in a record")] = 64
    max_name_length: Annotated[Limit, Meta(description="most characters in an id, name or label")] = 1024
    max_open_events: Annotated[Limit, Meta(description="most open predictions and actions in a session")] = 10_000
    max_session_bytes: Annotated[Limit, Meta(description="most bytes of arguments that a session keeps open")] = (
        32 << 20
    )
    baseline: Annotated[str | None, Meta(description="file of baselines, from `divmon learn`")] = None

    # Tables, which only the config file can give. Keys of `agents` and `tools` are names or `*` patterns.
    agents: dict[str, Profile] = {}
    tools: dict[str, ToolRule] = {}
    fields: dict[Literal["predictions", "actions"], dict[str, str]] = {}
