"""The HTML report: every resource in one file. The browser unpacks those that the page in view needs."""

import gzip
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from os import PathLike
from pathlib import Path

import msgspec

from monitor.core.results import Results
from monitor.files.replay import Findings
from monitor.stats.tally import Tally
from monitor.terminal import printable
from monitor.web.document import check_trace_url, document, policy
from monitor.web.views.fleet import FleetView
from monitor.web.views.groups import groups
from monitor.web.views.snapshot import Story, fleet, left_out
from monitor.wording import counted, percent


class Report:
    """Give it each batch of a replay's results, then render it."""

    def __init__(self, trace_url: str | None = None) -> None:
        check_trace_url(trace_url)
        self._trace_url = trace_url
        self._view = FleetView(replayed=True)

    def add(self, results: Results) -> None:
        self._view.add(signatures=results.signatures, flags=results.flags)
        self._view.calls.add(Tally.of(results.outcomes))

    def render(self, findings: Findings, sources: Iterable[str | PathLike[str]]) -> str:
        view = self._view
        view.totals = findings.totals
        view.add(drifts=findings.drifts)
        sessions = list(view.sessions)
        kinds, calls = view.calls.of([session.id for session in sessions])
        stories = list(map(Story.of, sessions, calls))
        resources = {
            "fleet": fleet(view, findings=findings.checks),
            "groups": groups(view.sessions),
            "rows": [story.row for story in stories],
            "stories": {"kinds": kinds, "stories": stories},
        }
        site = {
            "trace_url": self._trace_url,
            "sources": [Path(source).name for source in sources],
            "sessions": findings.sessions,
            "rejected": findings.rejected,
            "has_values": any(each.arguments or each.request for one in sessions for each in one.signatures),
            "left_out": left_out(view),
        }
        head = f'<meta http-equiv="Content-Security-Policy" content="{policy("report")}">'
        packed = "\n".join(_packed(*resource) for resource in resources.items())
        return document("report", site, head, self._headline(findings), packed)

    def _headline(self, findings: Findings) -> str:
        """For a reader without JavaScript."""
        figures, sessions = findings.totals.summary().overall, self._view.sessions
        high = sum(session.stopped for session in sessions) + sum(n for _, n in left_out(self._view)["high"])
        said = [f"{each.message}; {each.remedy}" for each in findings.checks]
        rate = f"{percent(figures.surprise_rate)}: {figures.surprises:,} of {counted(figures.judged, 'action')}"
        said.append(f"Surprise rate {rate}. High: {counted(high, 'session')}.")
        return "".join(f"<p>{escape(printable(each))}</p>" for each in said)


def _packed(name: str, value: object) -> str:
    text = b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=1, mtime=0)).decode()
    return f'<script type="application/gzip" id="packed-{name}">{text}</script>'
