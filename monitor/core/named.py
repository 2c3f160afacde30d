"""The part of a session's state that judging writes: what its plans have named. This is a stored format."""

from msgspec import Struct


class UnreadCall(Struct, frozen=True, array_like=True, gc=False):
    """A settled prediction. Few sessions are ever asked what theirs named, so they are read only when one is."""

    agent: str
    action: str
    args: bytes


class Named(Struct, array_like=True, gc=False):
    """Of the predictions that are settled or of earlier turns. It is stored by position: add a new field last."""

    planned: bool = False  # there are such predictions, or an earlier turn stated an empty plan
    known: bool = True  # False if the session began in a format that did not keep this
    digests: bytes = b""  # eight bytes for each fact that they state, oldest first
    unread: tuple[UnreadCall, ...] = ()  # what these state is not among the digests yet
