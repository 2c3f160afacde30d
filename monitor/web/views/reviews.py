"""What reviews say of the flags: how many were false, and what would have spared one."""

from collections.abc import Iterable

from msgspec import Struct

from monitor.checks.tools import config_line
from monitor.web.views.sessions import HeldSession
from monitor.web.views.signatures import HeldSignature

_MOST_CAUSES = 100
# By concern: what would have spared the flag, and the tool's setting that does it.
_REMEDIES = {
    "unplanned_effect": (
        "If the tool changes nothing, say so. If it does, have the agent plan it.",
        'effect = "reads"',
    ),
    "new_target": (
        "List the targets that need no plan, such as *@example.com or api.example.com.",
        'allow = ["PATTERN"]',
    ),
    "unusual_effect": (
        "If this work is now usual, learn the baseline again. If only the target was new, list those that are fine.",
        'allow = ["PATTERN"]',
    ),
    "sensitive": ("Change the tool's setting where the config file marks it.", "sensitive = false"),
    "anomaly": ("Add the tool to the scope's capabilities, or stop claiming that the self-model is complete.", None),
}


class FlagCause(Struct):
    """A concern about one tool."""

    concern: str
    tool: str
    advice: str
    line: str | None  # for the config file
    reviewed: int = 0  # flags
    cleared: int = 0


class FalseFlags(Struct):
    reviewed: int
    cleared: int
    causes: list[FlagCause]  # most often cleared first


def false_flags(sessions: Iterable[HeldSession], tool: str | None = None) -> FalseFlags:
    """Each session counts once, by its latest review and the concerns that it had by then."""
    reviewed = cleared = 0
    causes: dict[tuple[str, str], FlagCause] = {}
    for session in sessions:
        if (review := session.last_review) is None:
            continue
        signatures = [each for each in session.signatures if each.at <= review.ts and tool in (None, each.tool)]
        raised = {(concern, each.tool): each for each in signatures for concern in each.concerns}
        if raised or tool is None:
            reviewed += 1
            cleared += review.decision == "cleared"
        for key, signature in raised.items():
            cause = causes.get(key) or causes.setdefault(key, _cause(key[0], signature))
            cause.reviewed += 1
            cause.cleared += review.decision == "cleared"
    ranked = sorted(causes.values(), key=lambda each: (-each.cleared, -each.reviewed, each.tool, each.concern))
    return FalseFlags(reviewed, cleared, ranked[:_MOST_CAUSES])


def _cause(concern: str, signature: HeldSignature) -> FlagCause:
    tool = signature.tool
    advice, setting = _REMEDIES.get(concern, ("", None))
    return FlagCause(concern, tool, advice, setting and config_line(tool, setting))
