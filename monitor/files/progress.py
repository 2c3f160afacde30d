"""What a command that reads files says while it works."""

import os
import sys
from typing import Any

from monitor.terminal import printable


class ProgressBar:
    """If it is `shown`, it draws a bar for somebody who is watching, and if it also `warns`, it names problems."""

    def __init__(self, shown: bool = False, warns: bool = True) -> None:
        self._shown, self._warns = shown, shown and warns
        self._bar: Any = None

    def stage(self, title: str, total: int | None, unit: str) -> None:
        self.close()
        if self._shown and sys.stderr.isatty():
            from tqdm import tqdm

            # A terminal that reports no size would get no bar.
            columns, rows = os.get_terminal_size(sys.stderr.fileno())
            size: dict[str, Any] = {"ncols": (columns or 80) - 1, "nrows": rows or 24}
            self._bar = tqdm(desc=title, total=total, unit=unit, unit_scale=True, leave=False, **size)

    def advance(self, amount: int) -> None:
        if self._bar is not None:
            self._bar.update(amount)

    def warn(self, messages: list[str]) -> None:
        if self._warns:
            sys.stderr.write("".join(f"divmon: {printable(message)}\n" for message in messages))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
