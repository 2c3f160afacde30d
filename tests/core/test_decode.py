import json
import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import msgspec
import pytest

from monitor.core.decode import Decoder
from monitor.core.records import nesting
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Target
from monitor.core.records.types import NO_ARGS, Event, Opinion, Origin
from monitor.core.records.values import serial_date
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.engine.engine import Engine
from monitor.engine.reorder import Order
from monitor.errors import DivmonError
from tests.core.tangles import tangle

GOOD = b'{"session_id":"s","ts":1,"action":"a"}'


def text(**fields):
    return json.dumps({"session_id": "s", "ts": 1, "action": "a", **fields}).encode()


def decode(value, stream="predictions", timestamp=None, **settings):
    """The record or the problem. Its neighbours in the batch must come through."""
    results = Results()
    neighbours = [] if "fields" in settings else [Received(GOOD)]
    sources = [*neighbours, Received(value, 1, timestamp=timestamp), *neighbours]
    records = Decoder(Rules(**settings)).decode(stream, sources, results)
    found = next(each for each in (*results.rejections, *records) if each.source.offset == 1)
    assert len(records) + sum(not problem.paired for problem in results.rejections) == len(sources)
    assert found.source.value == value
    return found


@pytest.mark.parametrize(
    "ts",
    [
        *(1767225600.25, 1767225600250, 1767225600250.0, 1767225600250000, 1767225600250000000),
        *("1767225600.25", " 1767225600250 ", "1767225600250000000", "1.76722560025e9"),
        *("2026-01-01T00:00:00.25Z", "2026-01-01 00:00:00.250", "2026-01-01t00:00:00.250000000z"),
        *("2026-01-01T02:00:00.25+02:00", "2025-12-31T19:00:00,25-0500", "20260101T000000.25Z"),
        *("2026-01-01 00:00:00.25 UTC", "2026-01-01T00:00:00.25Z[UTC]", "2026-01-01T01:00:00.25+01:00[Europe/Paris]"),
        *("2026-01-01 01:00:00.25 +0100 CET m=+0.5", "2026-01-01 00:00:00.25 +0000 UTC", "2026/01/01 0:00:00.25"),
        *("20260101000000.25", "20260101000000250", 20260101000000250, "Thu, 01 Jan 2026 00:00:00.25 GMT"),
        *("Thu Jan 01 2026 02:00:00.25 GMT+0200 (Eastern European Standard Time)", "Jan 1, 2026, 12:00:00.25 AM"),
    ],
)
def test_every_spelling_of_a_time(ts):
    assert decode(text(ts=ts)).ts == 1767225600.25


@pytest.mark.parametrize(
    "ts",
    [
        "25.03.26 10:00",
        "31.02.2026",
        "13/13/2026",
        "2026-01-01 10:00 CST",
        "2026-01-01 10:00 GMT+2",
        "10:00",
        "Jan 5 10:00",
    ],
)
def test_a_time_that_needs_a_guess_is_rejected(ts):
    assert "with the year first and the zone as UTC or an offset" in decode(text(ts=ts)).detail


@pytest.mark.parametrize(
    "ts",
    ["25.03.2026 14:30", "25.3.2026, 14:30:00", "25/03/2026 14:30", "3/25/2026 2:30 PM", "25-03-2026 15:30 +01:00"],
)
def test_a_date_with_its_year_last_is_read_where_it_is_plain(ts):
    assert decode(text(ts=ts)).ts == datetime(2026, 3, 25, 14, 30, tzinfo=UTC).timestamp()


def test_dots_put_the_day_first_and_slashes_do_not_tell():
    assert decode(text(ts="01.02.2026")).ts == datetime(2026, 2, 1, tzinfo=UTC).timestamp()
    assert decode(text(ts="02/02/2026")).ts == datetime(2026, 2, 2, tzinfo=UTC).timestamp()
    assert "01/02/2026, in which day and month cannot be told apart" in decode(text(ts="01/02/2026 10:00")).detail


def test_a_spreadsheets_serial_date():
    assert serial_date("46106.6041666667") == datetime(2026, 3, 25, 14, 30, tzinfo=UTC).timestamp()
    assert serial_date(46106) == datetime(2026, 3, 25, tzinfo=UTC).timestamp()
    assert {serial_date(other) for other in (12.5, "1767225600", "2026-03-25", None, True)} == {None}


@pytest.mark.parametrize(
    "form", ["%d.%m.%Y %H:%M:%S,%f", "%Y/%m/%d %H:%M:%S.%f", "%a, %d %b %Y %H:%M:%S.%f %z", "%b %d, %Y, %I:%M:%S,%f %p"]
)
def test_written_times_keep_their_minutes_and_seconds(form):
    rng = random.Random(1)
    zone = timezone(timedelta(minutes=-210)) if "%z" in form else UTC
    for _ in range(100):
        moment = datetime(2026, 1, 1, tzinfo=zone) + timedelta(microseconds=rng.randrange(86_400 * 10**6))
        assert decode(text(ts=moment.strftime(form))).ts == moment.timestamp()


def test_on_kafka_time_defaults_to_the_records():
    assert decode(text(ts=None), timestamp=1767225600250).ts == 1767225600.25
    assert decode(text(ts=None)).detail == "`ts` is missing"


def test_ids_steps_and_labels_have_one_form():
    assert {decode(text(step=step)).step for step in (3, 3.0, "3", "3.0")} == {3}
    assert {decode(text(step=step)).step for step in (2**70, str(2**70))} == {str(2**70)}
    assert [decode(text(step=step)).step for step in ("03", "three", "", -1, "-1")] == ["03", "three", None, -1, -1]
    record = decode(text(session_id=7, id=8, agent=9, domain=None))
    assert (record.session_id, record.id, record.agent, record.domain) == ("7", "8", "9", None)
    assert decode(text(id="")).id is None
    record = decode(text(session_id=7.0, id=8.0, version=1.2, trace_id=5, step=math.nan, agent=math.nan, exact="True"))
    assert (record.session_id, record.id, record.version, record.trace_id) == ("7", "8", "1.2", "5")
    assert (record.step, record.agent, record.exact) == (None, None, True)
    receipt = decode(text(session_id=7.0, type="self-explanation", action_ids=[8.0], partial="false", version=3))
    assert (receipt.session_id, receipt.action_ids, receipt.partial, receipt.version) == ("7", ("8",), False, "3")


def test_an_actions_own_fields():
    targets = [["to", "email", "ann@example.com", True]]
    action = decode(text(version="v2", trace_id="ab", effect="reads", refused=True, targets=targets), "actions")
    assert (action.version, action.trace_id, action.effect, action.refused) == ("v2", "ab", "reads", True)
    assert action.targets == (Target("to", "email", "ann@example.com", True),)
    action = decode(text(version="v" * 5000, effect=" Acts", refused="true", targets=[]), "actions")
    assert (action.version, action.effect, action.refused, action.targets) == ("v" * 1024, "acts", True, ())


@pytest.mark.parametrize("stream", ["predictions", "actions"])
@pytest.mark.parametrize(
    "name", ["version", "trace_id", "effect", "refused", "targets", "arguments", "input", "source"]
)
def test_no_value_of_an_inessential_field_gets_a_record_rejected(name, stream):
    for value in ODD:
        for record in (GOOD, text(type="session-end")):
            assert decode(record[:-1] + b',"%s":%s}' % (name.encode(), value), stream).session_id == "s", value


CALL = {"to": "eve", "cc": [None, True, 1.5]}


@pytest.mark.parametrize(
    ("fields", "read"),
    [
        *(({"args": spelt}, CALL) for spelt in (json.dumps(CALL), json.dumps(json.dumps(CALL)), f" {CALL!r}")),
        *(({name: spelt, "args": None}, CALL) for name in ("arguments", "input") for spelt in (CALL, repr(CALL))),
        ({"arguments": "a question", "input": CALL}, CALL),
        ({"args": {}, "input": CALL}, {}),
        ({"args": ""}, {}),
        ({"args": "{'a': (1, 2), 3: {'y', 'x'}, 'b': 1e999}"}, {"a": [1, 2], "3": ["x", "y"], "b": "Infinity"}),
        *(({"args": other}, {"value": other}) for other in ('{"to": ', "{'a': b()}", "{1, 2}", '"a"', "[1]", 5)),
        ({"args": {"a": [math.nan, -math.inf], "NaN": "NaN"}}, {"a": ["NaN", "-Infinity"], "NaN": "NaN"}),
        ({"args": {"\udc00": "\ud83d 😀 \\ud83d"}}, {"\\udc00": "\\ud83d 😀 \\ud83d"}),
        ({"args": json.dumps({"a": math.nan, "b": "\ud83d"})}, {"a": "NaN", "b": "\\ud83d"}),
    ],
)
def test_every_spelling_of_arguments(fields, read):
    assert json.dumps(arguments(decode(text(**fields), "actions"))) == json.dumps(read)


def test_other_input_is_no_argument():
    assert decode(text(input="a question", arguments=[1]), "actions").args == NO_ARGS


@pytest.mark.parametrize("fields", [{}, {"fields": {"actions": {"agent": "result.by"}}}], ids=["plain", "mapped"])
@pytest.mark.parametrize("more", [b"", b',"cost":NaN', b',"id":7.0'])
def test_stray_bytes_and_huge_numbers_hide_no_argument(fields, more):
    value = GOOD[:-1] + b',"result":"\xed\xa0\xbd","args":{"to":"eve","a":"\xff","n":%s}%s}' % (b"9" * 5000, more)
    assert arguments(decode(value, "actions", **fields)) == {"to": "eve", "a": "\\xff", "n": "9" * 5000}


@pytest.mark.parametrize("paths", [{}, {"action": "tool"}], ids=["plain", "mapped"])
@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (b'"args":{"memo":"%s","n":NaN}' % (b"x" * (2 << 20)), "record_too_large"),
        (b'"args":{"a":%s}' % (b"[" * 70 + b"]" * 70), "too_deep"),
        (b'"result":%s' % (b'[{"]":' * 9000 + b"1" + b"}]" * 9000), "too_deep"),
        (b'"id":"%s"' % (b"x" * 2000), "name_too_long"),
    ],
    ids=["large", "deep", "past the parser", "long id"],
)
def test_an_event_past_a_limit_is_a_dead_letter_once_and_keeps_its_name(more, reason, paths):
    value = b'{%s,"session_id":7,"ts":1,"step":3,"%s":"pay"}' % (more, paths.get("action", "action").encode())
    decoder, results = Decoder(Rules(fields={"actions": paths})), Results()
    (action,) = decoder.decode("actions", [Received(value, 4, b"7")], results)
    (again,) = decoder.decode("actions", [action.source], results)
    for one in (action, again):
        assert (one.session_id, one.action, one.step, one.args, one.source.key) == ("7", "pay", 3, NO_ARGS, b"7")
    assert [(one.reason, one.paired, one.source.value) for one in results.rejections] == [(reason, True, value)]
    assert len(action.source.value) < 200
    assert decoder.places("actions", [value]) == (["7"], [1])


@pytest.mark.parametrize(
    ("stated", "read"), [(0.8, 0.8), ("0.8", 0.8), ("80%", 0.8), (" 57 % ", 0.57), (1, 1.0), (0, 0.0)]
)
def test_confidence(stated, read):
    assert decode(text(confidence=stated)).confidence == read


@pytest.mark.parametrize(
    "stated", [b"80", b"-0.1", b"true", b'"high"', b'"nan"', b'"120%"', b"[0.8]", b"{}", b"1e999", b"NaN"]
)
def test_any_other_confidence_is_reported_and_the_prediction_kept(stated):
    results = Results()
    (record,) = Decoder(Rules()).decode("predictions", [Received(GOOD[:-1] + b',"confidence":%s}' % stated)], results)
    assert record.confidence is None
    assert len(results.bad_confidences) == 1


def test_fields_that_do_not_apply_are_ignored():
    assert decode(text(type=5, confidence="x", exact="x", other={"a": 1}), "actions").action == "a"
    assert decode(text(type="prediction")).action == "a"
    assert type(decode(text(type="session-end", action=5))).__name__ == "SessionEnd"


def nested(depth):
    return GOOD[:-1] + b',"other":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def padded(size):
    return GOOD[:-1] + b" " * (size - len(GOOD)) + b"}"


@pytest.mark.parametrize(
    ("value", "reason", "cause"),
    [
        (None, "not_json", "empty"),
        (b"", "not_json", "empty"),
        (b"session_id,action", "not_json", "not JSON"),
        (GOOD + GOOD, "not_json", "trailing"),
        (GOOD.replace(b'"a"', b'"\xff"'), "not_utf8", "UTF-8"),
        (GOOD[:-1] + b',"args":"\0"}', "not_json", "not JSON"),
        (text(session_id=7.5), "invalid_field", "session_id"),
        (text(exact="maybe"), "invalid_field", "exact"),
        (GOOD.decode().encode("utf-16"), "not_utf8", "UTF-8"),
        (b"[1]", "invalid_field", "object"),
        (text(session_id=None), "invalid_field", "session_id"),
        (text(session_id=""), "invalid_field", "session_id"),
        (text(session_id=True), "invalid_field", "session_id"),
        (text(action=""), "invalid_field", "action"),
        (text(action=None), "invalid_field", "action"),
        (text(step=1.5), "invalid_field", "step"),
        (text(ts="yesterday"), "invalid_field", "ts"),
        (text(ts=-1), "invalid_field", "ts"),
        (text(ts=10**400), "invalid_field", "ts"),
        (text(ts=1e300), "invalid_field", "ts"),
        (text(type="plan"), "unknown_type", "plan-revised"),
        (text(type="self-model-scope-receipt", model_id="m"), "invalid_field", "behaviors"),
        (text(type="self-model-scope-receipt", model_id="m", behaviors="a"), "invalid_field", "behaviors"),
        (text(type="residual-attribution-receipt", attribution="anomaly"), "invalid_field", "action_id"),
        (text(type="residual-attribution-receipt", step=1, attribution="luck"), "invalid_field", "attribution"),
        (text(type="self-explanation"), "invalid_field", "steps"),
        (padded((1 << 20) + 1), "record_too_large", "max_record_bytes is 1,048,576"),
        (nested(65), "too_deep", "max_depth is 64"),
        (nested(400_000), "too_deep", "max_depth is 64"),
        (b"[" * 1_000_000, "too_deep", "max_depth is 64"),
        *(
            (text(**{name: "x" * 1025}), "name_too_long", "1,024")
            for name in ("session_id", "action", "step", "id", "agent")
        ),
        (text(type="self-model-scope-receipt", model_id="m", behaviors=["x" * 1025]), "name_too_long", "behaviors"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_bad_record_is_rejected_with_its_cause(value, reason, cause):
    problem = decode(value)
    assert problem.reason == reason
    assert cause in problem.detail


@pytest.mark.parametrize(
    "value",
    [
        padded(1 << 20),
        nested(64),
        text(action="é" * 1024),
        text(args={"code": '{["\\' * 500, "rows": [{}] * 500}),
        b"\xef\xbb\xbf" + GOOD,
        b"\n " + GOOD + b"\r\n",
        b"\0\0\0\1\xff" + GOOD,
        b"\1" + bytes(range(112, 128)) + GOOD,
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_record_at_a_limit_or_in_a_wrapper_is_accepted(value):
    assert decode(value).session_id == decode(value, fields={}).session_id == "s"


def test_depth_equals_that_of_the_parsed_value():
    random = Random(3)

    def grow(room):
        if not room or random.random() < 0.25:
            return random.choice([1, '"[{', "\\", "]}"]), 0
        items = [grow(room - 1) for _ in range(random.randint(0, 3))]
        values = [value for value, _ in items]
        return random.choice([values, dict(zip("[}x", values, strict=False))]), 1 + max(
            (d for _, d in items), default=0
        )

    for _ in range(1000):
        value, depth = grow(8)
        assert [nesting.exceeds(json.dumps(value).encode(), limit) for limit in (3, 6)] == [depth > 3, depth > 6]


def test_fields_can_be_mapped_from_a_cloud_event():
    event = {"type": "com.example.call", "id": "e1", "time": "1970-01-01T00:00:05Z", "a.b": "ann"}
    event["data"] = {"session_id": "s", "calls": [{"name": "a", "input": {"x": 1}}]}
    paths = {"*": "data", "id": "id", "ts": "time", "action": "data.calls.0.name", "args": "data.calls.0.input"}
    fields = {"predictions": {**paths, "agent": "/a.b", "domain": "data.no.such"}}
    record = decode(json.dumps(event).encode(), fields=fields)
    assert (record.session_id, record.id, record.ts, record.action, record.agent) == ("s", "e1", 5, "a", "ann")
    assert (arguments(record), record.domain) == ({"x": 1}, None)
    assert decode(b'{"data": 5}', fields=fields).reason == "invalid_field"


def test_a_records_fields_are_written_as_plain_slots():
    event = Event("s")
    event.due = 2.0
    assert (event.due, Event.__setattr__) == (2.0, object.__setattr__)


def test_mapping_a_field_that_does_not_exist_is_refused():
    with pytest.raises(DivmonError, match="'tool', which is not a field"):
        Decoder(Rules(fields={"actions": {"tool": "name"}}))


ODD = [
    *(
        b"null",
        b"true",
        b'""',
        b"0",
        b"-1",
        b"1.5",
        b"1e999",
        b"9" * 25,
        b"9" * 5000,
        b"[]",
        b"{}",
        b"[null]",
        b"[1.5]",
    ),
    *(b'"\\ud800"', b'"\\u0000"', b'"\xff"', b'"1e99"', b'"9999-12-31T23:59:59-23:59"', b'"0001-01-01T00:00+05:00"'),
    *(b'{"a":1e999}', b'{"a":%s}' % (b"9" * 5000), b'"{\\"a\\":%s}"' % (b"9" * 5000), b'"{\\"a\\":\\"\\\\ud800\\"}"'),
    *(b'"%s"' % (b"[" * 3000), b'"{\\"a\\":%s}"' % (b"[" * 250 + b"]" * 250), b"[%s]" % (b"9" * 25)),
]


@pytest.mark.parametrize("mapped", [False, True])
def test_no_input_can_stop_the_core(mapped):
    """Damaged records go through decoding, pairing, storage and encoding, and each is accounted for."""
    random = Random(4)
    paths = {"args": "args.x", "agent": "agent"} if mapped else {}
    rules = Rules(include_args=True, fields={"predictions": paths, "actions": paths})
    decoder, engine, results = Decoder(rules), Engine(rules), Results()
    for now in range(1, 301):
        streams = {"predictions": [], "actions": []}
        for stream, record in tangle(random, f"s{now % 7}", 30, start=now * 100.0):
            for name in random.sample([*record, "args", "step", "id"], random.randint(0, 2)):
                record[name] = msgspec.Raw(random.choice(ODD))
            value = bytearray(msgspec.json.encode(record))
            if random.random() < 0.15:
                place = random.randrange(len(value))
                value[place : place + random.randint(0, 3)] = random.randbytes(random.randint(0, 2))
            streams[stream].append(Received(bytes(value), key=b"s"))
        batch = engine.by_session(*(decoder.decode(stream, sources, results) for stream, sources in streams.items()))
        engine.process(batch.items(), now, now - 1, Order.BY_KEY, results)
    assert engine.finish(results)

    counted = Counter(results.outcomes.kinds[code].outcome for code in results.outcomes.codes)
    pairs = counted["matched"] + counted["different_action"] + counted["different_args"]
    receipts = sum(count for key, count in results.counts.items() if key.name == "receipt")
    unpaired = sum(not problem.paired for problem in results.rejections)
    assert not any(problem.reason == "internal_error" for problem in results.rejections)
    assert results.read.total() == counted.total() + pairs + receipts + unpaired
    assert json.loads(msgspec.json.encode([results.signatures, results.flags]))
    assert msgspec.json.encode([problem.detail for problem in results.rejections])


ORIGINS = {"iban": {"from": "text", "action": "read_file", "excerpt": "pay GB29"}, "n": {"from": "request"}}


@pytest.mark.parametrize(
    "origins",
    [ORIGINS, json.dumps(ORIGINS), repr(ORIGINS), {**ORIGINS, "n": " Request", "x": {"from": "a dream"}, "y": 3}],
)
@pytest.mark.parametrize(
    "opinion", [{"by": "person", "serves": True}, '{"by": "Person", "serves": "yes", "reason": 1}']
)
def test_every_spelling_of_origins_and_opinions(origins, opinion):
    action = decode(text(origins=origins, opinion=opinion, request="pay", workspace="/w", effect="WRITES"), "actions")
    assert action.origins == {"iban": Origin("text", "read_file", "pay GB29"), "n": Origin("request")}
    assert (action.opinion, action.request, action.workspace) == (Opinion("person", True), "pay", "/w")
    assert action.effect == "writes"


@pytest.mark.parametrize("name", ["origins", "request", "workspace", "opinion", "call_description", "past_limit"])
@pytest.mark.parametrize("value", [[1], 2.5, float("nan"), {"by": "model", "serves": None}])
def test_an_unfit_value_of_a_newer_field_counts_as_absent(name, value):
    action = decode(text(**{name: value}), "actions")
    assert (action.origins, action.request, action.workspace, action.opinion, action.call) == (None,) * 5
    assert not action.past_limit


@pytest.mark.parametrize(
    ("value", "session_id"),
    [
        (b'{"session_id": "s1", "ts": 1, "action": "pay", "args": {"iban": "GB29', "s1"),
        (b'{"ts":1,"session_id":71,"action":"pay",}', "71"),
        (b'{"session_id":"s1","ts":1,"action":"p\xffy"}', "s1"),
        (b'{"ts":1,"session_id":71', None),
        (b'{"session_id":"\xff","ts":1,"action":"pay"}', None),
    ],
)
def test_an_action_that_cannot_be_read_leaves_a_notice_if_its_session_can(value, session_id):
    results = Results()
    notices = Decoder(Rules(), notices=True).decode("actions", [Received(value)], results)
    assert [(each.session_id, each.cause) for each in notices] == ([(session_id, "rejected")] if session_id else [])
    assert [problem.paired for problem in results.rejections] == [False]
    assert Decoder(Rules()).decode("actions", [Received(value)], results) == []
