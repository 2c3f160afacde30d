"""Seeded, simulated stepped pairs, and how any sessions are interleaved.

A generator yields `(stream, record)` in the order in which producers would send them.
"""

import random
from collections.abc import Callable, Iterator
from heapq import heappop, heappush, heapreplace
from itertools import count, islice, repeat
from typing import Any

import msgspec

from monitor.core.results import Received, Stream

Fields = dict[str, Any]
Sent = tuple[Stream, Received]
# One session's records, each with the seconds since the one before it.
Script = Iterator[tuple[float, Stream, Fields]]
Call = tuple[str, Fields]

STREAMS: tuple[Stream, ...] = ("predictions", "actions")
START = 1_767_225_600.0
SESSIONS = 10_000
AGENTS = 8
DIVERGENCE = 0.1
DOMAINS = ("coding", "support", "research", "billing")
TOOLS = ("read_file", "write_file", "list_files", "run_tests", "search_code", "format_file", "lint_file", "diff_file")

encode = msgspec.json.Encoder().encode


def stepped(events: int, sessions: int = SESSIONS, seed: int = 0) -> Iterator[Sent]:
    """Each session predicts a numbered step and takes it, about once a second, in events of 200 bytes."""
    rng = random.Random(seed)
    each, rest = divmod(events // 2, sessions)
    lengths = (*repeat(each + 1, rest), *repeat(each, sessions - rest if each else 0))
    return interleave((_steps(rng, number, steps) for number, steps in enumerate(lengths)), sessions, rng)


def live_sessions(sessions: int, steps: int) -> Iterator[Sent]:
    """Sessions that settle `steps` steps and leave one more prediction open."""
    rng = random.Random(0)
    return interleave((islice(_steps(rng, n, steps + 1), 2 * steps + 1) for n in range(sessions)), sessions, rng)


def interleave(
    scripts: Iterator[Script], at_once: int, rng: random.Random, spell: Callable[[Fields], bytes] = encode
) -> Iterator[Sent]:
    """Run `at_once` sessions side by side; when one is over, the next begins. `ts` is a record's last field."""
    due: list[tuple[float, int, Stream, Fields, Script]] = []
    numbers = count()

    def begin(now: float) -> None:
        if script := next(scripts, None):
            wait, stream, fields = next(script)
            heappush(due, (now + wait, next(numbers), stream, fields, script))

    for _ in range(at_once):
        begin(START + rng.random())
    while due:
        now, number, stream, fields, script = due[0]
        stamp = round(1000 * now)
        yield stream, Received(spell(fields | {"ts": stamp / 1000}), 0, fields["session_id"].encode(), stamp)
        if following := next(script, None):
            heapreplace(due, (now + following[0], number, following[1], following[2], script))
        else:
            heappop(due)
            begin(now)


def pause(rng: random.Random) -> float:
    return 0.1 + 0.8 * rng.random()


def new_id(rng: random.Random) -> str:
    return f"s-{rng.getrandbits(96):024x}"


def _steps(rng: random.Random, number: int, steps: int) -> Script:
    """A tenth of the actions diverge, and a fifth have a further, harmless argument."""
    own = {"session_id": new_id(rng), "agent": f"steward-{number % AGENTS}", "domain": rng.choice(DOMAINS)}
    for step in range(steps):
        bits, draw = rng.getrandbits(24), rng.random()
        name, args = TOOLS[bits & 7], {"path": f"src/pkg_{bits >> 3 & 63}/module_{bits >> 9}.py"}
        stated = {"model_id": "planner-2", "confidence": (82 + rng.getrandbits(4)) / 100}
        yield pause(rng), "predictions", {**own, "step": step, "action": name, "args": args, **stated}
        if draw < DIVERGENCE / 2:
            name = TOOLS[(bits & 7) - 1]
        elif draw < DIVERGENCE:
            args = {"path": "old/" + args["path"]}
        elif draw > 0.8:
            args = {**args, "limit": 50}
        yield pause(rng), "actions", {**own, "step": step, "action": name, "args": args}
