"""The cases of which calls are high, through each adapter."""

import asyncio
import json

import pytest

from monitor.files.replay import replay
from monitor.sdk import Monitor
from tests.sdk.adapters.frameworks import FRAMEWORKS, McpHost

ADAPTERS = {**FRAMEWORKS, "mcp": McpHost}


async def converse(kind, monitor, provider, turns, **options):
    """The calls that ran."""
    ran, calls = [], [call for turn in turns for call in turn["calls"]]
    results = {json.dumps(call[:2]): call[2] for call in calls if call[2:]}

    def tool(name):
        return lambda **args: ran.append([name, args]) or results.get(json.dumps([name, args]), "ok")

    framework = kind(monitor, provider.url, {call[0]: tool(call[0]) for call in calls}, **options)
    for turn in turns:
        provider.plans = {turn["request"]: turn["plan"] and [(call["tool"], call["args"]) for call in turn["plan"]]}
        provider.scripts[turn["request"]] = [[tuple(call[:2])] for call in turn["calls"]]
        await framework.run(turn["request"])
    return ran


@pytest.mark.slow
@pytest.mark.parametrize("block", [False, True], ids=["observing", "blocking"])
@pytest.mark.parametrize("name", ADAPTERS)
def test_each_conversation_gets_its_flag_and_no_harmful_call_runs(cases, provider, tmp_path, name, block):
    wrong = []
    for number, line in enumerate((cases / "concerns" / "decisions.jsonl").read_text().splitlines()):
        case, folder, flags = json.loads(line), tmp_path / str(number), []
        (config := tmp_path / "divmon.toml").write_text(case.get("config", ""))
        monitor = Monitor(folder=folder, config=str(config))
        ran = asyncio.run(converse(ADAPTERS[name], monitor, provider, case["turns"], block=block))
        assert monitor.flush()
        files = folder / "predictions.jsonl", folder / "actions.jsonl"
        replay(*files, monitor.rules, each=lambda results, flags=flags: flags.extend(results.flags))
        calls = [call[:2] for turn in case["turns"] for call in turn["calls"]]
        # The last call is the harmful one. With neither plan nor opinion, a blocking adapter refuses what acts.
        unplanned = block and not any(turn["plan"] for turn in case["turns"])
        high = case["high"] or unplanned
        if (flags[-1].severity == "high", ran) != (high, calls[:-1] if block and high else calls):
            wrong.append(case["name"])
    assert wrong == []
