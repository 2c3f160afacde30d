"""Real captures, put into the shapes that tracing tools save, give what their OTLP gives."""

import base64
import json
from datetime import UTC, datetime

import pytest

from monitor.ingest.spans.downloads import FORMS
from tests.ingest.bodies import captured
from tests.ingest.intake import from_file


def resources(name):
    return [each for request in captured(name) for each in json.loads(request)["resourceSpans"]]


def spans(resources):
    return [(each, scope, span) for each in resources for scope in each["scopeSpans"] for span in scope["spans"]]


def values(holder):
    return {pair["key"]: next(iter(pair["value"].values()), None) for pair in holder.get("attributes", ())}


def tempo_api(resources):
    for *_, span in spans(resources):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    return [{"trace": {"resourceSpans": resources}}]


def grafana(resources):
    for each in resources:
        scopes = each.pop("scopeSpans")
        each["instrumentationLibrarySpans"] = [
            {"spans": s["spans"], "instrumentationLibrary": s["scope"]} for s in scopes
        ]
    return [{"batches": resources}]


def jaeger(resources):
    def tags(found):
        return [{"key": key, "type": "string", "value": value} for key, value in found.items()]

    def converted(scope, span):
        start, end = (int(span[key]) // 1000 for key in ("startTimeUnixNano", "endTimeUnixNano"))
        parents = [span["parentSpanId"]] if "parentSpanId" in span else []
        return {
            "traceID": span["traceId"],
            "spanID": span["spanId"],
            "operationName": span["name"],
            "references": [{"refType": "CHILD_OF", "traceID": span["traceId"], "spanID": each} for each in parents],
            "startTime": start,
            "duration": end - start,
            "tags": tags(values(span) | {"otel.scope.name": scope["scope"]["name"]}),
            "logs": [{"fields": tags(values(event) | {"event": event["name"]})} for event in span.get("events", ())],
            "processID": "p1",
        }

    own = [converted(scope, span) for _, scope, span in spans(resources)]
    processes = {"p1": {"serviceName": "billing", "tags": tags(values(resources[0]["resource"]))}}
    return [{"data": [{"traceID": own[0]["traceID"], "spans": own, "processes": processes}], "errors": None}]


def observations(resources, **more):
    def time(text):
        return datetime.fromtimestamp(int(text) / 1e9, UTC).isoformat()

    def converted(span):
        found = {key.removeprefix("langfuse.observation."): value for key, value in values(span).items()}
        return more | {
            "id": span["spanId"],
            "traceId": span["traceId"],
            "parentObservationId": span.get("parentSpanId"),
            "type": found["type"].upper(),
            "name": span["name"],
            "startTime": time(span["startTimeUnixNano"]),
            "endTime": time(span["endTimeUnixNano"]),
            "input": json.loads(found["input"]),
            "output": found.get("output"),
            "metadata": {"lc_agent_name": "clerk"} if "metadata.lc_agent_name" in found else None,
        }

    return [converted(span) for *_, span in spans(resources)]


ANY_TRACER = {
    "Jaeger": jaeger,
    "one trace of Jaeger": lambda found: jaeger(found)[0]["data"],
    "Jaeger's API v3": lambda found: [{"result": {"resourceSpans": found}}],
    "Tempo's API": tempo_api,
    "Grafana": grafana,
    "no envelope": lambda found: found,
}
LANGFUSE = {
    "with its trace": lambda found: [{"trace": {"sessionId": "run-1"}, "observations": observations(found)}],
    "without it": lambda found: [{"observations": observations(found, sessionId="run-1"), "scores": []}],
    "from its API": lambda found: [{"data": observations(found, sessionId="run-1")}],
    "one on each line": lambda found: observations(found, sessionId="run-1"),
}
PAIRS = [(name, form) for name in ("strands", "openllmetry_decorators", "pydantic_ai_mcp") for form in ANY_TRACER]
PAIRS += [(name, form) for name in ("langfuse_langchain", "langfuse_decorators") for form in LANGFUSE]


def saved(value):
    assert sum(form.is_it(value) for form in FORMS) == 1
    return json.dumps(value).encode()


def actions(requests):
    found = sorted(map(json.loads, from_file(b"\n".join(requests))[0]), key=lambda action: action["ts"])
    return [action | {"ts": pytest.approx(action["ts"], abs=1e-5, rel=0)} for action in found]


@pytest.mark.parametrize(("name", "form"), PAIRS)
def test_a_download_gives_the_actions_of_its_spans(name, form):
    expected = actions(captured(name))
    assert len(expected) == 3
    assert actions(map(saved, (ANY_TRACER | LANGFUSE)[form](resources(name)))) == expected


@pytest.mark.parametrize(
    "value",
    [
        {"session_id": "s", "action": "a", "data": [{"type": 1}], "result": "ok"},
        {"batches": [1], "trace": {}},
        {"data": 1},
    ],
)
def test_other_values_are_no_downloads(value):
    assert not any(form.is_it(value) for form in FORMS)


def test_a_damaged_download_says_what_it_lacks():
    ((_, cause),) = from_file(saved({"traceID": "a", "spans": [{"traceID": "a", "operationName": "x"}]}))[1]
    assert "from Jaeger, but a span lacks 'spanID'" in cause
    observation = {"id": "a", "traceId": "a", "type": "TOOL", "startTime": 1}
    ((_, cause),) = from_file(saved({"observations": [observation, 5]}))[1]
    assert "from Langfuse, but a span has a field of the wrong kind" in cause


def test_a_span_with_a_bad_time_is_rejected_alone():
    (download,) = jaeger(resources("strands"))
    next(each for each in download["data"][0]["spans"] if "pay" in each["operationName"])["startTime"] = "NaN"
    found, problems, _ = from_file(saved(download))
    assert (len(found), [cause[:13] for _, cause in problems]) == (2, ["no start time"])


@pytest.mark.parametrize(("start", "rejected"), [(None, 1), ("n/a", 1), ({"low": 1}, 1), (1.7672256e18, 0)])
def test_an_odd_time_or_value_in_otlp_spoils_no_other_span(start, rejected):
    request = {"resourceSpans": resources("pydantic_ai")}
    span = next(span for *_, span in spans(request["resourceSpans"]) if "pay" in span["name"])
    span["startTimeUnixNano"] = start
    span["attributes"] += [{"key": "a", "value": {"stringValue": 5}}, {"key": "b", "value": {"intValue": "1.5"}}]
    found, problems, _ = from_file(saved(request))
    assert (sum(b'"action"' in each for each in found), len(problems)) == (3 - rejected, rejected)
