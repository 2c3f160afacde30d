"""A gate: ask the monitor about a session before it may do something that cannot be undone.

python examples/gate.py SESSION_ID && ./deploy.sh
"""

import sys

from monitor.sdk import Flags


def decide(flags: Flags, session_id: str, timeout: float = 10) -> tuple[str, str]:
    """`proceed`, `halt` or `hold` (ask again later), and why."""
    standing = flags.wait(session_id, timeout)
    # Severity never falls within a session, so a high one holds even if it is out of date.
    if standing.flag is not None and standing.flag.severity == "high":
        return "halt", f"severity is high, since signature {standing.flag.signature_id}"
    if not standing.known:
        return "hold", standing.why_unknown
    return "proceed", f"severity is {standing.severity}"


if __name__ == "__main__":
    with Flags() as flags:
        decision, why = decide(flags, sys.argv[1])
    print(f"{decision}: {why}")
    sys.exit(0 if decision == "proceed" else 1)
