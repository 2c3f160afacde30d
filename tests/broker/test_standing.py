"""What a gate hears of actions that nobody judged, and of a flag that was confirmed."""

import json
import time

from monitor.broker.reviews import review
from monitor.broker.writer import write_records
from monitor.sdk import Flags
from tests.processes import until


def test_unjudged_actions_hold_a_gate_until_cleared_and_a_confirmation_stays(cluster, processes):
    def send(stream, session_id, **fields):
        record = {"session_id": session_id, "ts": time.time(), **fields}
        write_records(cluster, stream, [(session_id, json.dumps(record).encode())])

    processes.worker(cluster, "--grace", 1, "--max-open-events", 2)
    for session_id in ("healthy", "lost", "rejected", "full", "hijacked"):
        send("predictions", session_id, action="read_file", step=1)
    send("predictions", "full", action="read_file", step=2)
    send("actions", "healthy", action="read_file", step=1)
    send("actions", "lost", unjudged="lost")
    send("actions", "rejected", action="pay", ts="yesterday")
    send("actions", "full", action="pay", step=3)
    send("actions", "unmodeled", action="pay")
    send("actions", "hijacked", action="pay", step=1)
    causes = {"lost": "lost", "rejected": "rejected", "full": "rejected", "unmodeled": "unmodeled"}

    with Flags(broker=cluster.broker, prefix=cluster.prefix) as flags:
        assert flags.wait("healthy", 60).severity == "none"
        answers = {session_id: flags.wait(session_id, 60) for session_id in causes}
        assert {each: (answer.severity, answer.flag.unjudged) for each, answer in answers.items()} == {
            each: ("unknown", cause) for each, cause in causes.items()
        }
        review(cluster, answers["lost"].flag, "cleared", "ada")
        until(lambda: flags.get("lost").severity == "none")

        seen = flags.wait("hijacked", 60).flag
        send("actions", "hijacked", action="delete_account")
        until(lambda: flags.get("hijacked").flag.revision > seen.revision)
        made = review(cluster, seen, "confirmed", "ada")
        until(lambda: flags.get("hijacked").flag.review == made)
        send("actions", "hijacked", action="send_email")
        until(lambda: "send_email" in flags.get("hijacked").flag.reason)
        last = flags.get("hijacked").flag
        assert (last.severity, last.review, last.reviews) == ("high", made, (made,))
