"""The architecture page's path of one event, against a trace of a real worker."""

import json
import re
import signal
import sys
import time
from pathlib import Path

from monitor.broker.writer import write_records
from tests.broker import traced
from tests.faults.audit import values
from tests.processes import until

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "architecture.md"


def documented():
    """The files and folders of each row."""
    table = PAGE.read_text().partition("## One event's path")[2].partition("\n## ")[0]
    return [re.findall("`(.*?)`", cell) for cell in re.findall(r"(?m)^\| \d+ \|(.*?)\|", table)]


def trace_of_an_action(cluster, worker, session_id):
    def send(stream, path, **fields):
        record = {"session_id": session_id, "ts": time.time(), "step": 1, "action": "read_file", "args": {"path": path}}
        write_records(cluster, stream, [(session_id, json.dumps(record | fields).encode())])

    def has(role):
        return any(record["session_id"] == session_id for record in values(cluster, role))

    send("predictions", "a.py")
    until(lambda: has("flags"))
    before = len(worker.output)
    worker.send_signal(signal.SIGUSR1)
    until(lambda: "tracing" in worker.output[before:])
    send("actions", "b.py", id=traced.MARK)
    until(lambda: has("signatures"))
    return re.findall("traced: (.*)", worker.output[before:])


def test_an_action_passes_through_just_the_documented_files_in_their_order(cluster, processes):
    worker = processes.worker(cluster, command=[sys.executable, traced.__file__])
    # A worker that has fallen behind, as on a busy machine, does not keep records in its journal.
    traces = (trace_of_an_action(cluster, worker, f"s{attempt}") for attempt in range(5))
    files = next(files for files in traces if "stream/state/changelog.py" in files)

    rows = {place: number for number, row in enumerate(documented()) for place in row}
    places = [next((place for place in rows if file.startswith(place)), file) for file in files]
    # Only a broker without topic ids needs the checksum of the last record read.
    assert {*places, "stream/state/offsets.py"} == rows.keys()
    assert places == sorted(places, key=rows.get)
