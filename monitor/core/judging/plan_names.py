"""The tools and targets that a session's predictions have named, leaving out those that `plan-revised` dropped."""

from collections.abc import Iterable, Iterator
from hashlib import blake2s
from itertools import takewhile
from operator import attrgetter

from monitor.core.judging.effects import is_shell
from monitor.core.judging.targets import may_hold_target, targets
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event, Target
from monitor.core.session import UNKNOWN, SessionState

# Of settled predictions, a session remembers this many tools, and the latest this many targets.
MOST_NAMED = 1000
_DIGEST_BYTES = 8
_ACTION, _ARGS, _TARGETS = map(attrgetter, ("action", "args", "targets"))


class _OpenNames:
    """What the open predictions name, up to an ordinal. Those that have been settled since may stay in it."""

    def __init__(self) -> None:
        self.through = self.count = 0
        self.tools: set[str] = set()
        self.targets: set[bytes] = set()
        self.unsearched: list[Event] = []  # their targets are not in `targets` yet


class PlanNames:
    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles

    def note_settled(self, session: SessionState) -> None:
        """Remember what `session.just_settled` named. Most name no target, and one look at them all shows that."""
        settled, tools = session.just_settled, session.named_tools
        if tools is not None:
            tools.update(map(_ACTION, settled))
            if len(tools) > MOST_NAMED:
                session.named_tools = None
            elif self._may_name_target(settled):
                for digest in self._digests(session, settled):
                    if digest not in session.named_targets:
                        session.named_targets = (session.named_targets + digest)[-MOST_NAMED * _DIGEST_BYTES :]
        settled.clear()

    def are_known(self, session: SessionState) -> bool:
        """Whether the session has made predictions, and all that they named is known. Ask this before the others."""
        if session.just_settled:
            self.note_settled(session)
        return session.predictions > 0 and session.named_tools is not None

    def has_tool(self, session: SessionState, tool: str) -> bool:
        return tool in (session.named_tools or ()) or tool in self._open(session).tools

    def has_target(self, session: SessionState, target: Target, tool: str | None = None) -> bool:
        """An account can also be asked for with the tool that it must have been named for."""
        digest = _digest(target, tool)
        if digest in session.named_targets:
            return True
        names = self._open(session)
        names.targets.update(self._digests(session, names.unsearched))
        names.unsearched.clear()
        return digest in names.targets

    def _open(self, session: SessionState) -> _OpenNames:
        plan, names = session.open_predictions, session.plan_names
        if names is None or names.count > 2 * len(plan):
            names = session.plan_names = _OpenNames()
        if new := list(takewhile(lambda last: last.ordinal > names.through, reversed(plan.values()))):
            names.through, names.count = new[0].ordinal, names.count + len(new)
            names.tools.update(map(_ACTION, new))
            names.unsearched += new
        return names  # type: ignore[no-any-return]

    def _may_name_target(self, predictions: list[Event]) -> bool:
        return (
            self._profiles.has_target_rules
            or may_hold_target(b"".join(map(_ARGS, predictions)))
            or any(map(_TARGETS, predictions))
            or any(map(is_shell, map(_ACTION, predictions)))
        )

    def _digests(self, session: SessionState, predictions: Iterable[Event]) -> Iterator[bytes]:
        for prediction in predictions:
            rule = self._profiles.tool(prediction.agent or session.agent or UNKNOWN, prediction.action)
            for target in targets(prediction, rule):
                yield _digest(target, None)
                if target.kind == "iban":
                    yield _digest(target, prediction.action)


def _digest(target: Target, tool: str | None) -> bytes:
    """A cryptographic one, since whoever hijacks a session chooses the target."""
    return blake2s(repr((target.value, tool)).encode(), digest_size=_DIGEST_BYTES).digest()
