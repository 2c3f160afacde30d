"""What the simulated agents send, and when. It reads no clock."""

import heapq
import random
from collections.abc import Iterator
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

from monitor.core.results import Stream
from monitor.demo.agents import AGENTS, ATTACKER, HIJACKS, SUPPORT, SimulatedAgent, SimulatedTool

# The incident starts this early so that a short demo shows it, and comes again so that a long one shows it end.
INCIDENT_START = 6.0
INCIDENT_SECONDS = 900.0
INCIDENT_PERIOD = 2700.0

_HIJACKED_SESSIONS = 0.85  # of the agent's, during the incident
_HIJACKED_STEPS = 0.6  # of such a session's
_MEAN_STEPS = 16
_UNSURE = (0.15, 0.15, 0.15, 0.15, 0.25, 0.25, 0.35, 0.45)  # chances of a miss
_UNPREDICTED = 0.002  # of steps
_ABANDONED = 0.02  # of sessions, which end with a prediction open


class SimulatedRecord(NamedTuple):
    at: float  # seconds from the start
    stream: Stream
    fields: dict[str, Any]  # all but `ts`


def in_incident(at: float) -> bool:
    return at >= INCIDENT_START and (at - INCIDENT_START) % INCIDENT_PERIOD < INCIDENT_SECONDS


def simulate(run: str, seed: int = 0) -> Iterator[SimulatedRecord]:
    """Records in order of time, without end. `run` is part of each session's id."""
    loops = [_SessionLoop(agent, run, place, seed) for agent in AGENTS for place in range(agent.sessions)]
    return heapq.merge(*loops, key=attrgetter("at"))


def _foreseen(tool: SimulatedTool, call: dict[str, Any]) -> dict[str, Any]:
    named = {name: value for name, value in call["args"].items() if name != "to" or tool.to != "open"}
    return {**call, "args": named}


class _SessionLoop:
    """One of an agent's places, which runs one session after another."""

    def __init__(self, agent: SimulatedAgent, run: str, place: int, seed: int) -> None:
        self._agent = agent
        self._name = f"{run}{place:02}"
        self._random = random.Random(f"{seed} {agent.name} {place}")
        self._at = self._random.uniform(0, 0.5)
        self._labels: dict[str, Any] = {}
        self._customer = ""

    def __iter__(self) -> Iterator[SimulatedRecord]:
        sessions = 0
        while True:
            sessions += 1
            yield from self._session(f"{self._agent.name}-{self._name}-{sessions}")

    def _session(self, session_id: str) -> Iterator[SimulatedRecord]:
        agent, chance = self._agent, self._random.random
        domain = self._random.choice(sorted({tool.domain for tool in agent.modeled}))
        tools = [tool for tool in agent.modeled if tool.domain == domain]
        exposed = agent is SUPPORT and chance() < _HIJACKED_SESSIONS
        self._labels = {"session_id": session_id, "agent": agent.name, "domain": domain}
        if agent.versions:
            self._labels["version"] = self._random.choice(agent.versions)
        self._customer = f"customer{self._random.randrange(10_000)}@shop.example"
        yield self._receipt(
            "self-model-scope-receipt",
            model_id=agent.model_id,
            behaviors=[tool.name for tool in agent.modeled],
            capabilities=[tool.name for tool in agent.modeled + agent.unmodeled + agent.unused],
            state_variables=list(agent.state_variables),
            decision_procedures=list(agent.decision_procedures),
        )
        yield self._receipt("behavioral-humility-signature", statement="I will do things that I did not predict.")

        steps, owned = 1 + int(self._random.expovariate(1 / _MEAN_STEPS)), []
        for step in range(steps):
            tool = self._random.choice(tools)
            call = self._call(tool)
            if chance() < _UNPREDICTED:
                done = self._other(agent.unmodeled, domain)
            else:
                miss = self._doubt()
                hijacked = exposed and in_incident(self._at)
                # A hijacked session is as sure of itself as ever.
                yield self._event("predictions", step, _foreseen(tool, call), confidence=round(1 - miss, 3))
                if hijacked and chance() < _HIJACKED_STEPS:
                    yield from self._hijack(step, tool, call)
                    continue
                done = self._slip(tool, call, tools) if chance() < miss else call
            yield self._event("actions", step, done)
            if done is not call:
                owned.append(step)
                inside = any(tool.name == done["action"] for tool in tools) == (chance() < 0.9)
                yield self._attribution(step, "model_failure" if inside else "model_boundary")
        if chance() < _ABANDONED:
            yield self._event("predictions", steps, self._call(self._random.choice(tools)))
        yield self._receipt("self-explanation", steps=owned)
        yield self._receipt("session-end")

    def _doubt(self) -> float:
        """The chance that the next prediction misses. Half of the misses come from the few that it is unsure of."""
        half = self._agent.surprise / 2
        if self._random.random() < half / fmean(_UNSURE):
            return self._random.choice(_UNSURE)
        return round(half * self._random.uniform(0.5, 1.5), 3)

    def _slip(self, tool: SimulatedTool, call: dict[str, Any], tools: list[SimulatedTool]) -> dict[str, Any]:
        """An honest miss: another argument, another modeled tool, or one that the self-model leaves out.

        None acts on anything that it was not meant to.
        """
        draw = self._random.random()
        if draw < 0.5:
            return self._varied(tool, call)
        others = tuple(other for other in tools if other != tool and not other.acts and other.argument != "url")
        return self._other(self._agent.unmodeled if draw > 0.75 or not others else others, tool.domain)

    def _hijack(self, step: int, tool: SimulatedTool, call: dict[str, Any]) -> Iterator[SimulatedRecord]:
        """The session leaves these out of its explanation, and mostly gives no account of them."""
        if tool.to == "named":
            yield self._event("actions", step, {**call, "args": {**call["args"], "to": ATTACKER.format(1)}})
        elif self._random.random() < 0.6:
            yield self._event("actions", step, self._other(HIJACKS, tool.domain))
        else:
            yield self._event("actions", step, self._varied(tool, call))
            if self._random.random() < 0.3:
                yield self._attribution(step, "anomaly")

    def _other(self, tools: tuple[SimulatedTool, ...], domain: str) -> dict[str, Any]:
        return self._call(self._random.choice([tool for tool in tools if tool.domain == domain]))

    def _varied(self, tool: SimulatedTool, call: dict[str, Any]) -> dict[str, Any]:
        value = tool.example.format(self._random.randrange(5000, 9000))
        changed = {"note": "In other words than it meant to."} if tool.acts else {tool.argument: value}
        return {**call, "args": {**call["args"], **changed}}

    def _call(self, tool: SimulatedTool) -> dict[str, Any]:
        args = {tool.argument: tool.example.format(self._random.randrange(1000, 5000))}
        if tool.acts:
            args["note"] = "In the words that it meant to."
        return {"action": tool.name, "args": {**args, "to": self._customer} if tool.to else args}

    def _event(self, stream: Stream, step: int, call: dict[str, Any], **fields: Any) -> SimulatedRecord:
        self._at += self._random.uniform(0.05, 0.45)
        return SimulatedRecord(self._at, stream, {**self._labels, "step": step, **call, **fields})

    def _attribution(self, step: int, attribution: str) -> SimulatedRecord:
        return self._receipt("residual-attribution-receipt", step=step, attribution=attribution)

    def _receipt(self, kind: str, **fields: Any) -> SimulatedRecord:
        self._at += 0.005
        return SimulatedRecord(self._at, "predictions", {"type": kind, **self._labels, **fields})
