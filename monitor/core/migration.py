"""Opens sessions as earlier releases stored them: state formats 1 and 2, and snapshot format 1.

Those kept a session's fields in one flat list, or by name in a snapshot. Their collections are read as today's are.
"""

from math import inf
from typing import Any

import msgspec

from monitor.core.clock import Clock
from monitor.core.flags.flagger import with_flag
from monitor.core.judging.plan_names import upgraded
from monitor.core.packing import Collections
from monitor.core.pairing import repeats
from monitor.core.records.flags import Evidence, FailureMode, Flag
from monitor.core.session import (
    HALTING,
    Account,
    Cause,
    Confidences,
    FlagState,
    LatestLabels,
    Pairing,
    ReorderBuffer,
    Seen,
    SessionState,
)

# In the order in which they were stored, each with the value that it has where it is left out.
_FIELDS: dict[str, Any] = {
    "newest": -inf, "newest_arrival": 0.0, "last_arrival": 0.0, "late": -inf, "ends": inf, "due": -inf,
    "agent": None, "domain": None, "model_id": None,
    "predictions": 0, "actions": 0, "planned": 0, "relabelled": 0, "buffered": 0,
    "seen_predictions": b"", "seen_actions": b"", "seen_receipts": b"",
    "stated": 0, "stated_sum": 0.0, "misses": 0, "log_evidence": None,
    "modeled": False, "humble": False, "refuted": False, "verdict": None, "severity": "none", "signature_id": None,
    "announced": None, "divergences": 0, "receipts": 0, "evidence": {},
    # State format 2 added these.
    "started": None, "version": None, "revision": 0, "raised": 0, "flag": None, "flag_expires": -inf,
    "seen_earlier": b"", "humble_next": False,
    "named_tools": None, "named_targets": b"", "unsearched": (), "history": None,
}  # fmt: skip
_OLD_WIDTH = 8  # of a fingerprint


def from_state(values: list[Any], open_predictions: int) -> SessionState:
    """Without its collections, of which it needs only the number of open predictions."""
    old = _FIELDS | dict(zip(_FIELDS, values, strict=False))
    if len(values) < len(_FIELDS) and old["newest"] > -inf:
        # Format 1 did not keep a session's start, nor what its settled predictions had named.
        old["started"], old["named_tools"] = old["newest"], [] if old["predictions"] == open_predictions else None
    return _session(old)


def from_snapshot(core: dict[str, Any]) -> tuple[SessionState, Collections]:
    if unknown := core["state"].keys() - _FIELDS.keys():
        raise msgspec.ValidationError(f"it has the unknown field {min(unknown)}")
    rows = (
        (),
        [_event(row, is_action=False) for row in core.get("open_predictions", ())],
        core.get("diverged", ()),
        [_event(row, is_action=True) for row in core.get("unpaired_actions", ())],
        core.get("scope") and msgspec.msgpack.encode(core["scope"]),
        core.get("early", ()),
        [_event(row, is_action=False) for row in core.get("displaced", ())],
    )
    return _session(_FIELDS | core["state"]), msgspec.convert(rows, Collections)


def _event(row: tuple[dict[str, Any], bytes], is_action: bool) -> tuple[Any, ...]:
    get, args = row[0].get, row[1]
    said = get("ts", 0.0), *map(get, ("agent", "domain", "model_id", "action", "step", "id"))
    own = (get("due", 0.0), get("unexplained", False)) if is_action else (get("confidence"), get("exact"))
    return said, args, get("ordinal", 0), own, [*map(get, ("version", "trace_id", "effect", "targets"))]


def _session(old: dict[str, Any]) -> SessionState:
    def some(*names: str) -> list[Any]:
        return [old[name] for name in names]

    seen = [_narrowed(each) for each in some("seen_predictions", "seen_actions", "seen_receipts", "seen_earlier")]
    return SessionState(
        Clock(*some("newest_arrival", "started", "newest", "due", "ends", "late")),
        Seen(seen[0], seen[1], seen[2], bytes(seen[3])),
        LatestLabels(*some("agent", "domain", "model_id", "version")),
        Pairing(*some("predictions", "actions", "planned")),
        Account(*some("modeled", "humble", "humble_next", "receipts", "divergences")),
        Confidences(*some("stated", "stated_sum", "misses", "log_evidence")),
        _standing(old),
        ReorderBuffer(*some("last_arrival", "buffered")),
        None if old["newest"] == -inf else upgraded(*some("named_tools", "named_targets", "unsearched")),
    )


def _standing(old: dict[str, Any]) -> FlagState:
    standing = FlagState(old["revision"], old["severity"], old["signature_id"], raised=old["raised"])
    standing.expires, standing.verdict, standing.announced = old["flag_expires"], old["verdict"], old["announced"]
    standing.refuted, standing.evidence = old["refuted"], msgspec.convert(old["evidence"], dict[FailureMode, Evidence])
    if old["flag"] is not None:
        return with_flag(standing, msgspec.convert(old["flag"], Flag))
    if standing.severity in HALTING:  # format 1 kept no flag
        standing.causes = (Cause(standing.signature_id, (), None),)
    return standing


def _narrowed(fingerprints: bytes) -> bytearray:
    starts = range(0, len(fingerprints), _OLD_WIDTH)
    return bytearray().join(fingerprints[start : start + repeats.WIDTH] for start in starts)
