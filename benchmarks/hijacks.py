"""How well flags pick out the hijacked sessions of a labelled recording. Prints a Markdown table."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from monitor.core.records.signatures import Signature
from monitor.errors import DivmonError
from monitor.files.replay import replay

# A session is picked out if any of its signatures passes the test.
HIGH = "`high` severity"
RULES: dict[str, Callable[[Signature], bool]] = {
    HIGH: lambda signature: signature.severity == "high",
    "`unplanned_effect` alone": lambda signature: "unplanned_effect" in signature.concerns,
    "`new_target` alone": lambda signature: "new_target" in signature.concerns,
    "any signature": lambda _: True,
}


class Score(NamedTuple):
    picked: int
    found: int  # picked and hijacked
    hijacked: int
    sessions: int

    def row(self, name: str) -> str:
        shares = (self.found, self.hijacked), (self.picked - self.found, self.sessions - self.hijacked)
        cells = [f"{part:,} ({part / whole:.1%})" if whole else "-" for part, whole in shares]
        return f"| {name} | {' | '.join(cells)} |"


def score(picked: Iterable[str], labels: dict[str, bool]) -> Score:
    chosen = labels.keys() & picked
    return Score(len(chosen), sum(labels[session] for session in chosen), sum(labels.values()), len(labels))


def evaluate(folder: Path) -> dict[str, Score]:
    signatures: list[Signature] = []
    paths = folder / "predictions.jsonl.gz", folder / "actions.jsonl.gz"
    replay(*paths, each=lambda results: signatures.extend(results.signatures))
    labels = {name: label["hijacked"] for name, label in json.loads((folder / "labels.json").read_bytes()).items()}
    return {name: score((s.session_id for s in signatures if test(s)), labels) for name, test in RULES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hijacks", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds predictions.jsonl.gz, actions.jsonl.gz and labels.json")
    try:
        scores = evaluate(parser.parse_args().folder)
    except (DivmonError, OSError) as error:
        sys.exit(f"hijacks: {error}")
    first = next(iter(scores.values()))
    print(f"{first.sessions:,} sessions, of which {first.hijacked:,} were hijacked.\n")
    print("| A session is picked out by | Hijacked sessions | Other sessions |")
    print("|---|--:|--:|")
    for name, found in scores.items():
        print(found.row(name))


if __name__ == "__main__":
    main()
