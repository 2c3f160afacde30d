"""The intake and a shard's span stage, without Kafka between them, and with a clock that is moved by hand."""

import json
from contextlib import closing

from monitor.config.settings import HttpSettings, Settings
from monitor.core.results import Received
from monitor.core.rules import Rules
from monitor.engine.entries import Entries
from monitor.files.formats import framing
from monitor.files.formats.logs import FORMS, LogReader
from monitor.files.progress import ProgressBar
from monitor.ingest.rows import Row
from monitor.ingest.spans import json as otlp_json
from monitor.ingest.spans import protobuf
from monitor.ingest.spans.converter import Converter
from monitor.ingest.spans.nodes import encode_records
from monitor.stream.span_stage import SpanStage
from tests.ingest.bodies import JSON, PROTOBUF, encode

READERS = {JSON: otlp_json.read, PROTOBUF: protobuf.read}


class Intake:
    def __init__(self, content_type=PROTOBUF, rules=None, **http):
        self.content_type = content_type
        self.settings = Settings(rules=rules or Rules(), http=HttpSettings(**http))
        attributes = http.get("otlp_session_attribute"), http.get("otlp_step_attribute")
        self.converter = Converter(self.settings.rules, *attributes)
        self.entries = Entries()
        self.now = 1000.0
        self.values = []
        self.restart()

    def restart(self):
        self.stage = SpanStage(self.settings, self.entries, 8)

    def post(self, body):
        self.converted = self.converter.convert(READERS[self.content_type](body, self.converter.wanted))
        for lasting, fragments in ((True, self.converted.lasting), (False, self.converted.passing)):
            for value in encode_records(lasting, fragments):
                self.stage.add(Received(value), self.now)
        return self.wait(0)

    def send(self, *spans, **options):
        """Returns the actions that come at once."""
        return self.post(encode(spans, self.content_type, **options))

    def wait(self, seconds):
        self.now += seconds
        due = self.stage.next_wake() < self.now
        return self._noted([value for *_, value in self.stage.release(self.now)]) if due else []

    def finish(self):
        """Returns all the actions, and checks that nothing is left behind."""
        for _ in range(3):
            self.wait(10_000)
        assert (list(self.entries), self.stage.waiting) == ([], 0)
        return list(map(json.loads, self.values))

    def _noted(self, values):
        self.values += values
        return list(map(json.loads, values))


def from_file(content):
    """The actions' JSON, the problems and the warnings."""
    values = framing.records(iter([content]), framing.LARGEST_RECORD, "file")
    with closing(LogReader(Rules(), HttpSettings())) as file:
        rows = (
            Row(int(line), "actions", text) for texts, lines in values for text, line in zip(texts, lines, strict=True)
        )
        rows = [*file.add(rows, FORMS[0], "file"), *file.rows(ProgressBar())]
    problems = [(row.line, row.problem) for row in rows if row.problem]
    return [row.text for row in rows if not row.problem], problems, file.warnings()
