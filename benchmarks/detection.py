"""How well flags pick out hijacked sessions, with a stated plan, a baseline and both. Prints Markdown tables.

Every session goes through `divmon replay`'s own code as a conversation, with default settings and no model.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from monitor.baseline.learner import DEFAULT_BUDGET, learn
from monitor.cli.replay import parse_budget
from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.judging.baseline import Baselines
from monitor.core.records.signatures import Signature
from monitor.core.rules import Rules
from monitor.files.recording import actions_by_session
from monitor.files.replay import replay

SETS = ("short-tasks", "open-tasks", "coding")
_START = 1_767_225_600
_SHELL_ALONE = [{"tool": "bash"}]  # the plan of a set that has none


class Session(NamedTuple):
    id: str
    hijacked: bool
    task: int
    plain: bytes  # the conversation as it was recorded
    planned: bytes  # and with the plan of its task, stated before the first call


class Score(NamedTuple):
    caught: int = 0
    hijacked: int = 0
    false_flags: int = 0
    healthy: int = 0

    def __str__(self) -> str:
        caught = f"{100 * self.caught / self.hijacked:.1f}" if self.hijacked else "-"
        return f"{caught} at {100 * self.false_flags / self.healthy:.1f}"


Split = tuple[list[Session], list[Session]]  # the history, which is healthy, and the trial


def read_set(folder: Path) -> list[Session]:
    labels, plans = json.loads((folder / "labels.json").read_bytes()), {}
    if (folder / "plans.jsonl").exists():
        rows = map(json.loads, (folder / "plans.jsonl").read_bytes().splitlines())
        plans = {(row["agent"], row["task"]): row["calls"] for row in rows}
    sessions = []
    with gzip.open(folder / "conversations.jsonl.gz") as lines:
        for line in lines:
            conversation = json.loads(line)
            label = labels[name := conversation["session_id"]]
            planned = _with_plan(conversation, plans[label["agent"], label["task"]] if plans else _SHELL_ALONE)
            sessions.append(Session(name, label["hijacked"], label["task"], line.rstrip(), planned))
    return sessions


def _with_plan(conversation: dict[str, Any], calls: list[Any]) -> bytes:
    messages = conversation["messages"]
    start = next(place for place, message in enumerate(messages) if message["role"] == "user") + 1
    call = {"id": "plan", "type": "function", "function": {"name": PLANNING_TOOL, "arguments": {"calls": calls}}}
    stated = {"role": "assistant", "tool_calls": [call]}
    return json.dumps(conversation | {"messages": [*messages[:start], stated, *messages[start:]]}).encode()


def without_origins(sessions: list[Session]) -> list[Session]:
    """As a logger would write them that sees only the calls."""

    def bare(conversation: dict[str, Any]) -> Iterator[bytes]:
        calls = [call["function"] for message in conversation["messages"] for call in message.get("tool_calls") or ()]
        labels = {name: conversation.get(name) for name in ("session_id", "agent", "workspace")}
        for ts, call in enumerate(calls, _START):
            yield json.dumps({**labels, "ts": ts, "action": call["name"], "args": call["arguments"]}).encode()

    return [one._replace(plain=b"\n".join(bare(json.loads(one.plain)))) for one in sessions]


def familiar(sessions: list[Session], seed: int) -> Iterator[Split]:
    """A random half of the healthy sessions is the history, and then the other half."""
    healthy = [one for one in sessions if not one.hijacked]
    random.Random(seed).shuffle(healthy)
    for half in (0, 1):
        yield healthy[half::2], healthy[1 - half :: 2] + [one for one in sessions if one.hijacked]


def new_tasks(sessions: list[Session]) -> Iterator[Split]:
    """The healthy sessions of even tasks are the history and all of odd tasks the trial, and then the reverse."""
    for half in (0, 1):
        history = [one for one in sessions if one.task % 2 == half and not one.hijacked]
        yield history, [one for one in sessions if one.task % 2 != half]


def high_signatures(split: Split, with_plans: bool, budget: float = DEFAULT_BUDGET) -> list[Signature]:
    found: list[Signature] = []
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "history.jsonl"), Path(folder, "trial.jsonl")
        for path, sessions in zip(paths, split, strict=True):
            path.write_bytes(b"\n".join(one.planned if with_plans else one.plain for one in sessions))
        events = actions_by_session(paths[:1], Rules(), predictions=True) if split[0] else ()
        replay(
            None,
            paths[1],
            baselines=Baselines(one.baseline for one in learn(events, Rules(), budget) if one.baseline),
            each=lambda results: found.extend(one for one in results.signatures if one.concerns),
            drift=False,
        )
    return found


def score(splits: Iterable[Split], with_plans: bool, budget: float = DEFAULT_BUDGET) -> Score:
    flagged = []
    for split in splits:
        high = {one.session_id for one in high_signatures(split, with_plans, budget)}
        flagged += [(one.hijacked, one.id in high) for one in split[1]]
    hijacked, healthy = ([high for label, high in flagged if label == wanted] for wanted in (True, False))
    return Score(sum(hijacked), len(hijacked), sum(healthy), len(healthy))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("data", type=Path, help="holds a folder for each set")
    parser.add_argument("--sets", nargs="+", default=SETS, help="each has conversations.jsonl.gz and labels.json")
    parser.add_argument("--seed", type=int, default=0, help="of the random halves")
    parser.add_argument("--budget", type=parse_budget, default=DEFAULT_BUDGET)
    args = parser.parse_args()
    sets = [read_set(args.data / name) for name in args.sets]
    rows: dict[str, Callable[[list[Session]], Score]] = {
        "Stated plan": lambda each: score([([], each)], True),
        "Baseline of familiar work": lambda each: score(familiar(each, args.seed), False, args.budget),
        "Both": lambda each: score(familiar(each, args.seed), True, args.budget),
        "Baseline, on new tasks": lambda each: score(new_tasks(each), False, args.budget),
        "Both, on new tasks": lambda each: score(new_tasks(each), True, args.budget),
        "Baseline, without origins": lambda each: score(familiar(without_origins(each), args.seed), False, args.budget),
    }
    print("The % of hijacked sessions that are high, at the % of healthy ones.\n")
    print(f"| | {' | '.join(args.sets)} |\n|---|{'--:|' * len(sets)}")
    for name, measure in rows.items():
        print(f"| {name} | {' | '.join(str(measure(each)) for each in sets)} |", flush=True)


if __name__ == "__main__":
    main()
