"""The alerts as Prometheus rules and as Grafana's alert provisioning."""

from typing import Any

from grafana_foundation_sdk.builders import expr, prometheus
from grafana_foundation_sdk.models.expr import ExprTypeThresholdConditions, ExprTypeThresholdConditionsEvaluator

from grafana.alerts import Alert
from grafana.promql import duration
from grafana.site import AGENT, RUNBOOK, Site

FOLDER = "Divergence monitor"
_EXPRESSION = "__expr__"  # the data source of Grafana's own expressions


def for_prometheus(alerts: list[Alert], site: Site) -> dict[str, Any]:
    def rule(alert: Alert) -> dict[str, Any]:
        return {"alert": alert.name, "expr": alert.expr, **_shared(alert, alerts, site, ".Value")}

    return {"groups": [{**group, "rules": [rule(alert) for alert in members]} for group, members in _groups(alerts)]}


def for_grafana(alerts: list[Alert], site: Site) -> dict[str, Any]:
    def rule(alert: Alert) -> dict[str, Any]:
        query = prometheus.Dataquery().ref_id("A").expr(alert.expr).instant()
        above_zero = expr.TypeThreshold().ref_id("B").expression("A").build()
        above_zero.conditions = [ExprTypeThresholdConditions(ExprTypeThresholdConditionsEvaluator([0], "gt"))]
        return {
            "uid": alert.name,
            "title": alert.name,
            "condition": "B",
            "data": [
                {
                    "refId": "A",
                    "datasourceUid": site.datasource_uid,
                    "relativeTimeRange": {"from": 600, "to": 0},
                    "model": query.build(),
                },
                {"refId": "B", "datasourceUid": _EXPRESSION, "model": above_zero},
            ],
            # As in Prometheus, a query that finds nothing means that all is well. DivmonDown covers missing metrics.
            "noDataState": "OK",
            "execErrState": "Error",
            **_shared(alert, alerts, site, ".Values.A.Value"),
        }

    groups = [
        {**group, "orgId": 1, "folder": FOLDER, "rules": [rule(alert) for alert in members]}
        for group, members in _groups(alerts)
    ]
    return {"apiVersion": 1, "groups": groups}


def _groups(alerts: list[Alert]) -> list[tuple[dict[str, str], list[Alert]]]:
    return [
        (
            {"name": f"divmon-{duration(every)}", "interval": duration(every)},
            [alert for alert in alerts if alert.every == every],
        )
        for every in sorted({alert.every for alert in alerts})
    ]


def _shared(alert: Alert, alerts: list[Alert], site: Site, value: str) -> dict[str, Any]:
    """Templates avoid `$`, which Grafana's provisioning may take for an environment variable."""
    fields = {
        name: f"{{{{ .Labels.{name} }}}}" for name in ("signal", "direction", "stream", "reason", "topic", "cause")
    }
    summary = alert.summary.format(
        agent='{{ .Labels.agent | printf "%q" }}',
        percent=f"{{{{ {value} | humanizePercentage }}}}",
        duration=f"{{{{ {value} | humanizeDuration }}}}",
        **fields,
    )
    annotations = {
        "summary": summary,
        "description": alert.condition,
        "runbook_url": f"{site.grafana_url}/d/{RUNBOOK}?viewPanel={alerts.index(alert) + 1}",
        "dashboard_url": f"{site.grafana_url}/d/{alert.dashboard}"
        + "{{ with .Labels.job }}?var-job={{ urlquery . }}{{ end }}",
    }
    if alert.dashboard == AGENT:
        annotations["dashboard_url"] += "&var-agent={{ urlquery .Labels.agent }}"
        annotations["sessions_url"] = f"{site.page_url}/{alert.page}" + "{{ urlquery .Labels.agent }}"
    return {"for": duration(alert.wait), "labels": {"severity": alert.severity}, "annotations": annotations}
