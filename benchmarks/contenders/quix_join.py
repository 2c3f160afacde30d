"""Quix Streams: both topics concatenated, and the halves that wait kept in each session's state.

Its own joins match by key and time, so they cannot pair by step without a repartition.
"""

import gc
import sys

from divergence import BATCHED_READS, BATCHED_WRITES, divergence
from quixstreams import Application

broker, predictions, actions, output, form = sys.argv[1:]
app = Application(
    broker_address=broker,
    consumer_group=output,
    auto_offset_reset="earliest",
    use_changelog_topics=form == "strongest",
    processing_guarantee="exactly-once" if form == "strongest" else "at-least-once",
    consumer_extra_config=BATCHED_READS,
    producer_extra_config=BATCHED_WRITES,
    loglevel="WARNING",
)


def join(event, state):
    waiting = state.get("waiting", {})
    step = str(event["step"])
    other = waiting.pop(step, None)
    if other is None:
        waiting[step] = event
    state.set("waiting", waiting)
    return other and divergence(other, event)


events = app.dataframe(app.topic(predictions)).concat(app.dataframe(app.topic(actions)))
events.apply(join, stateful=True).filter(bool).to_topic(app.topic(output))
# `concat` turns on a buffer that orders the topics by time, which this join has no need of.
app._dataframe_registry._requires_time_alignment = False
gc.disable()
app.run()
