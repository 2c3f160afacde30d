"""An agent's model of itself: what it can do, knows, is working on, is sure of, and may be missing."""

import json
import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, overload

from monitor.errors import DivmonError
from monitor.sdk.self_model import state_file
from monitor.sdk.self_model.state_file import ModelState, now

Entry = dict[str, Any]

DEFAULT_AGENT = "steward"
GENERAL = "general"
STATUSES = ("idle", "thinking", "deliberating", "acting")
_UNSEEN_CONFIDENCE = 0.5
_KEPT_TREND = 20
_KEPT_REFLECTIONS = 50
_KEPT_FINISHED_TASKS = 50
_UNCHANGED: Any = object()


class SelfModel:
    """Kept in one JSON file, which threads and processes may share.

    Every change is saved before its call returns, and every query reads what was last saved by anyone.
    """

    def __init__(self, agent: str | None = None, path: str | os.PathLike[str] | None = None) -> None:
        """`agent` defaults to AGENT_NAME, then to the file's own; `path` to SELF_MODEL_FILE, then to one per agent."""
        named = agent or os.environ.get("AGENT_NAME") or None
        self.path = locate(named, path)
        self._agent = named
        self._editing = threading.local()
        # The file's bytes and what they hold. The state here is never changed, only replaced.
        self._saved: tuple[bytes | None, ModelState] = None, state_file.fresh(named or DEFAULT_AGENT)
        self.agent: str = self._state()["agent"]
        self._agent = self.agent

    # The file

    @contextmanager
    def edit(self) -> Iterator[ModelState]:
        """Make any number of changes, by methods or to the state itself, as one save. An error undoes them all."""
        if (state := getattr(self._editing, "state", None)) is not None:
            yield state
            return
        with state_file.locked(self.path):
            before = json.dumps(self._state())
            self._editing.state = state = json.loads(before)
            try:
                yield state
            finally:
                self._editing.state = None
            try:
                if json.dumps(state) == before:
                    return
                state["updated"] = now()
                data = state_file.encode(state)
            except (TypeError, ValueError) as error:
                raise DivmonError(f"{self.path} was not changed, as it can hold only JSON: {error}") from None
            # What could not be read back is never written.
            saved = data, state_file.decode(data, f"the change to {self.path}")
            state_file.replace(self.path, data)
            self._saved = saved

    def save(self) -> None:
        """Write the file though nothing has changed, which creates it if it is missing."""
        with self.edit() as state:
            state_file.replace(self.path, state_file.encode(state))

    def to_dict(self) -> ModelState:
        return _copy(self._state())

    def last_read(self) -> ModelState:
        """The state as this object last saw it, with no I/O and no copy. It must not be changed."""
        return self._saved[1]

    def _state(self) -> ModelState:
        state: ModelState | None = getattr(self._editing, "state", None)
        if state is None:
            known, state = self._saved
            data = state_file.read(self.path)
            if data is not None and data != known:
                state = state_file.decode(data, self.path)
                if self._agent not in (None, state["agent"]):
                    raise OtherAgentsFile(self.path, state["agent"], self._agent)
                self._saved = data, state
        return state

    def get_summary(self) -> Entry:
        state = self._state()
        numerator, denominator = state["confidence"]["overall"].as_integer_ratio()
        hundredths = (200 * numerator + denominator) // (2 * denominator)  # an exact tie goes up
        return {
            "agent": state["agent"],
            "status": state["cognitiveState"]["status"],
            "confidence": f"{hundredths / 100:.2f}",
            "capabilities": len(state["capabilities"]["active"]),
            "working_on": len(_in_progress(state)),
            "recent_reflections": len(state["workingOn"]["reflections"]),
            "blind_spots": len(state["blindSpots"]["identified"]),
        }

    # Capabilities

    def register_capability(self, name: str) -> None:
        with self.edit() as state:
            if name not in state["capabilities"]["available"]:
                self._move(name, into=("available", "active"), out_of=("deprecated",))

    def get_capabilities(self) -> dict[str, list[str]]:
        capabilities = self._state()["capabilities"]
        return {kind: list(capabilities[kind]) for kind in ("available", "active", "learning")}

    def use_capability(self, name: str) -> bool:
        """Whether the agent has it. One that was only available becomes active."""
        with self.edit() as state:
            if name in state["capabilities"]["available"]:
                self._move(name, into=("active",))
            return name in state["capabilities"]["active"]

    def start_learning(self, name: str) -> None:
        self._move(name, into=("learning",))

    def complete_learning(self, name: str) -> None:
        self._move(name, into=("available", "active"), out_of=("learning", "deprecated"))

    def deprecate_capability(self, name: str) -> None:
        self._move(name, into=("deprecated",), out_of=("available", "active", "learning"))

    def _move(self, name: str, into: tuple[str, ...], out_of: tuple[str, ...] = ()) -> None:
        _require("a capability", name, "text")
        with self.edit() as state:
            lists = state["capabilities"]
            lists |= {kind: [*lists[kind], name] for kind in into if name not in lists[kind]}
            lists |= {kind: [other for other in lists[kind] if other != name] for kind in out_of}

    # Knowledge

    def learn(self, domain: str, fact: Mapping[str, Any], confidence: float = 0.7) -> str:
        """Store a fact, in place of any with its id, and return that id."""
        _require("a domain", domain, "text")
        _require("a fact's confidence", confidence, "a number from 0 to 1")
        entry = {**_with_id(fact, "fact"), "learned_at": now(), "confidence": _number(confidence)}
        key = f"{domain}:{entry['id']}"
        with self.edit() as state:
            knowledge = state["knowledge"]
            if key not in knowledge["facts"]:
                knowledge["by_domain"][domain] = knowledge["by_domain"].get(domain, 0) + 1
            elif (owner := _domain_of(key, knowledge["facts"][key])) != domain:
                raise DivmonError(f"the key {key!r} belongs to a fact of the domain {owner!r}; choose another id")
            knowledge["facts"][key] = entry
            if domain not in knowledge["domains"]:
                knowledge["domains"].append(domain)
        return str(entry["id"])

    def know(self, domain: str, fact_id: str) -> bool:
        key = f"{domain}:{fact_id}"
        fact = self._state()["knowledge"]["facts"].get(key)
        return fact is not None and _domain_of(key, fact) == domain

    def get_knowledge(self, domain: str) -> dict[str, Entry]:
        """A domain's facts, under their keys `domain:id`."""
        facts = self._state()["knowledge"]["facts"]
        return _copy({key: fact for key, fact in facts.items() if _domain_of(key, fact) == domain})

    # Tasks and decisions

    def start_task(self, task: Mapping[str, Any]) -> str:
        """Start a task, given by its `id`, `description` and `domain`, and return its id."""
        entry = {**_with_id(task, "task"), "status": "in_progress", "started_at": now(), "progress": 0}
        entry.setdefault("domain", None)
        _require("a task's domain", entry["domain"] or "", "text")
        with self.edit() as state:
            if _find(_in_progress(state), entry["id"]):
                raise DivmonError(f"the task {entry['id']!r} is in progress already; complete it or choose another id")
            state["workingOn"]["tasks"].append(entry)
            self.update_cognitive_state("thinking", entry.get("description"))
        return entry["id"]  # type: ignore[no-any-return]

    def update_task_progress(self, task_id: str, progress: float) -> bool:
        """Set a percentage. False if no such task is in progress."""
        _require("a task's progress", progress, "a number")
        with self.edit() as state:
            if task := _find(_in_progress(state), task_id):
                task["progress"] = _number(min(max(progress, 0), 100))
            return task is not None

    def complete_task(self, task_id: str, success: bool = True) -> bool:
        """Its domain's confidence rises by 0.05 or falls by 0.1. False if no such task is in progress."""
        with self.edit() as state:
            task = _find(_in_progress(state), task_id)
            if task is None:
                return False
            task.update(status="completed" if success else "failed", completed_at=now(), progress=100)
            self.update_confidence(task.get("domain") or GENERAL, 0.05 if success else -0.1)
            tasks, remaining = state["workingOn"]["tasks"], _in_progress(state)
            finished = [other for other in tasks if other.get("status") in ("completed", "failed")]
            finished.sort(key=lambda other: str(other.get("completed_at")))
            for old in finished[:-_KEPT_FINISHED_TASKS]:
                tasks.remove(old)
            if remaining:
                self.update_cognitive_state("thinking", remaining[-1].get("description"))
            else:
                self.update_cognitive_state("idle", None, 0)
            return True

    def get_working_on(self) -> list[Entry]:
        """The tasks in progress."""
        return [_copy(task) for task in _in_progress(self._state())]

    def add_pending_decision(self, decision: Mapping[str, Any]) -> str:
        entry = {**_with_id(decision, "decision"), "added_at": now()}
        with self.edit() as state:
            if not _find(state["workingOn"]["decisions_pending"], entry["id"]):
                state["workingOn"]["decisions_pending"].append(entry)
        return entry["id"]  # type: ignore[no-any-return]

    def resolve_decision(self, decision_id: str) -> bool:
        """Count a pending decision as made. False if there is no such one."""
        with self.edit() as state:
            if resolved := _take(state["workingOn"]["decisions_pending"], decision_id):
                self.increment_decision_count()
            return resolved is not None

    # Confidence

    def update_confidence(self, domain: str, delta: float) -> float:
        """Add `delta`, within 0 and 1, and return the domain's new confidence."""
        _require("a domain", domain, "text")
        _require("a change of confidence", delta, "a number")
        with self.edit() as state:
            confidence, before = state["confidence"], confidence_in(state, domain)
            levels = confidence["by_domain"]
            after = levels[domain] = _number(min(max(before + delta, 0), 1))
            confidence["overall"] = _number(math.fsum(levels.values()) / len(levels))
            change = {"timestamp": now(), "domain": domain, "delta": _number(delta), "new_confidence": after}
            _append(confidence["recent_trend"], change, _KEPT_TREND)
            state["metrics"]["confidence_changes"] += after != before
            return after

    @overload
    def get_confidence(self, domain: str) -> float: ...
    @overload
    def get_confidence(self) -> Entry: ...
    def get_confidence(self, domain: str | None = None) -> float | Entry:
        """One domain's confidence, or `overall`, `by_domain` and `trend` for all."""
        state = self._state()
        if domain is not None:
            return confidence_in(state, domain)
        stored = state["confidence"]
        return _copy({"overall": stored["overall"], "by_domain": stored["by_domain"], "trend": stored["recent_trend"]})

    def get_confidence_trend(self, domain: str | None = None) -> str:
        """`rising`, `falling` or `stable` (within 0.01), by the sum of the recent changes to one domain or to all."""
        changes = [c for c in self._state()["confidence"]["recent_trend"] if domain in (None, c.get("domain"))]
        net = sum(change["delta"] for change in changes if state_file.fits(change.get("delta"), "a number"))
        return "stable" if abs(net) < 0.01 else "rising" if net > 0 else "falling"

    # Cognitive state

    def update_cognitive_state(self, status: str, focus: str | None = _UNCHANGED, depth: int | None = None) -> Entry:
        """Return the earlier state. What is not given stays as it is, and a `focus` of None clears it."""
        if status not in STATUSES:
            raise DivmonError(f"a status must be one of {', '.join(STATUSES)}, not {status!r}")
        with self.edit() as state:
            current = state["cognitiveState"]
            earlier = dict(current)
            if depth is not None:
                _require("a depth", depth, "a count")
                current["depth"] = _number(depth)
            if focus is not _UNCHANGED:
                current["focus"] = focus
            current.update(status=status, last_thought=now())
            return earlier

    def get_cognitive_state(self) -> Entry:
        return _copy(self._state()["cognitiveState"])

    # Reflections

    def add_reflection(self, reflection: Mapping[str, Any]) -> str:
        """Store its `type`, `content`, `insights`, `confidence_before` and `confidence_after`, and return its id."""
        entry = _with_id(reflection, "ref")
        entry.setdefault("type", GENERAL)
        entry.setdefault("insights", [])
        with self.edit() as state:
            _append(state["workingOn"]["reflections"], {**entry, "timestamp": now()}, _KEPT_REFLECTIONS)
            state["metrics"]["reflections_completed"] += 1
        return entry["id"]  # type: ignore[no-any-return]

    def get_recent_reflections(self, count: int = 10) -> list[Entry]:
        """Oldest first."""
        _require("a number of reflections", count, "a count")
        return [_copy(entry) for entry in self._state()["workingOn"]["reflections"][-count:]] if count else []

    # Blind spots

    def suspect_blind_spot(self, spot: Mapping[str, Any]) -> str:
        """Return its id. One that is suspected, identified or ignored already stays as it is."""
        return self._list_blind_spot(spot, "suspected", promotes=())

    def identify_blind_spot(self, spot: Mapping[str, Any]) -> str:
        """Return its id. It is no longer suspected or ignored."""
        return self._list_blind_spot(spot, "identified", promotes=("suspected", "ignored"))

    def ignore_blind_spot(self, spot_id: str) -> None:
        """Set it aside, so that signatures do not bring it back."""
        self._list_blind_spot({"id": spot_id}, "ignored", promotes=("suspected", "identified"))

    def get_blind_spots(self) -> dict[str, list[Entry]]:
        spots = self._state()["blindSpots"]
        return _copy({"identified": spots["identified"], "suspected": spots["suspected"]})

    def _list_blind_spot(self, spot: Mapping[str, Any], kind: str, promotes: tuple[str, ...]) -> str:
        entry = _with_id(spot, "bs")
        with self.edit() as state:
            spots = state["blindSpots"]
            for other in promotes:
                entry = {**(_take(spots[other], entry["id"]) or {}), **entry}
            if not any(_find(spots[other], entry["id"]) for other in ("suspected", "identified", "ignored")):
                spots[kind].append({**entry, f"{kind}_at": now()})
        return entry["id"]  # type: ignore[no-any-return]

    # Metrics

    def increment_thought_count(self, by: int = 1) -> None:
        self._count("thoughts_generated", by)

    def increment_action_count(self, by: int = 1) -> None:
        self._count("actions_taken", by)

    def increment_decision_count(self, by: int = 1) -> None:
        self._count("decisions_made", by)

    def get_metrics(self) -> dict[str, int]:
        return _copy(self._state()["metrics"])

    def _count(self, counter: str, by: int) -> None:
        _require("an increment", by, "a count")
        with self.edit() as state:
            state["metrics"][counter] += by


class OtherAgentsFile(DivmonError):
    def __init__(self, path: str, owner: str, agent: str | None) -> None:
        super().__init__(f"{path} is the self-model of {owner!r}, not of {agent!r}; name another file, or that agent")
        self.path, self.owner = path, owner


def locate(agent: str | None, path: str | os.PathLike[str] | None) -> str:
    """Links are followed, so that a save replaces the file and not the link."""
    name = "".join(char if char.isalnum() or char in "._-" else f"%{ord(char):02X}" for char in agent or DEFAULT_AGENT)
    return os.path.realpath(os.path.expanduser(path or os.environ.get("SELF_MODEL_FILE") or f"self-model-{name}.json"))


def confidence_in(state: ModelState, domain: str) -> float:
    return state["confidence"]["by_domain"].get(domain, _UNSEEN_CONFIDENCE)  # type: ignore[no-any-return]


def _require(what: str, value: object, kind: str) -> None:
    if not state_file.fits(value, kind):
        raise DivmonError(f"{what} must be {kind}, not {value!r}")


def _copy(value: Entry) -> Entry:
    return json.loads(json.dumps(value))  # type: ignore[no-any-return]


def _number(value: float) -> float:
    """Whole numbers are stored without ".0", as JavaScript stores them."""
    return int(value) if value % 1 == 0 else value


def _with_id(fields: Mapping[str, Any], prefix: str) -> Entry:
    entry = {"id": None, **fields}
    if entry["id"] is None:
        entry["id"] = f"{prefix}_{os.urandom(8).hex()}"
    return entry


def _find(entries: Sequence[Any], entry_id: object) -> Entry | None:
    return next((entry for entry in entries if isinstance(entry, dict) and entry.get("id") == entry_id), None)


def _take(entries: list[Any], entry_id: object) -> Entry | None:
    if entry := _find(entries, entry_id):
        entries.remove(entry)
    return entry


def _append(entries: list[Entry], entry: Entry, kept: int) -> None:
    entries.append(entry)
    del entries[:-kept]


def _in_progress(state: ModelState) -> list[Entry]:
    return [task for task in state["workingOn"]["tasks"] if task.get("status") == "in_progress"]


def _domain_of(key: str, fact: Entry) -> str:
    """Both a domain and an id may hold colons, so the fact's own id says where its key divides."""
    ending = f":{fact.get('id')}"
    return key.removesuffix(ending) if key.endswith(ending) else key.rpartition(":")[0]
