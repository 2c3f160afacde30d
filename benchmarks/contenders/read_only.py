"""aiokafka reads both topics and does nothing with the records."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer


async def main(broker: str, predictions: str, actions: str, group: str) -> None:
    options = {"bootstrap_servers": broker, "group_id": group, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(predictions, actions, **options) as consumer:
        read = 0
        while True:
            if fetched := await consumer.getmany(timeout_ms=1000):
                read += sum(map(len, fetched.values()))
                print(read, "read", flush=True)


asyncio.run(main(*sys.argv[1:]))
