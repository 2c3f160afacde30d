"""The runbook, as a page of the manual and as the dashboard that alerts link to."""

from textwrap import fill

from grafana_foundation_sdk.builders import dashboard, text
from grafana_foundation_sdk.models.text import TextMode

from grafana.alerts import Alert
from grafana.panels import navigation
from grafana.promql import duration
from grafana.site import RUNBOOK

_OPENING = """\
<!-- Written by `python -m grafana` from grafana/alerts.py. -->
# Runbook

What each alert means, and what to do. An alert about an agent carries two links: `sessions_url` opens the live page,
and `dashboard_url` opens Grafana. [Metrics](metrics.md) says how to load the rules and set budgets.
"""


def page(alerts: list[Alert]) -> str:
    return "\n".join([_OPENING, *(f"## {alert.name}\n\n{_entry(alert)}\n" for alert in alerts)])


def build(alerts: list[Alert]) -> dashboard.Dashboard:
    board = navigation(RUNBOOK, "Runbook", "What each alert means, and what to do.")
    for number, alert in enumerate(alerts, 1):
        entry = text.Panel().mode(TextMode.MARKDOWN).content(_entry(alert, width=10_000))
        board.with_panel(entry.id(number).title(alert.name).span(12).height(10))
    return board


def _entry(alert: Alert, width: int = 120) -> str:
    wait = f"after {duration(alert.wait)}" if alert.wait else "at once"
    paragraphs = [f"**{alert.severity.capitalize()}, {wait}.** {alert.condition}", ""]
    paragraphs += [f"{number}. {step}" for number, step in enumerate(alert.steps, 1)]
    return "\n".join(
        fill(paragraph, width, subsequent_indent="   " if index else "", break_on_hyphens=False)
        for index, paragraph in enumerate(paragraphs)
    )
