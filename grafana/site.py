"""The addresses that links need. The defaults are those of deploy/compose.yaml."""

from dataclasses import dataclass

FLEET, AGENT, PIPELINE, RUNBOOK = (f"divmon-{name}" for name in ("fleet", "agent", "pipeline", "runbook"))


@dataclass(frozen=True)
class Site:
    grafana_url: str = "http://localhost:3000"
    page_url: str = "http://localhost:9465"
    datasource_uid: str = "divmon-prometheus"
