"""Runs `divmon`. From each SIGUSR1 on, it prints each file of the package when that first handles a marked record.

A function handles the record if an argument or its result is the record, or a plain collection that holds it, in any
form: bytes, an event or a signature.
"""

import signal
import sys
from pathlib import Path

import monitor
from monitor.cli import main

MARK = "the-traced-action"
PACKAGE = f"{Path(monitor.__file__).parent}/"
printed = set()


def holds_mark(value, depth=5):
    if isinstance(value, bytes | bytearray | memoryview):
        return MARK.encode() in bytes(value)
    if isinstance(value, dict | list | tuple):
        return depth and any(
            holds_mark(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    if any(getattr(value, name, None) == MARK for name in ("id", "action_id")):
        return True
    return depth and any(holds_mark(getattr(value, name, None), depth - 1) for name in ("value", "records", "data"))


def trace(frame, event, result):
    file = frame.f_code.co_filename
    if event in ("call", "return") and file.startswith(PACKAGE) and file not in printed:
        given = [value for name, value in frame.f_locals.items() if name != "self"]
        if holds_mark(given if event == "call" else result):
            printed.add(file)
            print("traced:", file.removeprefix(PACKAGE), flush=True)


def start(*_):
    printed.clear()
    print("tracing", flush=True)
    sys.setprofile(trace)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, start)
    sys.exit(main())
