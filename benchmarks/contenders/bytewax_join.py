"""Bytewax: both topics keyed by session, and the halves that wait kept in each session's state."""

import gc
import sys
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from divergence import BATCHED_READS, divergence

broker, predictions, actions, output, form = sys.argv[1:]


class Join(op.StatefulBatchLogic):
    def __init__(self, waiting):
        self.waiting = waiting or {}

    def on_batch(self, events):
        written = []
        for event in events:
            other = self.waiting.pop(event["step"], None)
            if other is None:
                self.waiting[event["step"]] = event
            elif found := divergence(other, event):
                written.append(KafkaSinkMessage(event["session_id"].encode(), orjson.dumps(found)))
        return written, self.RETAIN

    def snapshot(self):
        return dict(self.waiting)


def decode(messages):
    return [(message.key.decode(), orjson.loads(message.value)) for message in messages]


flow = Dataflow("join")
source = KafkaSource([broker], [predictions, actions], batch_size=10_000, add_config=BATCHED_READS)
messages = op.input("read", flow, source)
joined = op.stateful_batch("join", op.flat_map_batch("decode", messages, decode), Join)
op.output("write", op.key_rm("unkey", joined), KafkaSink([broker], output))
gc.disable()
if form == "strongest":
    init_db_dir(Path.cwd(), 1)
    cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(Path.cwd()))
else:
    cli_main(flow)
