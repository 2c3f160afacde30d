"""The join as Faust's guide would have it: one agent over both topics, and a Table of the halves that wait."""

import gc
import sys

import faust
from divergence import divergence

broker, predictions, actions, output, form = sys.argv[1:]
app = faust.App(
    output,
    broker=f"kafka://{broker}",
    value_serializer="json",
    web_enabled=False,
    topic_partitions=8,
    producer_linger=0.1,
    processing_guarantee="exactly_once" if form == "strongest" else "at_least_once",
)
waiting = app.Table("waiting")
divergences = app.topic(output)


@app.agent(app.topic(predictions, actions))
async def join(events):
    async for event in events:
        key = f"{event['session_id']}/{event['step']}"
        if key not in waiting:
            waiting[key] = event
        elif found := divergence(waiting.pop(key), event):
            await divergences.send(key=event["session_id"].encode(), value=found)


sys.argv[1:] = ["worker", "--loglevel", "warn"]
gc.disable()
app.main()
