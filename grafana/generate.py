"""The text of every generated file."""

import json
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import agent, fleet, pipeline, rules, runbook
from grafana.alerts import Thresholds, table
from grafana.site import Site

_NOTICE = "# Written by `python -m grafana` from grafana/alerts.py.\n"
_IN_A_MENU = ("placement", "inControlsMenu")
_PROMETHEUS_RULE = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule", "metadata": {"name": "divmon"}}


def files(site: Site, limits: Thresholds) -> dict[str, str]:
    """By path from the project's root."""
    alerts = table(limits)
    groups = rules.for_prometheus(alerts, site)
    boards = {
        "fleet": fleet.build(site),
        "agent": agent.build(site),
        "pipeline": pipeline.build(site),
        "runbook": runbook.build(alerts),
    }
    return {
        **{f"grafana/dashboards/{name}.json": _json(board.build()) for name, board in boards.items()},
        "grafana/provisioning/alerting/divmon.yaml": _yaml(rules.for_grafana(alerts, site)),
        "deploy/prometheus/rules.yaml": _yaml(groups),
        "deploy/kubernetes/prometheus-operator/rules.yaml": _yaml({**_PROMETHEUS_RULE, "spec": groups}),
        "docs/operations/runbook.md": runbook.page(alerts),
    }


def _plain(document: Any) -> Any:
    """Without the placement that the SDK gives every link, which would hide it in a menu."""
    text = json.dumps(document, cls=JSONEncoder)
    return json.loads(text, object_pairs_hook=lambda pairs: dict(pair for pair in pairs if pair != _IN_A_MENU))


def _json(document: Any) -> str:
    return json.dumps(_plain(document), indent=2) + "\n"


def _yaml(document: Any) -> str:
    return _NOTICE + yaml.dump(_plain(document), Dumper=_Readable, sort_keys=False, width=1000)


class _Readable(yaml.SafeDumper):
    """Keeps the lines of a query."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
