"""Markdown on standard output, and progress on standard error."""

import os
import platform
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

MB = 1e6


def spread(values: Iterable[float], form: str = ",.0f") -> str:
    """The median, and after it the lowest and highest if there are several."""
    ordered = sorted(values)
    middle = format(median(ordered), form)
    return middle if len(ordered) == 1 else f"{middle} ({ordered[0]:{form}} to {ordered[-1]:{form}})"


def ratio(above: Iterable[float], below: Iterable[float]) -> str:
    return f"{median(above) / median(below):,.2f}"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> None:
    lines = ["| " + " | ".join(row) + " |" for row in (head, ["---"] * len(head), *rows)]
    print(f"### {title}\n", *lines, f"\n{note}\n" if note else "", sep="\n", flush=True)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def hardware() -> str:
    lines = (Path("/proc/cpuinfo").read_text() + Path("/proc/meminfo").read_text()).splitlines()
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    memory = int(facts["MemTotal"].split()[0]) / 2**20
    return (
        f"{len(os.sched_getaffinity(0))} cores of {facts.get('model name', platform.machine())}, {memory:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}; "
        f"load average at the start {os.getloadavg()[0]:.1f}"
    )
