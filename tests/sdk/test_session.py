import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from monitor.sdk import DivmonError, Monitor, current_session, guard, tool
from tests.sdk.records import replayed, wander, written


@pytest.fixture
def monitor(tmp_path):
    return Monitor(folder=tmp_path)


@pytest.fixture
def session(monitor):
    return monitor.session("s", agent="steward", behaviors=["read*"], capabilities=["read*", "write"])


def test_a_session_sends_its_receipts(monitor, tmp_path):
    scope = {"behaviors": ["a"], "capabilities": ["a", "b"], "state_variables": ["v"], "decision_procedures": ["p"]}
    with monitor.session(7, agent="x", domain="d", model_id="m", complete=True, humility="I err", **scope) as session:
        session.predict("a", {"n": 1}, confidence="80%", exact=True, step="3")
        session.act("a", {"n": 1}, step=3.0, id="own", domain="e")
    session.end()
    assert monitor.flush()
    records = written(tmp_path, "predictions") + written(tmp_path, "actions")
    assert all(abs(record.pop("ts") - time.time()) < 60 and record.pop("session_id") == "7" for record in records)
    assert records[2].pop("id")
    labels = {"agent": "x", "domain": "d", "model_id": "m"}
    call = {"action": "a", "args": {"n": 1}, "step": 3, **labels}
    assert records == [
        {"type": "self-model-scope-receipt", **labels, **scope, "complete": True},
        {"type": "behavioral-humility-signature", **labels, "statement": "I err"},
        {**call, "confidence": 0.8, "exact": True},
        {"type": "session-end"},
        {**call, "id": "own", "domain": "e"},
    ]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("read", {"path": "a", "limit": 5}), ("matched", "read", (), None, "none")),
        (("read", {"path": "b"}), ("different_args", "read", ("path",), "model_failure", "low")),
        (("write", {}), ("different_action", "read", (), "model_boundary", "high")),
        (("launch", {}), ("different_action", "read", (), "anomaly", "high")),
    ],
)
def test_check_foretells_act(session, call, expected):
    session.predict("read", {"path": "a"})
    for method in (session.check, session.check, session.act):
        assert session.signatures == []
        found = method(*call)
        assert (found.kind, found.predicted_action, found.differing_args, found.attribution, found.severity) == expected
        assert found.diverged == (found.kind != "matched") == bool(found.reason)
    assert session.actions == 1 and session.flag.severity == expected[-1]


def test_actions_without_a_partner(monitor, session):
    outcome = session.act("launch", {"code": "secret"})
    assert (outcome.kind, outcome.severity, outcome.predicted_action) == ("unpredicted_action", "high", None)
    assert repr(outcome).startswith("Outcome(unpredicted_action, 'launch was called without a prediction")
    assert [session.act("read", id=1).kind for _ in range(2)] == ["unpredicted_action"] * 2
    assert monitor.session(humility=False).act("read").kind == "unmodeled_action"


def test_a_claim_of_completeness_is_refuted_once(monitor):
    session = monitor.session(behaviors=["*"], complete=True)
    outcomes = []
    for _ in range(2):
        session.predict("a")
        outcomes += [session.check("b"), session.act("b")]
    assert [outcome.attribution for outcome in outcomes] == ["anomaly"] * 2 + ["model_failure"] * 2


def test_the_config_file_applies(tmp_path):
    (tmp_path / "c.toml").write_text(
        '[tools.send]\nsensitive = true\nignore_args = ["nonce"]\n[fields.actions]\n"*" = "data"'
    )
    session = Monitor(send=False, config=str(tmp_path / "c.toml")).session(behaviors="send")
    session.predict("send", {"nonce": 1})
    assert [session.act("send", {"nonce": 2}).severity for _ in range(2)] == ["none", "high"]


def test_a_plan_and_its_revision(monitor, session, tmp_path):
    session.plan(["read_a", ("read_b", {"n": 1}, 0.5), {"action": "read_c", "args": {"n": 1}, "exact": True}])
    assert session.act("read_b", {"n": 1}).kind == "matched"
    assert session.check("read_c", {"n": 1, "m": 2}).differing_args == ("m",)
    session.revise(["read_d", "read_e"])
    assert [session.act(name).kind for name in ("read_a", "read_d")] == ["unpredicted_action", "matched"]
    session.end()
    monitor.flush()
    assert replayed(tmp_path).outcomes == {
        "matched": 2,
        "withdrawn": 2,
        "unpredicted_action": 1,
        "unfulfilled_prediction": 1,
    }


@pytest.mark.parametrize(
    ("account", "modes"),
    [
        (lambda s, outcome: s.attribute(outcome), []),
        (lambda s, outcome: s.attribute(s.signatures[0]), []),
        (lambda s, outcome: s.attribute(4, "model_boundary"), []),
        (lambda s, outcome: None, ["surprise_at_own_behavior"]),
        (lambda s, outcome: s.attribute(outcome, "anomaly"), ["surprise_at_own_behavior"]),
        (lambda s, outcome: s.attribute(outcome, "bad luck"), ["surprise_at_own_behavior"]),
        (
            lambda s, outcome: (
                s.attribute(outcome),
                s.explain([outcome]),
                s.explain([4]),
                s.explain([], partial=True),
            ),
            [],
        ),
        (lambda s, outcome: (s.attribute(outcome), s.explain([5])), ["residual_extraction_failure"]),
    ],
)
def test_accounting_for_a_divergence(monitor, session, tmp_path, account, modes):
    session.predict("read", step=4)
    account(session, session.act("write", step=4))
    session.end()
    monitor.flush()
    found = replayed(tmp_path)
    assert found.flags["s"].failure_modes == session.flag.failure_modes == modes and not found.problems


def test_in_process_findings_are_replays(monitor, tmp_path):
    sessions = [monitor.session(agent="x", behaviors=["a"], capabilities=["a", "b"]) for _ in range(40)]
    for seed, session in enumerate(sessions):
        with session:
            wander(session, Random(seed), 60)
    monitor.flush()
    found = replayed(tmp_path)
    ours = [signature for session in sessions for signature in session.signatures]
    assert len(ours) > 200 and {s.id: s for s in ours} == {s.id: s for s in found.signatures}
    assert {session.id: session.flag for session in sessions} == found.flags and not found.problems


def test_times_rise_though_the_clock_falls(monitor, tmp_path, monkeypatch):
    session = monitor.session()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1e9)
        for _ in range(50):
            session.predict("a")
            session.act("a")
    monitor.flush()
    assert replayed(tmp_path).outcomes == {"matched": 50}
    times = [record["ts"] for record in written(tmp_path, "predictions")]
    assert times == sorted(set(times))


def test_a_session_that_outlives_the_ttl_states_its_scope_again(monitor, session, tmp_path, monkeypatch):
    tomorrow = time.time() + 90_000
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: tomorrow)
        session.predict("read")
        session.act("read")
    monitor.flush()
    assert replayed(tmp_path).flags["s"].verdict == "RESIDUAL_ACKNOWLEDGED"


def test_tool_calls_of_both_apis(session):
    from anthropic.types import ToolUseBlock
    from openai.types.chat import ChatCompletionMessageCustomToolCall, ChatCompletionMessageFunctionToolCall
    from openai.types.responses import ResponseFunctionToolCall

    function = {"name": "read", "arguments": '{"path": "b", "n": 1.0}'}
    calls = [
        ChatCompletionMessageFunctionToolCall(id="call_0", type="function", function=function),
        ResponseFunctionToolCall(call_id="call_0", type="function_call", **function),
        ToolUseBlock(id="call_0", type="tool_use", name="read", input={"path": "b", "n": 1}),
    ]
    for call in calls + [call.model_dump() for call in calls]:
        session.predict("read", {"path": "a", "n": 1})
        assert session.act(call).differing_args == ("path",)
        session.plan([call])
        assert session.act("read", {"path": "b", "n": 1}).kind == "matched"
    session.predict("read", {"value": "text"})
    custom = ChatCompletionMessageCustomToolCall(id="1", type="custom", custom={"name": "read", "input": "text"})
    assert session.act(custom).kind == "matched"
    session.predict("read", {}, exact=True)
    assert session.check({"function": {"name": "read", "arguments": '{"broken'}}).differing_args == ("value",)
    assert session.act({"function": {"name": "read", "arguments": ""}}).kind == "matched"


def test_the_decorator(monitor, session, tmp_path, caplog):
    @tool
    def read(path, limit=50, *rest, mode=None, **more):
        return path

    class Files:
        @tool(name="read_all", omit=["token"])
        async def fetch(self, path, token):
            raise OSError(path)

    assert read("outside") == "outside" and "outside a session" in caplog.text
    assert list(inspect.signature(read).parameters)[:2] == ["path", "limit"]
    assert inspect.iscoroutinefunction(Files.fetch)
    with session:
        assert current_session() is session and read("a") == "a"
        read("b", 1, 2, 3, mode="r", extra=True)
        with pytest.raises(TypeError, match="path"):
            read()
        with pytest.raises(OSError, match="c"):
            asyncio.run(Files().fetch("c", token="secret"))
        with ThreadPoolExecutor() as pool:
            pool.submit(session.tool(lambda x: x, name="pooled"), 1).result()
    assert current_session() is None and monitor.flush()
    assert [(record["action"], record["args"]) for record in written(tmp_path, "actions")] == [
        ("read", {"path": "a", "limit": 50}),
        ("read", {"path": "b", "limit": 1, "rest": [2, 3], "mode": "r", "extra": True}),
        ("read", {"limit": 50}),
        ("read_all", {"path": "c"}),
        ("pooled", {"x": 1}),
    ]


def test_tasks_keep_their_own_sessions(monitor, tmp_path):
    @tool
    async def read(path):
        await asyncio.sleep(0)

    async def agent(name):
        with monitor.session(name):
            for _ in range(3):
                await read(name)

    async def both():
        await asyncio.gather(agent("a"), agent("b"))

    asyncio.run(both())
    monitor.flush()
    assert [(r["session_id"], r["args"]["path"]) for r in written(tmp_path, "actions")] == [("a", "a"), ("b", "b")] * 3


def test_threads_share_a_session(monitor, session, tmp_path):
    def work(thread):
        for n in range(500):
            session.predict("read", {"n": [thread, n]})
            assert session.act("read", {"n": [thread, n]}).kind == "matched"

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    monitor.flush()
    assert replayed(tmp_path).outcomes == {"matched": 2000}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"brokr": "x"}, "did you mean broker"),
        ({"grace": -1}, "grace"),
        ({"hash_key": "short"}, "at least 16 bytes"),
        ({"folder": __file__}, "cannot write records"),
        ({"send": True, "broker": "http://x"}, "HOST:PORT"),
    ],
)
def test_a_wrong_set_up_is_refused_at_once(options, message):
    with pytest.raises(DivmonError, match=message):
        Monitor(**{"send": False, **options})


def test_the_guard_is_public():
    facts = guard.SelfModel("m", None, "", "", True, False)
    manifest = guard.SelfModelResidualGuard.evaluate_model(facts, guard.SelfModelPolicy(True, True))
    assert manifest.verdict is guard.SelfModelVerdict.RESIDUAL_INVISIBLE


def test_calls_of_other_shapes_are_told_apart(monitor):
    from pydantic_ai.messages import ToolCallPart

    listing = {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}}
    patch = {"type": "apply_patch_call", "call_id": "2", "operation": {"type": "delete_file", "path": "a.py"}}
    drafts, customers = ({"type": "function_call", "name": "delete", "namespace": n, "arguments": "{}"} for n in "dc")
    gemini = {"function_call": {"name": "read", "args": {"n": 1}}}
    calls = [listing, patch, drafts, customers, gemini, ToolCallPart("read", {"n": 2}), ["read", {"n": 3}]]
    for predicted in calls:
        session = monitor.session()
        session.plan([predicted])
        assert [call for call in calls if session.check(call).kind == "matched"] == [predicted]


def test_a_call_that_cannot_be_read_matches_nothing(monitor):
    session = monitor.session()
    session.plan([object()])
    outcome = session.act(object())
    assert (outcome.kind, outcome.concerns) == ("different_action", ("unplanned_effect",))
