"""`divmon`, with faults that cannot be caused from outside.

SIGUSR1 makes the next commit time out after the broker has taken it, and SIGUSR2 before. DIVMON_TEST_PATCH sets
constants, as `module.NAME=number,...`, so that a small input meets what otherwise only a large one would.
"""

import os
import signal
from importlib import import_module

from monitor.broker.protocol.producer import TransactionalProducer
from monitor.cli import main

armed = []
commit = TransactionalProducer.end


async def commit_or_time_out(producer):
    fault = armed.pop() if armed else None
    if fault != signal.SIGUSR2:
        await commit(producer)
    if fault:
        raise TimeoutError


if __name__ == "__main__":
    TransactionalProducer.end = commit_or_time_out
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: armed.append(number))
    for patch in filter(None, os.environ.get("DIVMON_TEST_PATCH", "").split(",")):
        target, value = patch.split("=")
        module, _, name = target.rpartition(".")
        getattr(import_module(module), name)
        setattr(import_module(module), name, int(value))
    raise SystemExit(main())
