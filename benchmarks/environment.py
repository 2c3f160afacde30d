"""The peers' own virtual environment, made once for each version of their requirements."""

import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.report import progress
from monitor.errors import DivmonError

REQUIREMENTS = Path(__file__).with_name("contenders") / "requirements.txt"


@cache
def peers_python() -> Path:
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "divmon-benchmarks", digest)
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        progress(f"installing the peers in {folder}")
        try:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "-qq", "-r", REQUIREMENTS], check=True, stdout=sys.stderr)
        except subprocess.CalledProcessError:
            raise DivmonError("cannot install the peers (see above); --only worker,read,faust needs none") from None
        complete.touch()
    return python


def pinned(package: str) -> str:
    lines = REQUIREMENTS.read_text().splitlines()
    return next(line.partition("==")[2] for line in lines if line.startswith(package))
