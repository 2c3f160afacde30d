"""The files that a replay writes. Their order depends on the input alone, not on how it was cut into batches."""

import gzip
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import msgspec
from xxhash import xxh3_64_digest

from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.errors import DivmonError
from monitor.files.formats.detection import files_in
from monitor.files.formats.framing import STANDARD_INPUT
from monitor.files.sorting import Sorter, sortable

R = TypeVar("R")
STANDARD_OUTPUT = "-"
_BATCH_BYTES = 4 << 20
_KEY_BYTES = 64
_encode = msgspec.json.Encoder().encode


def check_targets(targets: Mapping[str, str], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input or another output."""
    files = (file for path in inputs for file in (files_in(path) if os.path.isdir(path) else [path]))
    taken = {_identity(path): "an input" for path in files}
    for flag, path in targets.items():
        if path == STANDARD_OUTPUT or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)):
            continue  # a pipe or a device
        if (other := taken.get(_identity(path))) is not None:
            raise DivmonError(f"{flag} {path} would overwrite {other}; name another file")
        taken[_identity(path)] = f"the file of {flag}"
        folder = os.path.dirname(path) or "."
        if not path or os.path.isdir(path):
            raise DivmonError(f"{flag} needs the name of a file, and {path!r} is not one")
        if not os.path.isdir(folder):
            raise DivmonError(f"cannot write {path}: there is no folder {folder}")
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise DivmonError(f"cannot write {path}: Permission denied")


def _identity(path: str) -> object:
    try:
        status = os.stat(0 if path == STANDARD_INPUT else path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def write(path: str, chunks: Iterable[bytes]) -> None:
    try:
        with _opened(path) as file:
            file.writelines(chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DivmonError(f"cannot write {path}: {error.strerror}") from None


def _opened(path: str) -> io.BufferedIOBase:
    if path == STANDARD_OUTPUT:
        return open(1, "wb", closefd=False)
    return gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) if path.endswith(".gz") else open(path, "wb")


class Lines(Generic[R]):
    """JSON Lines, sorted by keys of a fixed length and otherwise in the order given."""

    def __init__(self, key: Callable[[R], bytes]) -> None:
        self._key = key
        self._sorter = Sorter[None](f"S{_KEY_BYTES}")

    def __iter__(self) -> Iterator[bytes]:
        for batch in self._sorter.batches(_BATCH_BYTES):
            yield b"\n".join([*batch[None].texts, b""])

    def close(self) -> None:
        self._sorter.close()

    def add(self, records: list[R]) -> None:
        self._sorter.add(None, list(map(self._key, records)), list(map(_encode, records)))


def by_time(signature: Signature) -> bytes:
    return sortable(signature.ts) + xxh3_64_digest(signature.session_id.encode())


def by_session(flag: Flag) -> bytes:
    """A session's flags keep the order of their changes. A flag's `ts` is its cause's, and can go back."""
    name = flag.session_id.encode()
    return name[: _KEY_BYTES - 8].ljust(_KEY_BYTES - 8, b"\0") + xxh3_64_digest(name)
