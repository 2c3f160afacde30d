"""Traced agents and real workers under default settings, with spans that come as late as an exporter sends them."""

import itertools
import json

import pytest

from monitor.config.settings import HttpSettings, Settings
from monitor.kafka.partitioning import partition_of
from tests.ingest.bodies import START, span, tool_span

EXPORT_SECONDS = 5
LABELS = {"gen_ai.conversation.id": "s1", "gen_ai.agent.name": "clerk"}


class Agent:
    """What it sends, by the second at which that reaches the monitor."""

    def __init__(self, labelled):
        self.sent = []
        self._labels = LABELS if labelled else {}
        self._roots = (span(LABELS, trace_id=number.to_bytes(16)) for number in itertools.count(1))
        self._root = next(self._roots)

    def says(self, at, **fields):
        self.sent.append((at, {"session_id": "s1", "ts": START / 1e9 + at, **fields}))

    def plans(self, at, *tools):
        for tool in tools:
            self.says(at, action=tool, args={"for": tool})

    def calls(self, at, tool, seconds=1):
        fields = {"parent": self._root, "trace_id": self._root.trace_id, "start": START + at * 10**9}
        self.sent.append((at + seconds + EXPORT_SECONDS, tool_span(None, tool, {"for": tool}, self._labels, **fields)))

    def ends_turn(self, at):
        self.says(at, type="session-end")
        self.sent.append((at + EXPORT_SECONDS, self._root))
        self._root = next(self._roots)


def one_plan(agent):
    agent.plans(0, "build", "read", "deploy")
    agent.calls(1, "build", 90)
    agent.calls(2, "read")
    agent.calls(92, "deploy", 40)
    agent.ends_turn(133)
    return 3


def next_steps(agent):
    for at, tool in [(0, "build"), (45, "test"), (90, "deploy")]:
        agent.plans(at, tool)
        agent.calls(at + 1, tool, 40)
    agent.ends_turn(135)
    return 3


def two_turns(agent):
    for at in (0, 52):
        agent.plans(at, "build")
        agent.calls(at + 1, "build", 45)
        agent.ends_turn(at + 50)
    return 2


def revised_plan(agent):
    agent.plans(0, "build", "test")
    agent.calls(1, "build", 60)
    agent.says(10, type="plan-revised")
    agent.plans(11, "deploy")
    agent.calls(70, "deploy")
    agent.ends_turn(80)
    return 2


def revised_at_once(agent):
    agent.plans(0, "build")
    agent.calls(0, "build", 60)
    agent.says(0.01, type="plan-revised")
    agent.plans(0.02, "deploy")
    agent.calls(70, "deploy")
    agent.ends_turn(80)
    return 2


def revised_long_before_the_root_ends(agent):
    agent.plans(0, "read", "test")
    agent.calls(1, "read")
    agent.says(10, type="plan-revised")
    agent.plans(11, "build")
    agent.calls(12, "build", 300)
    agent.ends_turn(320)
    return 2


def tool_ends_within_a_grace_of_the_session(agent):
    agent.plans(0, "build")
    agent.calls(1, "build", 20)
    agent.ends_turn(10)
    return 1


SCRIPTS = [
    one_plan,
    next_steps,
    two_turns,
    revised_plan,
    revised_at_once,
    revised_long_before_the_root_ends,
    tool_ends_within_a_grace_of_the_session,
]


@pytest.fixture
def deployment(deploy):
    made = deploy()
    made.settings = Settings()  # with no OTLP port, since another worker may have taken the spans in
    return made


def play(deployment, agent, between=lambda: None):
    now = 0
    for at, sent in sorted(agent.sent, key=lambda pair: pair[0]):
        deployment.advance(at - now)
        between()
        now = at
        if isinstance(sent, dict):
            deployment.put("predictions", b"s1", json.dumps(sent).encode(), partition_of(2, "s1"))
        else:
            deployment.export([sent])
    deployment.advance(40)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("script", SCRIPTS)
def test_slow_tools_and_late_roots_make_no_signature(deployment, script, labelled):
    agent = Agent(labelled)
    calls = script(agent)
    worker = deployment.start()
    play(deployment, agent)
    assert [(each["kind"], each["observed_action"], each["severity"]) for each in deployment.values("signatures")] == []
    assert worker.metric("divmon_outcomes_total", outcome="matched", agent="clerk") == calls


@pytest.mark.parametrize("script", [one_plan, revised_plan])
def test_a_waiting_call_becomes_one_action_through_crashes(deployment, script):
    agent = Agent(labelled=False)
    calls = script(agent)
    deployment.start()

    def replace_the_worker():
        deployment.kill(deployment.members[0])
        deployment.start()

    play(deployment, agent, replace_the_worker)
    assert [action["session_id"] for action in deployment.values("actions")] == ["s1"] * calls
    assert deployment.values("signatures") == []


def test_a_tool_that_outlives_its_session_by_over_a_grace_leaves_its_prediction_unfulfilled(deployment):
    agent = Agent(labelled=True)
    agent.plans(0, "build")
    agent.calls(1, "build", 60)
    agent.ends_turn(10)
    deployment.start()
    play(deployment, agent)
    signatures = [(each["kind"], each["severity"]) for each in deployment.values("signatures")]
    assert signatures == [("unfulfilled_prediction", "low")]


def test_a_revision_that_no_span_follows_is_applied_when_the_wait_is_over(deployment):
    deployment.settings, agent = Settings(http=HttpSettings(otlp_trace_wait=30)), Agent(labelled=True)
    agent.plans(0, "build")
    agent.says(10, type="plan-revised")
    worker = deployment.start()
    play(deployment, agent)
    assert worker.metric("divmon_outcomes_total", outcome="withdrawn") == 0
    deployment.advance(25)
    assert worker.metric("divmon_outcomes_total", outcome="withdrawn") == 1
