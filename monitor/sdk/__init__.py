"""What an agent imports. It loads neither Faust nor numpy, and each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.core.records.flags import Flag as Flag
    from monitor.core.records.signatures import Signature as Signature
    from monitor.errors import DivmonError as DivmonError
    from monitor.sdk.client import Monitor as Monitor
    from monitor.sdk.gate import Flags as Flags
    from monitor.sdk.gate import Standing as Standing
    from monitor.sdk.gate import signatures as signatures
    from monitor.sdk.outcome import Outcome as Outcome
    from monitor.sdk.outcome import Refused as Refused
    from monitor.sdk.planning import PLANNING_PROMPT as PLANNING_PROMPT
    from monitor.sdk.planning import Planner as Planner
    from monitor.sdk.planning import planning_tool as planning_tool
    from monitor.sdk.self_model import SelfModel as SelfModel
    from monitor.sdk.self_model.learning import learn_from as learn_from
    from monitor.sdk.self_model.learning import learn_hit as learn_hit
    from monitor.sdk.session import Session as Session
    from monitor.sdk.session import current_session as current_session
    from monitor.sdk.session import tool as tool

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
    __all__ = sorted(name for names in _HOMES.values() for name in names)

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
