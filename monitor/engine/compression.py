"""Halves the entries of a shard that has very many sessions. This is a stored format: see `store.VERSION`.

One entry repeats little of itself, and much of the others: labels, the names of tools, and the leading bytes of times.
So LZ4 is given a dictionary, which is made once from a few of the shard's sessions and is an entry too.
"""

from collections.abc import Iterable
from heapq import nlargest
from operator import attrgetter

import lz4.block
import msgspec

from monitor.core.session import SessionState
from monitor.engine.entries import Entries

_KEY = b"dictionary"
_MARK = b"\xc1"  # no MessagePack starts with it
_SAMPLES, _MOST_BYTES = 12, 4096  # LZ4 reads the dictionary anew for each entry
_RECORD = (
    b'{"session_id":"","agent":"","domain":"","step":0,"action":"","args":{"":""},"model_id":"","confidence":0.,"ts":'
)


class Compressor:
    def __init__(self, entries: Entries) -> None:
        self.dictionary = entries.stored.get(_KEY)
        self._entries = entries

    def learn(self, sessions: Iterable[SessionState]) -> None:
        """The dictionary outlives these sessions, so it holds neither their arguments nor their reviews."""
        parts = [
            (each.clock, each.labels, each.standing.causes, each.standing.shown, each.named and each.named.operations)
            for each in nlargest(_SAMPLES, sessions, key=attrgetter("pairing.actions"))
        ]
        self.dictionary = _RECORD + msgspec.msgpack.encode(parts)[:_MOST_BYTES]
        self._entries.write(_KEY, self.dictionary)

    def forget(self) -> None:
        """No entry is left that needs the dictionary."""
        self.dictionary = None
        self._entries.delete(_KEY)

    def compress(self, entry: bytearray) -> bytes:
        return bytes(entry) if self.dictionary is None else _MARK + lz4.block.compress(entry, dict=self.dictionary)

    def expand(self, stored: bytes) -> bytes:
        return lz4.block.decompress(stored[1:], dict=self.dictionary) if stored.startswith(_MARK) else stored
