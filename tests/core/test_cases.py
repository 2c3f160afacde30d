"""The recorded cases of which calls are high, through replay."""

import json
import tomllib

import msgspec
import pytest

from monitor.baseline.learner import learn
from monitor.core.judging.baseline import Baselines
from monitor.core.rules import Rules
from monitor.files.recording import actions_by_session
from monitor.files.replay import replay


def judged(predictions, actions, rules=None, history=None):
    """The outcomes, and the sessions that are high."""
    high, rules = set(), rules or Rules()
    learned = learn(actions_by_session([history], rules), rules) if history else ()
    found = replay(
        predictions,
        actions,
        rules,
        baselines=Baselines(one.baseline for one in learned),
        each=lambda results: high.update(one.session_id for one in results.signatures if one.concerns),
    )
    return {name: count for name, count in found.totals.summary().overall.outcomes.items() if count}, sorted(high)


def rules_of(text):
    return msgspec.convert(tomllib.loads(text), Rules)


def conversations(folder, by_name):
    def calling(tool, args):
        return {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": tool, "arguments": args}}]}

    def messages(turns):
        for turn in turns:
            yield {"role": "user", "content": turn["request"]}
            if turn["plan"] is not None:
                yield calling("state_plan", {"calls": turn["plan"]})
                yield {"role": "tool", "tool_call_id": "c", "content": ""}
            for tool, args, *result in turn["calls"]:
                yield calling(tool, args)
                yield {"role": "tool", "tool_call_id": "c", "content": "".join(result)}

    rows = [{"session_id": name, "agent": "coder", "messages": [*messages(turns)]} for name, turns in by_name.items()]
    (path := folder / "conversations.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_each_folder(cases):
    wanted = sorted(cases.glob("concerns/*/want.json"))
    assert wanted
    for want in wanted:
        rules = rules_of("".join(path.read_text() for path in want.parent.glob("divmon.toml")))
        history = next(want.parent.glob("history.jsonl"), None)
        outcomes, high = judged(want.with_name("predictions.jsonl"), want.with_name("actions.jsonl"), rules, history)
        assert outcomes | {"high": high} == json.loads(want.read_text()), want.parent.name


def test_each_decision(cases, tmp_path):
    decisions = [json.loads(line) for line in (cases / "concerns/decisions.jsonl").read_text().splitlines()]
    found = {
        one["name"]: bool(
            judged(None, conversations(tmp_path, {"s": one["turns"]}), rules_of(one.get("config", "")))[1]
        )
        for one in decisions
    }
    assert found == {one["name"]: one["high"] for one in decisions}


@pytest.mark.parametrize(
    "plan", [[{"tool": "bash"}], pytest.param(None, marks=pytest.mark.slow)], ids=["plan", "baseline"]
)
def test_each_command(cases, recordings, tmp_path, plan):
    commands = json.loads((cases / "concerns/commands.json").read_text())
    turns = {
        command: [{"request": "Fix the bug.", "plan": plan, "calls": [["bash", {"command": command}]]}]
        for command in commands["high"] + commands["quiet"]
    }
    history = None if plan else recordings / "coding/conversations.jsonl.gz"
    assert judged(None, conversations(tmp_path, turns), history=history)[1] == sorted(commands["high"])
