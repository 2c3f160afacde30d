"""Files of baselines: the indented JSON array that `divmon learn` writes, or the JSON Lines of `divmon export`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from monitor.core.judging.baseline import Baseline, Baselines, decode
from monitor.core.rules import Rules
from monitor.errors import DivmonError


def load_baselines(rules: Rules) -> Baselines:
    """The baselines in the file that `rules` names, or none."""
    return Baselines(() if rules.baseline is None else read_file(rules.baseline))


def read_file(path: str) -> list[Baseline]:
    try:
        data = Path(path).read_bytes()
        data = data.decode(json.detect_encoding(data)).strip().encode()  # PowerShell and Notepad may save UTF-16
        if data.startswith(b"["):
            return [decode(item) for item in msgspec.json.decode(data, type=list[msgspec.Raw])]
        return [decode(line) for line in data.splitlines() if line.strip()]
    except OSError as error:
        raise DivmonError(f"cannot read the baseline file {path}: {error.strerror}") from None
    except UnicodeError:
        raise DivmonError(f"cannot use the baseline file {path}: it is not text in UTF-8 or UTF-16") from None
    except (DivmonError, msgspec.DecodeError, RecursionError) as error:
        raise DivmonError(f"cannot use the baseline file {path}: {error}") from None


def write_file(path: str, baselines: Sequence[Baseline]) -> None:
    """A new file is for this user alone, since it holds targets."""
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(baselines), indent=1) + b"\n")
    except OSError as error:
        raise DivmonError(f"cannot write {path}: {error.strerror}") from None
