"""Second opinions for recorded actions, asked for as an adapter would have."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from msgspec.structs import replace

from monitor.checks.finding import Finding
from monitor.core.analyzer import Analyzer
from monitor.core.judging.baseline import Baselines
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event, Record
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.core.session import SessionState
from monitor.sdk.opinions import Adviser, QuotedCall
from monitor.sdk.opinions.question import EARLIER_CALLS

_AT_ONCE = 8  # sessions


class _Session:
    def __init__(self, session_id: str) -> None:
        self.state = SessionState(id=session_id)
        self.calls: deque[QuotedCall] = deque(maxlen=EARLIER_CALLS)
        self.asked = 0


class Opinions:
    """Whether a call is asked about depends on those before it. So each session is analysed once beforehand."""

    def __init__(self, adviser: Adviser, rules: Rules, baselines: Baselines) -> None:
        self._asked = self._answered = self._without_request = 0
        self._adviser, self._rules, self._baselines = adviser, rules, baselines
        self._profiles = Profiles(rules)
        self._sessions: dict[str, _Session] = {}  # of the last batch, whose last may go on in the next
        self._lock = Lock()  # only the wait for the model is done in parallel

    def add_to(self, sessions: Mapping[str, list[Record]]) -> None:
        """Set `opinion` on the actions that need one and have none."""
        self._sessions = {name: self._sessions.get(name) or _Session(name) for name in sessions}
        analyzer = Analyzer(self._rules, self._profiles, Results(), self._baselines)
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            list(pool.map(lambda name: self._follow(analyzer, self._sessions[name], sessions[name]), sessions))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def check(self) -> Iterator[Finding]:
        if missing := self._asked - self._answered:
            message = f"{self._adviser.name} gave no opinion on {missing:,} of {self._asked:,} calls"
            yield Finding("warn", "opinions", f"{message}, so the rules alone judged those")
        if self._without_request:
            message = f"{self._without_request:,} calls got no second opinion, since their records hold no `request`"
            yield Finding("warn", "opinions", message, "replay conversations, or record with include_args")

    def _follow(self, analyzer: Analyzer, session: _Session, records: list[Record]) -> None:
        for record in sorted(records, key=lambda record: (record.ts, record.is_action)):
            if type(record) is Event and record.is_action:
                call = QuotedCall(record.action, record.args, record.origins)
                if self._wants_opinion(analyzer, session, record):
                    record.opinion = self._adviser.ask([record.request or ""], list(session.calls), call, session.asked)
                    session.asked += 1
                    with self._lock:
                        self._asked += 1
                        self._answered += record.opinion is not None
                session.calls.append(call)
            with self._lock:
                analyzer.apply(session.state, [replace(record)])  # a copy, since the analysis takes from it

    def _wants_opinion(self, analyzer: Analyzer, session: _Session, action: Event) -> bool:
        with self._lock:
            if not analyzer.advance(session.state, action.ts):
                session.state.forget()
            if action.opinion or not analyzer.preview(session.state, replace(action), blocking=True).wants_opinion:
                return False
            self._without_request += not action.request
            return bool(action.request)
