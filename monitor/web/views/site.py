"""The pages and the links between them. The live page renders one at a time; the report renders all."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from monitor.stats.rates.summary import AgentSummary
from monitor.stats.rates.totals import OTHER
from monitor.terminal import printable
from monitor.web import wording
from monitor.web.views import charts
from monitor.web.views.episodes import Episode
from monitor.web.views.sessions import HeldSession
from monitor.web.views.snapshot import FEW, Snapshot, is_adverse, judged, surprises
from monitor.wording import counted, percent

Mode = Literal["live", "report"]
_PAGE_ROWS = 100
_TOP_AGENTS = 15
_SUGGESTIONS = 20


class Route(NamedTuple):
    path: str
    query: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, path: str, **query: object) -> "Route":
        return cls(path, tuple([(name, str(value)) for name, value in query.items() if value is not None]))

    def __str__(self) -> str:
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in self.query)
        return f"{self.path}?{query}" if query else self.path


class Page(NamedTuple):
    title: str
    body: Markup
    found: bool = True


environment = Environment(
    loader=PackageLoader("monitor.web"),
    autoescape=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.filters.update(
    {each.__name__: each for each in (wording.number, counted, percent, wording.moment, wording.duration)},
    judged=judged,
    surprises=surprises,
)
environment.tests["adverse"] = is_adverse
environment.globals.update(wording=wording, FEW=FEW, OTHER=OTHER)


@cache
def _asset(name: str) -> Markup:
    return Markup((files("monitor.web") / "templates" / name).read_text(encoding="utf-8"))


@cache
def policy(mode: Mode) -> str:
    """The content security policy: the page's own style and script, and nothing else."""
    style, script = (b64encode(sha256(_asset(name).encode()).digest()).decode() for name in ("page.css", f"{mode}.js"))
    reach = "connect-src 'self'; form-action 'self'; frame-ancestors 'none'" if mode == "live" else "form-action 'none'"
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        f"base-uri 'none'; {reach}"
    )


def document(mode: Mode, page: Page, **context: Any) -> str:
    assets = {"style": _asset("page.css"), "script": _asset(f"{mode}.js"), "policy": policy(mode)}
    return environment.get_template(f"{mode}.html").render(page=page, **assets, **context)


class Site:
    def __init__(self, snapshot: Snapshot, mode: Mode, address: Callable[[Route], str], partial: bool = False) -> None:
        """`partial` says that the view was not given all the signatures and flags that its figures speak for."""
        self.snapshot = snapshot
        self.live = mode == "live"
        self.partial = partial or bool(snapshot.view.sessions.left_out)
        self.lacks_severe = partial or "high" in snapshot.view.sessions.left_out
        self.link = cache(lambda path, **query: address(Route.of(path, **query)))
        self._parts = environment.get_template("parts.html").make_module({"site": self})

    def page(self, path: str, query: Mapping[str, str]) -> Page:
        asked = query.get("page", "")
        number = max(int(asked), 1) if asked.isdecimal() and len(asked) < 10 else 1
        match path:
            case "agent":
                return self._agent(query.get("name", ""))
            case "agents":
                return self._render("agents", "Agents", paged=_paged(self.snapshot.ranking, number))
            case "sessions":
                return self._sessions(query.get("agent"), query.get("tool"), number)
            case "session":
                return self.session(query.get("id", ""), self.snapshot.view.sessions.get(query.get("id", "")))
        return self._fleet()

    def session(self, session_id: str, session: HeldSession | None, searching: str | None = None) -> Page:
        """`searching` says how a search of the topics stands, unless it is done."""
        if session is None:
            return self._missing("session", session_id, searching)
        ordered = sorted(session.signatures, key=lambda held: held.signature.ts)
        attributions = dict.fromkeys(held.signature.attribution for held in ordered)
        context = {"session": session, "held_signatures": ordered, "attributions": attributions, "searching": searching}
        return self._render("session", session_id, **context)

    def sparklines(self, agents: Sequence[AgentSummary]) -> list[str]:
        """One path for each agent, all on the same scales."""
        if not self.snapshot.timeline:
            return [""] * len(agents)
        span = self._span or charts.Span.of(self.snapshot.timeline)
        found = [charts.runs(agent.timeline, span, most=20) for agent in agents]
        ceiling = charts.ceiling_of(step.rate for runs in found for run in runs for step in run)
        return [charts.path(runs, span, ceiling) for runs in found]

    @property
    def _span(self) -> charts.Span | None:
        window, now = self.snapshot.window, self.snapshot.now
        return None if window is None else charts.Span(now - window, now)

    def _fleet(self) -> Page:
        snapshot = self.snapshot
        chart = charts.chart(snapshot.timeline, self._span, snapshot.episodes)
        return self._render("fleet", "Fleet", chart=chart, top=snapshot.ranking[:_TOP_AGENTS])

    def _agent(self, name: str) -> Page:
        snapshot = self.snapshot
        agent, episodes, rows = snapshot.agents.get(name), snapshot.episodes.get(name, []), snapshot.rows_of(name)
        if not (agent or episodes or rows):
            return self._missing("agent", name)
        lanes: dict[str, list[Episode]] = {}
        for episode in episodes:
            lanes.setdefault(wording.SIGNALS[episode.first.signal], []).append(episode)
        chart = charts.chart(agent.timeline if agent else [], self._span, lanes)
        # A rare tool, or one that came after the totals ran out of names, may be the one that matters.
        ranked = {each.action for each in agent.divergences} if agent else set()
        unranked = [(tool, listed) for tool, listed in snapshot.tools_of(name).items() if tool not in ranked]
        unranked.sort(key=lambda item: (item[1][0].severity != "high", -len(item[1])))
        context = {"agent": agent, "episodes": episodes, "rows": rows, "chart": chart, "unranked": unranked}
        return self._render("agent", name, name=name, **context)

    def _sessions(self, agent: str | None, tool: str | None, number: int) -> Page:
        tool = None if agent is None else tool
        rows = self.snapshot.rows_of(agent, tool)
        summary = None if agent is None else self.snapshot.agents.get(agent)
        return self._render(
            "sessions",
            " · ".join(name for name in (tool, agent, "Sessions") if name is not None),
            agent=agent,
            tool=tool,
            paged=_paged(rows, number),
            divergence=next((each for each in summary.divergences if each.action == tool), None) if summary else None,
            reasons=Counter(each.reason for row in rows for each in row.signatures) if tool is not None else None,
        )

    def _missing(self, what: str, asked: str, searching: str | None = None) -> Page:
        part = asked.strip().casefold()
        agents = [name for name in self.snapshot.agents if part in name.casefold()]
        ids = [each.id for each in self.snapshot.view.sessions if part in each.id.casefold()] if part else []
        context = {"agents": agents[:_SUGGESTIONS], "ids": ids[::-1][:_SUGGESTIONS], "similar": len(ids)}
        page = self._render("missing", asked, what=what, asked=asked, searching=searching, **context)
        return page._replace(found=searching is not None)

    def _render(self, kind: str, title: str, **context: Any) -> Page:
        shared = {"site": self, "snapshot": self.snapshot, "parts": self._parts}
        return Page(title, Markup(environment.get_template(f"{kind}.html").render(**shared, **context)))


class Paged(NamedTuple):
    items: Sequence[Any]
    number: int
    pages: int
    total: int


def _paged(items: Sequence[Any], number: int) -> Paged:
    pages = max(-(-len(items) // _PAGE_ROWS), 1)
    number = min(number, pages)
    return Paged(items[(number - 1) * _PAGE_ROWS : number * _PAGE_ROWS], number, pages, len(items))
