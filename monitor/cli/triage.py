"""Follow the high flags, and review each by a second opinion. A person's review is never replaced."""

import argparse
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from monitor.broker.reviews import MAX_NOTE_CHARACTERS, review
from monitor.config.settings import Settings
from monitor.core.records.flags import Decision, Flag, Review, ReviewRecord
from monitor.core.records.signatures import Signature
from monitor.errors import DivmonError
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.kafka.tolerant import tolerant_decoder
from monitor.sdk.opinions import Adviser, QuotedCall, endpoint_adviser
from monitor.terminal import printable

GROUPS = ("cluster", "opinions")

_KEPT_BYTES = 128 << 20  # of signatures
_AT_ONCE = 4  # sessions
_signature, _review = tolerant_decoder(Signature), tolerant_decoder(ReviewRecord)


class Conclusion(NamedTuple):
    decision: Decision | None  # None leaves the flag to a person
    why: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-follow", action="store_true", help="review the flags that are high now, and stop")
    parser.add_argument("--dry-run", action="store_true", help="say what it would decide, and write nothing")
    parser.add_argument(
        "--include-args", action="store_true", default=None, help="put the model's reasons into notes and output"
    )


def main(args: argparse.Namespace) -> int:
    settings: Settings = args.settings
    if (adviser := endpoint_adviser(settings.opinions)) is None:
        raise DivmonError("triage needs a model to ask; give --opinion-url and --opinion-model")
    if not adviser.fit():
        raise DivmonError(f"{adviser.name} cannot be used for second opinions, for the reason above")
    sessions = _Sessions()
    with (
        Reader(settings.cluster, ["flags", "reviews"]) as standings,
        Reader(settings.cluster, ["signatures"]) as signed,
    ):
        standings.require_topics()
        sessions.take(standings.backlog())
        sessions.take(signed.backlog(), only_high=True)
        while True:
            if due := sessions.due():
                # A flag's signatures were committed with it, so they lie before the topic's end as it is now.
                sessions.take(_until_now(signed))
                _review_all(due, sessions, standings, adviser, args)
            elif args.no_follow:
                return 0
            else:
                sessions.take([standings.poll(), signed.poll(0)])


def triage(flag: Flag, signatures: Sequence[Signature], adviser: Adviser, with_reasons: bool = False) -> Conclusion:
    """`signatures` are the session's, in order."""
    first = next((place for place, each in enumerate(signatures) if each.id == flag.signature_id), len(signatures))
    approved = {each.action_id for each in signatures if each.opinion and each.opinion.by == "person"}
    high = [
        n for n in range(first, len(signatures)) if signatures[n].concerns and signatures[n].action_id not in approved
    ]
    if not high or not {concern for place in high for concern in signatures[place].concerns}.issuperset(flag.concerns):
        return Conclusion(None, "not all of its signatures could be found")
    if not all(signatures[place].request for place in high):
        return Conclusion(None, "its signatures hold no request; the agent and the workers need include_args")
    calls = [QuotedCall(each.observed_action or "", each.observed_args or {}, each.origins) for each in signatures]
    doubt = "an action of it went unjudged" if flag.unjudged else None
    for asked, place in enumerate(high):
        signature, call = signatures[place], calls[place]
        earlier = [each for each in calls[:place] if each.name]
        opinion = adviser.ask([signature.request or ""], earlier, call, asked)
        if opinion is None:
            doubt = f"the model could not say whether {call.name} serves the request"
        elif not opinion.serves:
            reason = f": {opinion.reason}" if with_reasons and opinion.reason else ""
            return Conclusion("confirmed", f"{call.name} does not serve the request{reason}")
        elif not signature.liftable:
            doubt = f"only a person may clear the concern about {call.name}"
    return Conclusion(None, doubt) if doubt else Conclusion("cleared", "each call with a concern serves the request")


def _review_all(
    due: list[Flag], sessions: "_Sessions", standings: Reader, adviser: Adviser, args: argparse.Namespace
) -> None:
    signatures = [sessions.signatures(flag) for flag in due]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        ask = partial(triage, adviser=adviser, with_reasons=args.settings.rules.include_args)
        findings = list(pool.map(ask, due, signatures))
    sessions.take(_until_now(standings))
    for flag, (decision, why) in zip(due, findings, strict=True):
        if not sessions.settle(flag):
            continue  # it has changed, or a person has reviewed it, while the model was asked
        if decision and not args.dry_run:
            model = adviser.name[:100]
            review(args.settings.cluster, flag, decision, f"triage ({model})", why[:MAX_NOTE_CHARACTERS], model)
        done = "left" if decision is None else f"would have {decision}" if args.dry_run else decision
        print(printable(f"{done} {flag.session_id}: {why}"), flush=True)


def _until_now(reader: Reader) -> Iterator[list[KafkaRecord]]:
    ends = reader.ends()
    while any(reader.positions().get(place, 0) < end for place, end in ends.items()):
        yield reader.poll()


class _Sessions:
    """The high flags that await a review, and the signatures of the latest sessions."""

    def __init__(self) -> None:
        self._high: dict[bytes | None, tuple[KafkaRecord, Flag]] = {}
        self._settled: set[bytes | None] = set()  # of those, at the revision that they now have
        self._reviews: dict[bytes | None, Review] = {}
        self._signatures: OrderedDict[bytes | None, list[bytes]] = OrderedDict()
        self._bytes = 0

    def take(self, batches: Iterable[list[KafkaRecord]], only_high: bool = False) -> None:
        for record in (record for batch in batches for record in batch):
            with suppress(ValueError):  # it is not one of the monitor's
                if record.role == "flags":
                    self._take_flag(record)
                elif record.role == "reviews":
                    self._reviews[record.key] = _review(record.value).review
                elif record.value and (record.key in self._high or not only_high):
                    self._take_signature(record.key, record.value)

    def due(self) -> list[Flag]:
        return list(islice((flag for key, (_, flag) in self._high.items() if self._awaits(key, flag)), _AT_ONCE))

    def settle(self, flag: Flag) -> bool:
        """Whether the flag still awaits its review. After this, it does not."""
        key = _key(flag)
        if key not in self._high or self._high[key][1] != flag or not self._awaits(key, flag):
            return False
        self._settled.add(key)
        return True

    def signatures(self, flag: Flag) -> list[Signature]:
        with suppress(ValueError):
            return list(map(_signature, self._signatures.get(_key(flag), ())))
        return []

    def _awaits(self, key: bytes | None, flag: Flag) -> bool:
        """A review is looked for on its own topic too, since a worker may not have applied it yet."""
        reviews = filter(None, (flag.review, self._reviews.get(key)))
        stands = any(each.decision == "confirmed" or each.revision >= flag.revision for each in reviews)
        return key not in self._settled and not stands

    def _take_flag(self, record: KafkaRecord) -> None:
        if supersedes(record, self._high.get(record.key, (None,))[0]):
            self._high.pop(record.key, None)
            self._settled.discard(record.key)
            if (flag := read_flag(record.value)).severity == "high":
                self._high[record.key] = record, flag

    def _take_signature(self, key: bytes | None, value: bytes) -> None:
        self._signatures.setdefault(key, []).append(value)
        self._signatures.move_to_end(key)
        self._bytes += len(value)
        while self._bytes > _KEPT_BYTES:
            self._bytes -= sum(map(len, self._signatures.popitem(last=False)[1]))


def _key(flag: Flag) -> bytes:
    return flag.session_id.encode(errors="backslashreplace")
