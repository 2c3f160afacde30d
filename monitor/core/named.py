"""The part of a session's state that judging writes: what its plans have named. It is stored, by position."""

from msgspec import Struct, field


class Planned(Struct, array_like=True, gc=False):
    """What the predictions of one operation say together."""

    acts: bool = False  # any of them does
    open: bool = False  # any of them names no target
    placeholders: set[str] = set()  # the arguments that any leaves open in so many words
    addressed: dict[str, str] = {}  # those in which any names a target, with its kind
    fixed: set[str] | None = None  # those for which all name a choice or an amount; None before the first
    amounts: dict[str, int] = {}  # the largest of each


class Named(Struct, array_like=True, gc=False):
    """Of the predictions that are settled, or of earlier turns."""

    planned: bool = False  # an earlier turn stated a plan, even an empty one
    known: bool = True  # False if it named too many operations, or began in a format that did not keep them
    digests: bytearray = field(default_factory=bytearray)  # eight bytes for each target and choice, oldest first
    # Few sessions are ever asked what their predictions named, so the latest are kept as they are until one is: for
    # each, its agent, tool and arguments as MessagePack.
    unread: bytearray = field(default_factory=bytearray)
    unread_count: int = 0
    operations: dict[str, dict[str, Planned]] = {}  # by name, then by the host's prefix
