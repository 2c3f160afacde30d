"""The demo under a real Prometheus."""

import json
import math
import re
import time
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from grafana.alerts import Thresholds
from grafana.generate import files
from grafana.promql import SURPRISES, series
from grafana.site import Site
from monitor.broker.reviews import review
from monitor.demo.agents import AGENTS, HIJACKS, SUPPORT
from monitor.sdk import Flags, Monitor
from tests.grafana.programs import ROOT, output_of, program
from tests.processes import free_port, get, until
from tests.web.pages import chromium, tab

# The shipped windows, budgets and counts. Only the waits and the intervals between evaluations are shorter.
HASTY = Thresholds(fast_wait=4, slow_wait=4, stopped_wait=4, lag_wait=4, every=2, seldom=2)
VARIABLES = {
    "job": "divmon",
    "agent": SUPPORT.name,
    "window": "5m",
    "__range": "3600s",
    "__range_s": "3600",
    "__rate_interval": "1m",
}


class Prometheus:
    def __init__(self, processes, folder, target, rules):
        scrape = {"job_name": "divmon", "static_configs": [{"targets": [target]}]}
        config = {"global": {"scrape_interval": "1s"}, "rule_files": ["rules.yaml"], "scrape_configs": [scrape]}
        (folder / "rules.yaml").write_text(rules)
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self._address = f"127.0.0.1:{free_port()}"
        processes.divmon(
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'samples'}",
            f"--web.listen-address={self._address}",
            command=[program("prometheus")],
        )
        until(lambda: get(f"http://{self._address}/-/ready")[0] == 200)

    def ask(self, path, **query):
        status, text = get(f"http://{self._address}/api/v1/{path}?{urlencode(query)}")
        assert status == 200, f"{text}\n{query}"
        return json.loads(text)["data"]

    def firing(self):
        return [alert for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]

    def answer(self, target):
        """The labels of each series that has a number, for a query as Grafana would send it."""
        query = re.sub(r"\$(\w+)", lambda found: VARIABLES[found[1]], target["expr"])
        if target.get("instant"):
            rows = [{**row, "values": [row["value"]]} for row in self.ask("query", query=query)["result"]]
        else:
            now = time.time()
            rows = self.ask("query_range", query=query, start=now - 120, end=now, step=5)["result"]
        return [row["metric"] for row in rows if any(math.isfinite(float(value)) for _, value in row["values"])]


def lift_and_review(cluster):
    """The demo's fleet has no second opinions, and nobody on call."""
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    monitor = Monitor(**where)
    with monitor.session(agent=SUPPORT.name) as session:
        session.predict("read_ticket")
        session.act("send_money", {"amount": 5}, opinion={"by": "person", "serves": True})
        session.act("delete_account")
    assert monitor.flush(60)
    with Flags(**where) as gate:
        until(lambda: gate.get(session.id).severity == "high")
        review(cluster, gate.get(session.id).flag, "cleared", "Ada")


@pytest.mark.slow
def test_the_incident_pages_and_every_panel_has_data(cluster, processes, tmp_path):
    program("prometheus")
    port, page_port = free_port(), free_port()
    page = f"http://127.0.0.1:{page_port}"
    rules = files(Site(page_url=page), HASTY)["deploy/prometheus/rules.yaml"]
    prometheus = Prometheus(processes, tmp_path, f"127.0.0.1:{port}", rules)
    where = ["--broker", cluster.broker, "--prefix", cluster.prefix, "--http-port", port, "--ui-port", page_port]
    demo = processes.divmon("demo", *where, "--duration", 200)

    def paged():
        assert demo.poll() is None, demo.output
        firing = {alert["labels"]["alertname"]: alert for alert in prometheus.firing()}
        expected = {
            "DivmonSurpriseFast",
            "DivmonSurpriseDrift",
            "DivmonConfidenceDrift",
            "DivmonAnomaly",
            "DivmonHighSeverity",
        }
        return expected <= firing.keys() and firing["DivmonHighSeverity"]

    alert = until(paged, 100, pause=1)

    boards = [json.loads(path.read_text()) for path in (ROOT / "grafana/dashboards").glob("*.json")]
    panels = [panel for board in boards for panel in board["panels"] if "targets" in panel]
    lift_and_review(cluster)
    # A graph has a point every 5 s, and a rate needs two samples.
    until(lambda: prometheus.answer({"expr": "divmon_reviews_total offset 8s > 0", "instant": True}), pause=1)
    empty = [panel["title"] for panel in panels for target in panel["targets"] if not prometheus.answer(target)]
    assert len(panels) > 40
    assert empty == []
    for board in boards:
        assert all(map(prometheus.answer, board["annotations"].get("list", [])))
        for variable in board["templating"].get("list", []):
            if variable["type"] == "query":
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                assert VARIABLES[label] in {labels[label] for labels in prometheus.answer({"expr": selector})}

    # From the alert to the agent's groups, and from the tool on its dashboard to the sessions.
    (by_tool,) = (panel for panel in panels if panel["title"] == "Divergence by tool")
    tools = {labels["tool"] for labels in prometheus.answer(by_tool["targets"][0])}
    link = by_tool["fieldConfig"]["overrides"][-1]["properties"][0]["value"][0]["url"]
    values = {"page": page, "agent": quote(SUPPORT.name), "__data.fields.tool": quote(HIJACKS[0].name)}
    assert HIJACKS[0].name in tools
    with chromium() as browser, tab(browser, page) as shown:
        shown.goto(alert["annotations"]["sessions_url"])
        expect(shown.locator("#groups")).to_contain_text(re.compile("|".join(call.name for call in HIJACKS)))
        shown.goto(re.sub(r"\$\{(.*?):\w+\}", lambda found: values[found[1]], link))
        expect(shown.locator("#sessions")).to_contain_text(re.compile(rf"{SUPPORT.name}-\w+-\d+"))

    # Silence proves little until a healthy agent has passed the minimum count, and only its budget holds the alert off.
    surprises = series("outcomes_total", SURPRISES, f'agent!="{SUPPORT.name}"') + f" offset {HASTY.fast_wait + 4}s"
    enough = {"expr": f"sum by (agent) ({surprises}) >= {HASTY.least_surprises}", "instant": True}
    until(lambda: prometheus.answer(enough), 90, pause=1)
    seen = prometheus.answer({"expr": "divmon_outcomes_total > 0", "instant": True})
    assert {labels["agent"] for labels in seen} == {agent.name for agent in AGENTS}
    ever = prometheus.answer({"expr": 'max_over_time(ALERTS{alertstate="firing"}[1h])', "instant": True})
    waiting = [alert["labels"] for alert in prometheus.ask("alerts")["alerts"]]
    assert {labels.get("agent") for labels in ever + waiting} == {SUPPORT.name}
    assert {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]} == {"ok"}
    assert output_of("promtool", "check", "metrics", input=get(f"http://127.0.0.1:{port}/metrics")[1]) == ""
    demo.terminate()
    assert demo.wait(30) == 0
