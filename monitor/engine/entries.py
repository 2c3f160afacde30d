"""A shard's state: bytes by key, and which of them have changed."""

from collections.abc import Iterator, Mapping
from itertools import takewhile

import msgspec

# A session's id, or bytes for an entry of any other kind.
Key = str | bytes
Changes = dict[Key, bytes | None]  # None is a deletion

_encode = msgspec.msgpack.Encoder().encode


class Entries:
    """They are kept in the order of their last writes, so that the stalest are found without an index."""

    def __init__(self) -> None:
        self.stored: dict[Key | int, bytes] = {}  # a number is a mark
        self.size = 0  # about what they take when encoded
        self._changes: Changes = {}

    def __iter__(self) -> Iterator[tuple[Key, bytes]]:
        return ((key, value) for key, value in self.stored.items() if not isinstance(key, int))

    def under(self, prefix: bytes) -> dict[bytes, bytes]:
        return {key: value for key, value in self if isinstance(key, bytes) and key.startswith(prefix)}

    def write(self, key: Key, value: bytes) -> bool:
        """Returns whether the key is new."""
        before = self.stored.pop(key, None)
        self.size += len(value) + len(_encode(key)) if before is None else len(value) - len(before)
        self.stored[key] = self._changes[key] = value
        return before is None

    def delete(self, key: Key) -> None:
        if (before := self.stored.pop(key, None)) is not None:
            self.size -= len(before) + len(_encode(key))
            self._changes[key] = None

    def update(self, changes: Mapping[Key, bytes | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.delete(key)
            else:
                self.write(key, value)

    @property
    def changed(self) -> bool:
        return bool(self._changes)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, {}
        return changes

    def mark(self, number: int) -> None:
        """Put a mark after all that has been written."""
        self.stored[number] = b""

    def renew(self, through: int) -> None:
        """Write again all that precedes a mark, and drop the marks up to it."""
        stale = [*takewhile(lambda key: key != through, self.stored), through]
        for key in stale:
            value = self.stored.pop(key)
            if not isinstance(key, int):
                self.stored[key] = self._changes[key] = value
