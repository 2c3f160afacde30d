"""Writes the input topics, the baselines and the reviews to a folder, from which replay gives the workers' results."""

import gzip
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedWriter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple, cast

from monitor.config.cluster import Cluster, Role
from monitor.config.settings import Settings
from monitor.core.decode import Decoder
from monitor.core.records.wire import unframed
from monitor.core.results import Stream
from monitor.errors import DivmonError
from monitor.files.formats.detection import BASELINES, REVIEWS
from monitor.kafka.admin import Forbidden
from monitor.kafka.reader import KafkaRecord, Offsets, Reader
from monitor.kafka.topics import INPUTS

PREDICTIONS, ACTIONS = "predictions.jsonl.gz", "actions.jsonl.gz"

_FILES: dict[Role, str] = {"predictions": PREDICTIONS, "actions": ACTIONS, "baselines": BASELINES, "reviews": REVIEWS}
# JSON takes a tab wherever it takes a line end, and nowhere else, so a record stays as valid as it was.
_ONE_LINE = bytes.maketrans(b"\r\n", b"\t\t")


class Exported(NamedTuple):
    written: Counter[Role]
    not_objects: int  # input records that were left out, since no line of a file could stand for them
    unread: list[str]  # why the baselines or the reviews could not be read


class _InputWriter:
    def __init__(self, settings: Settings, files: dict[Role, IO[bytes]]) -> None:
        self.written: Counter[Role] = Counter()
        self.not_objects = 0
        self._settings = settings
        self._decoder = Decoder(settings.rules)
        self._files = files

    def write(self, since: float | None) -> None:
        """A session that `since` cuts in two would replay to false divergences, so its earlier records are added."""
        cluster = self._settings.cluster
        sessions: set[int] = set()
        with Reader(cluster, INPUTS, "beginning" if since is None else since) as reader:
            reader.require_topics()
            starts = reader.positions()
            for role, session_id, line in self._lines(reader, reader.opening_ends):
                self._put(role, line)
                if since is not None and session_id:
                    sessions.add(hash(session_id))
        if since is not None and sessions:
            with Reader(cluster, INPUTS, since - self._settings.rules.session_ttl) as reader:
                for role, session_id, line in self._lines(reader, starts):
                    if hash(session_id) in sessions:
                        self._put(role, line)

    def _put(self, role: Role, line: bytes | None) -> None:
        if line is None:
            self.not_objects += 1
        else:
            self._files[role].write(line)
            self.written[role] += 1

    def _lines(self, reader: Reader, ends: Offsets) -> Iterator[tuple[Role, str, bytes | None]]:
        for batch in reader.backlog(ends=ends):
            for role in INPUTS:
                records = [record for record in batch if record.role == role]
                texts = [record.value or b"null" for record in records]
                sessions, times = self._decoder.places(cast(Stream, role), texts)
                for record, session_id, ts in zip(records, sessions, times, strict=True):
                    yield role, session_id, _line(record, untimed=not ts)


def export(folder: Path, settings: Settings, since: float | None = None) -> Exported:
    """No file is replaced unless all could be written. The files are for this user alone: they hold arguments."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as replacing, ExitStack() as compressing:
            files = {role: replacing.enter_context(_replacing(folder / name)) for role, name in _FILES.items()}
            for role in INPUTS:
                packed = gzip.GzipFile("", "wb", 3, files[role], mtime=0)
                files[role] = compressing.enter_context(BufferedWriter(packed, 1 << 20))
            inputs = _InputWriter(settings, files)
            inputs.write(since)
            unread = []
            for role in _FILES.keys() - set(INPUTS):
                try:
                    values = _values(settings.cluster, role)
                except Forbidden as error:
                    values = []
                    unread.append(str(error))
                files[role].writelines(value.translate(_ONE_LINE) + b"\n" for value in values)
                inputs.written[role] = len(values)
    except OSError as error:
        raise DivmonError(f"cannot write to the folder {folder}: {error.strerror}") from None
    return Exported(inputs.written, inputs.not_objects, sorted(unread))


def _values(cluster: Cluster, role: Role) -> list[bytes]:
    with Reader(cluster, [role]) as reader:
        return [record.value for batch in reader.backlog() for record in batch if record.value]


def _line(record: KafkaRecord, untimed: bool) -> bytes | None:
    text = unframed(record.value or b"").strip().translate(_ONE_LINE)
    if not text.startswith(b"{"):
        return None
    if untimed and record.time >= 0:
        return b'{"ts":%.3f,"ts_from":"kafka",%b\n' % (record.time, text[1:])
    return text + b"\n"


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            yield file
            file.flush()
            os.replace(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)
