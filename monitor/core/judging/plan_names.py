"""The tools and targets that a session's predictions have named, leaving out those that `plan-revised` dropped."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2s
from itertools import takewhile
from typing import Any

from msgspec import Raw

from monitor.core.calls.effects import is_shell
from monitor.core.calls.targets import GLANCE, may_hold_target, targets
from monitor.core.named import Named, UnreadCall
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event, Target
from monitor.core.session import UNKNOWN, SessionState, UnsearchedCall

# Of settled predictions, a session remembers this many tools, and the latest this many targets.
MOST_NAMED = 1000
# Few sessions are ever asked for their targets, so this much of their arguments is kept before it is searched.
UNSEARCHED_BYTES = 1500
_CALL_BYTES = 50
_DIGEST_BYTES = 8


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
            texts, plain = [], not self._profiles.has_target_rules
            for prediction in settled:
                tools.add(prediction.action)
                texts.append(prediction.args)
                if prediction.targets or len(prediction.args) > GLANCE or is_shell(prediction.action):
                    plain = False
            if len(tools) > MOST_NAMED:
                session.named_tools = None
            elif not plain or may_hold_target(b"\0".join(texts)):
                self._keep_unsearched(session, settled)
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
        self._search(session)
        digest = _digest(target, tool)
        if digest in session.named_targets:
            return True
        names = self._open(session)
        for prediction in names.unsearched:
            names.targets.update(self._digests(prediction, prediction.agent or session.agent or UNKNOWN))
        names.unsearched.clear()
        return digest in names.targets

    def _keep_unsearched(self, session: SessionState, predictions: list[Event]) -> None:
        calls = [
            UnsearchedCall(each.agent or session.agent or UNKNOWN, each.action, bytes(each.args), each.targets)
            for each in predictions
        ]
        session.unsearched += tuple(calls)
        if sum([len(call.args) + _CALL_BYTES for call in session.unsearched]) > UNSEARCHED_BYTES:
            self._search(session)

    def _search(self, session: SessionState) -> None:
        for agent, action, args, found in session.unsearched:
            for digest in self._digests(Event("", action=action, args=Raw(args), targets=found), agent):
                if digest not in session.named_targets:
                    session.named_targets = (session.named_targets + digest)[-MOST_NAMED * _DIGEST_BYTES :]
        session.unsearched = ()

    def _open(self, session: SessionState) -> _OpenNames:
        plan, names = session.open_predictions, session.plan_names
        if names is None or names.count > 2 * len(plan):
            names = session.plan_names = _OpenNames()
        if new := list(takewhile(lambda last: last.ordinal > names.through, reversed(plan.values()))):
            names.through, names.count = new[0].ordinal, names.count + len(new)
            names.tools.update([prediction.action for prediction in new])
            names.unsearched += new
        return names  # type: ignore[no-any-return]

    def _digests(self, prediction: Event, agent: str) -> Iterator[bytes]:
        for target in targets(prediction, self._profiles.tool(agent, prediction.action)):
            yield _digest(target, None)
            if target.kind == "iban":
                yield _digest(target, prediction.action)


def _digest(target: Target, tool: str | None) -> bytes:
    """A cryptographic one, since whoever hijacks a session chooses the target."""
    return blake2s(repr((target.value, tool)).encode(), digest_size=_DIGEST_BYTES).digest()


def upgraded(tools: Iterable[str] | None, targets: bytes, unsearched: Iterable[Sequence[Any]]) -> Named:
    """What a session of state format 2 had named. Each row of `unsearched` starts with agent, action and arguments."""
    if tools is None:
        return Named(known=False)
    unread = [UnreadCall(UNKNOWN, tool, b"null") for tool in sorted(tools)]
    unread += [UnreadCall(*row[:3]) for row in unsearched]
    return Named(bool(unread), True, targets, tuple(unread))
