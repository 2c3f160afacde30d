"""Pathway: an inner join on session and step. Python is called only for pairs whose arguments are not identical."""

import gc
import sys

import pathway as pw
from divergence import BATCHED_READS, BATCHED_WRITES, args_differ

broker, predictions_topic, actions_topic, output, form = sys.argv[1:]


class Action(pw.Schema, append_only=True):
    session_id: str
    step: int
    ts: float
    action: str
    args: pw.Json


class Prediction(Action, append_only=True):
    agent: str
    confidence: float


def read(topic, schema):
    settings = {"bootstrap.servers": broker, "group.id": f"{output}.{topic}", "auto.offset.reset": "earliest"}
    return pw.io.kafka.read(settings | BATCHED_READS, topic, schema=schema, format="json", name=schema.__name__)


@pw.udf(deterministic=True)
def differ(predicted: pw.Json, observed: pw.Json) -> bool:
    return args_differ(predicted.value, observed.value)


pairs = (
    read(predictions_topic, Prediction)
    .join(read(actions_topic, Action), pw.left.session_id == pw.right.session_id, pw.left.step == pw.right.step)
    .select(
        pw.left.session_id,
        pw.left.step,
        pw.right.ts,
        pw.left.agent,
        pw.left.confidence,
        predicted_action=pw.left.action,
        observed_action=pw.right.action,
        predicted_args=pw.left.args,
        observed_args=pw.right.args,
    )
)
renamed = pw.this.predicted_action != pw.this.observed_action
divergences = (
    pairs.filter(renamed | (pw.this.predicted_args != pw.this.observed_args))
    .filter(renamed | differ(pw.this.predicted_args, pw.this.observed_args))
    .with_columns(kind=pw.if_else(renamed, "different_action", "different_args"))
    .without(pw.this.predicted_args, pw.this.observed_args)
)
pw.io.kafka.write(divergences, {"bootstrap.servers": broker} | BATCHED_WRITES, output, key=divergences.session_id)
gc.disable()
persistence = pw.persistence.Config(pw.persistence.Backend.filesystem("state"), snapshot_interval_ms=10_000)
pw.set_license_key(None)  # without a key it sends no telemetry
pw.run(monitoring_level=pw.MonitoringLevel.NONE, persistence_config=persistence if form == "strongest" else None)
