"""The HTML report: the data of every page in one file. The browser unpacks it, and draws only the page in view."""

import gzip
from base64 import b64encode
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import msgspec
from markupsafe import Markup

from monitor.core.results import Results
from monitor.files.replay import Findings
from monitor.stats.tally import Tally
from monitor.web.document import check_trace_url, document
from monitor.web.views import pages
from monitor.web.views.fleet import FleetView
from monitor.web.views.lists import SessionRow
from monitor.web.views.snapshot import Snapshot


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
        snapshot, sessions = Snapshot(view), list(view.sessions)
        lists = {
            "agents": [pages.agent_data(snapshot, name) for name in snapshot.agent_names],
            "tools": [pages.tool_data(snapshot, name) for name in snapshot.tool_names],
            "rows": list(map(SessionRow.of, snapshot.queue)),
            "session_ids": pages.session_ids(snapshot),
        }
        kinds, calls = view.calls.of([session.id for session in sessions])
        stories = {"kinds": kinds, "sessions": list(map(pages.session_data, sessions, calls))}
        return document(
            "report",
            pages.site(snapshot, self._trace_url) | {"live": False},
            pages.fleet(snapshot, findings.checks),
            view=view,
            sources=[Path(source).name for source in sources],
            sessions=findings.sessions,
            rejected=findings.rejected,
            has_values=any(each.arguments for session in sessions for each in session.signatures),
            packed={"lists": _packed(lists), "stories": _packed(stories)},
        )


def _packed(value: object) -> Markup:
    return Markup(b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=1, mtime=0)).decode())
