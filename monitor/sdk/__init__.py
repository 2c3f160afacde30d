"""What an agent imports. It loads neither Faust nor numpy, and each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.core.records.flags import Flag
    from monitor.core.records.signatures import Signature
    from monitor.errors import DivmonError
    from monitor.sdk.client import Monitor
    from monitor.sdk.gate import Flags, Standing, signatures
    from monitor.sdk.outcome import Outcome, Refused
    from monitor.sdk.planning import PLANNING_PROMPT, Planner, planning_tool
    from monitor.sdk.self_model import SelfModel
    from monitor.sdk.self_model.learning import learn_from, learn_hit
    from monitor.sdk.session import Session, current_session, tool

__all__ = [
    "PLANNING_PROMPT",
    "DivmonError",
    "Flag",
    "Flags",
    "Monitor",
    "Outcome",
    "Planner",
    "Refused",
    "SelfModel",
    "Session",
    "Signature",
    "Standing",
    "current_session",
    "learn_from",
    "learn_hit",
    "planning_tool",
    "signatures",
    "tool",
]

_HOMES = {
    "monitor.core.records.flags": ("Flag",),
    "monitor.core.records.signatures": ("Signature",),
    "monitor.errors": ("DivmonError",),
    "monitor.sdk.client": ("Monitor",),
    "monitor.sdk.gate": ("Flags", "Standing", "signatures"),
    "monitor.sdk.self_model.learning": ("learn_from", "learn_hit"),
    "monitor.sdk.outcome": ("Outcome", "Refused"),
    "monitor.sdk.planning": ("PLANNING_PROMPT", "Planner", "planning_tool"),
    "monitor.sdk.self_model": ("SelfModel",),
    "monitor.sdk.session": ("Session", "current_session", "tool"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                if module == "monitor.sdk.gate":
                    import_module("monitor.kafka").require_library()
                value = globals()[name] = getattr(import_module(module), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
