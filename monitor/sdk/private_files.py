"""Files that hold a user's values, and that threads and processes share. It imports nothing that is slow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FilePath = str | os.PathLike[str]


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`: a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


@contextmanager
def locked(path: FilePath, wait: bool = True, mode: int = 0o600) -> Iterator[None]:
    """Among threads and processes alike. Without `wait`, it raises `BlockingIOError` if another has the lock."""
    import fcntl  # Windows has none, and the rest of the SDK works there

    with open(os.open(path, os.O_RDWR | os.O_CREAT, mode)) as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing alone would leave it with a child that was forked meanwhile


def replace(path: FilePath, data: bytes, durable: bool = True) -> None:
    """Readers see the old file or the new one, with the old one's mode; if `durable`, even after a power cut."""
    draft = beside(path, "new")
    with suppress(FileNotFoundError):
        os.unlink(draft)
    with open(draft, "xb", opener=open_private) as file:
        with suppress(FileNotFoundError):
            os.chmod(draft, os.stat(path).st_mode)
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.replace(draft, path)


def beside(path: FilePath, ending: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{ending}")
