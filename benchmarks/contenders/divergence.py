"""What the peers share. Their comparison is far less than the worker's, and enough for the benchmark's input."""

from typing import Any

Event = dict[str, Any]
# The worker reads and writes in batches of about 130 ms, so the peers' clients may too.
BATCHED_READS = {"fetch.min.bytes": "1000000", "fetch.wait.max.ms": "130"}
BATCHED_WRITES = {"linger.ms": "130"}


def args_differ(predicted: Event, observed: Event) -> bool:
    return predicted != observed and any(observed.get(name) != value for name, value in predicted.items())


def divergence(one: Event, other: Event) -> Event | None:
    """The record to write for the two halves of a pair, in either order; None if they match."""
    prediction, action = (one, other) if "confidence" in one else (other, one)
    if prediction["action"] != action["action"]:
        kind = "different_action"
    elif args_differ(prediction["args"], action["args"]):
        kind = "different_args"
    else:
        return None
    return {
        "session_id": action["session_id"],
        "step": action["step"],
        "ts": action["ts"],
        "agent": prediction["agent"],
        "kind": kind,
        "predicted_action": prediction["action"],
        "observed_action": action["action"],
        "confidence": prediction["confidence"],
    }
