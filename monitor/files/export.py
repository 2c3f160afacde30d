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


def _inputs(settings: Settings, since: float | None) -> Iterator[tuple[Role, bytes | None]]:
    """A session that `since` cuts in two would replay to false divergences, so its earlier records are added."""
    decoder, sessions = Decoder(settings.rules), set[int]()
    with Reader(settings.cluster, INPUTS, "beginning" if since is None else since) as reader:
        reader.require_topics()
        starts = reader.positions()
        for role, session_id, line in _lines(decoder, reader, reader.opening_ends):
            yield role, line
            if since is not None and session_id:
                sessions.add(hash(session_id))
    if since is not None and sessions:
        with Reader(settings.cluster, INPUTS, since - settings.rules.session_ttl) as reader:
            yield from ((role, line) for role, own, line in _lines(decoder, reader, starts) if hash(own) in sessions)


def _lines(decoder: Decoder, reader: Reader, ends: Offsets) -> Iterator[tuple[Role, str, bytes | None]]:
    for batch in reader.backlog(ends=ends):
        for role in INPUTS:
            records = [record for record in batch if record.role == role]
            sessions, times = decoder.places(cast(Stream, role), [record.value or b"null" for record in records])
            for record, session_id, ts in zip(records, sessions, times, strict=True):
                yield role, session_id, _line(record, untimed=not ts)


def export(folder: Path, settings: Settings, since: float | None = None) -> Exported:
    """No file is replaced unless all could be written. The files are for this user alone: they hold arguments."""
    written, not_objects, unread = Counter[Role](), 0, list[str]()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as replacing, ExitStack() as compressing:
            files = {role: replacing.enter_context(_replacing(folder / name)) for role, name in _FILES.items()}
            for role in INPUTS:
                packed = gzip.GzipFile("", "wb", 3, files[role], mtime=0)
                files[role] = compressing.enter_context(BufferedWriter(packed, 1 << 20))
            for role, line in _inputs(settings, since):
                not_objects += line is None
                written[role] += line is not None
                files[role].write(line or b"")
            for role in _FILES.keys() - set(INPUTS):
                try:
                    values = _values(settings.cluster, role)
                except Forbidden as error:
                    values = []
                    unread.append(str(error))
                files[role].writelines(value.translate(_ONE_LINE) + b"\n" for value in values)
                written[role] = len(values)
    except OSError as error:
        raise DivmonError(f"cannot write to the folder {folder}: {error.strerror}") from None
    return Exported(written, not_objects, sorted(unread))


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
