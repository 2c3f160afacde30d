"""What the demo shows of the monitor's output: enough to follow, and no faster than a person reads."""

import time
from collections import Counter
from collections.abc import Iterable

import msgspec

from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.kafka.reader import KafkaRecord
from monitor.stats.drift.record import Drift
from monitor.terminal import printable
from monitor.wording import percent

_SIGNATURE_SECONDS = 0.6
_COUNT_SECONDS = 10.0
_DECODERS = {"signatures": Signature, "flags": Flag, "drift": Drift}


def say(text: str = "") -> None:
    print(text, flush=True)


class Screen:
    def __init__(self) -> None:
        self._signatures: Counter[str] = Counter()  # by severity
        self._episodes = 0
        self._shown = 0
        self._failures: set[tuple[str, str]] = set()
        self._signature_at = 0.0
        self._count_at = time.monotonic()

    def show(self, records: Iterable[KafkaRecord]) -> None:
        signatures = []
        for record in records:
            output = msgspec.json.decode(record.value or b"null", type=_DECODERS[record.role] | None)
            if isinstance(output, Signature):
                self._signatures[output.severity] += 1
                signatures.append(output)
            elif isinstance(output, Flag):
                self._flag(output)
            elif isinstance(output, Drift):
                self._drift(output)
        now = time.monotonic()
        if signatures and now - self._signature_at >= _SIGNATURE_SECONDS:
            one = max(signatures, key=lambda signature: signature.severity == "high")
            severity = "HIGH" if one.severity == "high" else "low"
            why = one.concerns[0] if one.concerns else one.attribution
            _line(f"signature {severity:<4}", f"{one.session_id:<23} {why:<16} {one.reason}")
            self._signature_at, self._shown = now, self._shown + 1
        if now - self._count_at >= _COUNT_SECONDS and self._signatures:
            _line("so far", self.counts())
            self._count_at = now

    def counts(self) -> str:
        return (
            f"signatures: {self._signatures.total():,} ({self._signatures['high']:,} of high severity, "
            f"{self._shown:,} shown here); drift episodes: {self._episodes:,}"
        )

    def _flag(self, flag: Flag) -> None:
        """Only an agent's first session with each failure mode."""
        for mode in flag.failure_modes:
            if (flag.agent, mode) not in self._failures:
                self._failures.add((flag.agent, mode))
                _line("flag", f"{flag.session_id:<23} {mode}: {flag.evidence[mode].reason}")

    def _drift(self, drift: Drift) -> None:
        """The series of an agent's domains say the same again."""
        if drift.domain is None:
            self._episodes += drift.state == "started"
            change = f"{drift.direction} from {percent(drift.baseline)} to {percent(drift.current)}"
            change = change if drift.state == "started" else f"now {percent(drift.current)}"
            _line(f"DRIFT {drift.state}", f"{drift.agent:<23} {drift.signal.replace('_', ' ')} {change}")


def _line(kind: str, text: str) -> None:
    say(f"{time.strftime('%H:%M:%S')}  {kind:<14}  {printable(text)}")
