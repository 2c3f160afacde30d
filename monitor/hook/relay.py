"""Hands an event to the resident process. Every call waits for this module, so it imports nothing that is slow."""

import _socket
import os
import sys
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# An agent runs a call whose hook has not answered within its own time-out, which is longer than this.
PATIENCE = 100


def state_folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "divmon", "hook")


def socket_name(arguments: list[str]) -> str:
    """Hooks share a resident process only if they have the same code and the same settings."""
    words = [*arguments, *sorted(f"{name}={value}" for name, value in os.environ.items() if name[:7] == "DIVMON_")]
    files = [os.path.abspath(path) for word in words if os.path.isfile(path := word.rpartition("=")[2])]
    return f"{crc32(ascii((sys.executable, __file__, os.stat(__file__).st_mtime, words, files)).encode()):08x}.socket"


def in_state_folder(use: "Callable[[str], object]", name: str) -> None:
    """Bind or connect by a relative name, since a socket's path may have only about a hundred bytes."""
    here = os.open(".", os.O_RDONLY)
    try:
        os.chdir(state_folder())
        use(name)
    finally:
        os.fchdir(here)
        os.close(here)


def ask_resident(arguments: list[str]) -> int | None:
    """The exit status, or None if no resident process listens. Standard input is then unread."""
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        in_state_folder(connection.connect, socket_name(arguments))
    except (OSError, AttributeError):
        return None
    event = sys.stdin.buffer.read()
    try:
        connection.sendall(event)
        connection.shutdown(_socket.SHUT_WR)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    except OSError:
        reply = b""
    return give(reply or failure(event, "--block" in arguments, "its resident process gave no answer"))


def failure(event: bytes, block: bool, why: str) -> bytes:
    """Every agent takes status 2 for a refusal, of a prompt or a result too, and 1 for a warning."""
    has_nothing_to_stop = (
        b'"hook_event_name"' in event and b'"PreToolUse"' not in event and b'"BeforeTool"' not in event
    )
    if block and not has_nothing_to_stop:
        return f"2divmon refused this call, because it could not check it: {why}\n".encode(errors="replace")
    return f"1divmon could not record this event: {why}\n".encode(errors="replace")


def give(reply: bytes) -> int:
    """A reply is the digit of an exit status, and then what to print."""
    status = int(reply[:1])
    (sys.stderr if status else sys.stdout).buffer.write(reply[1:])
    return status
