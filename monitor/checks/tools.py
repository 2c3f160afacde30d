"""Each tool's effect and where that came from, and the calls of it that nothing judged."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from monitor.core.records.calls import Effect, EffectSource
from monitor.core.records.outcomes import CALLS
from monitor.core.results import OutcomeKey

SOURCES: dict[EffectSource, str] = {
    "config": "set in the config file",
    "declared": "declared by the tool",
    "name": "guessed from its name",
    "command": "depends on the arguments",
    "default": "assumed, as its name does not say",
}
# Why a call went unchecked, what closes that, and the setting's key and value.
_GAPS = {
    "open_target": (
        "the plan left the target open",
        "list the targets that are fine, such as *@example.com or api.example.com, or learn a baseline",
        'allow = ["PATTERN"]',
    ),
    "masked": (
        "a tracer masked an argument",
        "have the tracer keep the argument, or say that it does not matter",
        'ignore_args = ["ARGUMENT"]',
    ),
    "no_args": (
        "the action came without arguments",
        "record its arguments, or say that its name is enough",
        'args = "ignore"',
    ),
    "broken_command": (
        "only a part of the command could be parsed",
        "read those commands, or make each call that is neither matched nor usual a concern",
        "sensitive = true",
    ),
    "past_limit": (
        "the arguments were past a limit of size or depth",
        "raise max_record_bytes or max_depth, or say that the name is enough",
        'args = "ignore"',
    ),
}
_RANKS: dict[Effect | None, int] = {"writes": 1, "reads": 2}


class ToolEffect(Struct, frozen=True):
    tool: str
    effect: Effect | None  # None for a shell tool, whose command decides
    source: EffectSource
    calls: int


class UncheckedCalls(Struct, frozen=True):
    tool: str
    cause: str  # as in `OutcomeKey.unchecked`
    calls: int
    why: str
    remedy: str
    config: str  # one line of TOML, in which a word in capitals is for the user to fill in


def effects(counts: Iterable[tuple[OutcomeKey, int]]) -> list[ToolEffect]:
    """Those that act come first, then the busiest. A tool stands twice if agents give it different effects."""
    calls: Counter[tuple[str, Effect | None, EffectSource]] = Counter()
    for kind, count in counts:
        if (source := kind.effect_source) is not None and kind.outcome in CALLS:
            calls[kind.action, None if source == "command" else kind.effect, source] += count
    found = [ToolEffect(*key, count) for key, count in calls.items()]
    return sorted(
        found, key=lambda one: (_RANKS.get(one.effect, 0), -one.calls, one.tool, one.source, one.effect or "")
    )


def grouped(found: list[ToolEffect]) -> dict[str, list[str]]:
    """The tools' names under headings such as "acts (guessed from its name)"."""
    groups = defaultdict(list)
    for one in found:
        groups[f"{one.effect or 'any effect'} ({SOURCES[one.source]})"].append(one.tool)
    return groups


def correction(found: list[ToolEffect]) -> str | None:
    """How to mend a wrong guess, if any effect was guessed. It names no tool, lest a right guess be undone."""
    if any(one.source in ("default", "name") for one in found):
        return 'a line in the config file mends a wrong guess: tools.TOOL.effect = "reads" (or "writes", "acts")'
    return None


def unchecked(counts: Iterable[tuple[OutcomeKey, int]]) -> list[UncheckedCalls]:
    """The most calls come first."""
    calls: Counter[tuple[str, str]] = Counter()
    for kind, count in counts:
        if kind.unchecked in _GAPS:
            calls[kind.action, kind.unchecked] += count
    found = []
    for (tool, cause), count in calls.items():
        why, remedy, setting = _GAPS[cause]
        found.append(UncheckedCalls(tool, cause, count, why, remedy, config_line(tool, setting)))
    return sorted(found, key=lambda one: (-one.calls, one.tool, one.cause))


def config_line(tool: str, setting: str) -> str:
    """A line for the top of the config file, such as `tools.fetch.effect = "reads"`."""
    key = tool if re.fullmatch(r"[A-Za-z0-9_-]+", tool) else json.dumps(tool, ensure_ascii=False)
    return f"tools.{key}.{setting}".replace("\x7f", "\\u007f")
