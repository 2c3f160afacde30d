"""A port in use is found before anything is started, while the message can still be plain."""

import socket

from monitor.errors import DivmonError


def require_free(host: str, port: int, remedy: str) -> int:
    """Return `port`, or a free one if it is 0."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return int(server.getsockname()[1])
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0].lower()
        raise DivmonError(f"cannot listen on {host}:{port}: {cause}; {remedy}") from None
