import json
import os
import re
import sys
from itertools import combinations
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from grafana.alerts import Thresholds
from grafana.generate import files
from grafana.site import Site
from tests.grafana.programs import ROOT, output_of

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "grafana/dashboards").glob("*.json"))}
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


def rules_of(path):
    return [{**rule, "interval": group["interval"]} for group in read(path)["groups"] for rule in group["rules"]]


def graphs(board):
    return [panel for panel in board["panels"] if "targets" in panel]


def test_the_generated_files_are_current():
    made = files(Site(), Thresholds())
    stale = [name for name, text in made.items() if (ROOT / name).read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m grafana"
    assert {f"grafana/dashboards/{name}.json" for name in BOARDS} <= made.keys()


def test_another_sites_addresses_reach_every_link(tmp_path):
    site = ["--grafana-url", "https://grafana.example/ops/", "--page-url", "https://divmon.example"]
    output_of(sys.executable, "-m", "grafana", *site, "--datasource-uid", "ours", "--out", tmp_path, cwd=ROOT)
    text = "".join(path.read_text() for path in tmp_path.rglob("*.*"))
    assert "localhost" not in text
    assert "divmon-prometheus" not in text
    assert "https://grafana.example/ops/d/divmon-agent" in text


@each_board
def test_panels_are_described_and_do_not_overlap(board):
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    for panel in graphs(board):
        assert panel["description"]
        assert '"unit"' in json.dumps(panel["fieldConfig"]) or panel["type"] == "state-timeline"
        assert {item["datasource"]["uid"] for item in (panel, *panel["targets"])} == {"${datasource}"}
        assert all('job="$job"' in target["expr"] for target in panel["targets"])
    places = [panel["gridPos"] for panel in board["panels"]]
    assert all(place["x"] + place["w"] <= 24 for place in places)
    for a, b in combinations(places, 2):
        assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in ("xw", "yh"))


@each_board
def test_variables_and_linked_dashboards_exist(board):
    text = json.dumps(board)
    defined = {variable["name"] for variable in board["templating"].get("list", [])}
    assert {name for name in re.findall(r"\$\{?(\w+)", text) if not name.startswith("__")} <= defined
    assert "inControlsMenu" not in text
    assert set(re.findall(r"/d/([\w-]+)", text)) <= {other["uid"] for other in BOARDS.values()}


def test_grafana_has_the_same_alerts_as_prometheus():
    (source,) = read("grafana/provisioning/datasources/divmon.yaml")["datasources"]
    runbook = {panel["id"]: panel["title"] for panel in BOARDS["runbook"]["panels"]}
    path = "grafana/provisioning/alerting/divmon.yaml"
    assert "$" not in (ROOT / path).read_text()
    for ours, theirs in zip(rules_of("deploy/prometheus/rules.yaml"), rules_of(path), strict=True):
        query, condition = theirs["data"]
        assert (theirs["title"], query["model"]["expr"]) == (ours["alert"], ours["expr"])
        assert all(theirs[field] == ours[field] for field in ("for", "labels", "interval"))
        assert query["datasourceUid"] == source["uid"]
        assert (condition["refId"], condition["model"]["expression"]) == (theirs["condition"], query["refId"])
        # Grafana's own limits: the length of a uid, and the tick of its scheduler.
        assert len(theirs["uid"]) <= 40
        assert re.fullmatch(r"\d+0s|\d+m", theirs["interval"])
        assert runbook[int(ours["annotations"]["runbook_url"].rpartition("=")[2])] == ours["alert"]


@pytest.fixture(scope="module")
def validate():
    folder = os.environ.get("DIVMON_TEST_GRAFANA_SCHEMAS")
    if not folder:
        pytest.skip("needs DIVMON_TEST_GRAFANA_SCHEMAS: the jsonschema/ folder of grafana/grafana-foundation-sdk")

    def check(value, schema, definition):
        definitions = json.loads(Path(folder, f"{schema}.jsonschema.json").read_text())["definitions"]
        if schema == "dashboard":
            # These two take any value, such as a field's name or a unit. The export writes "any" as "object".
            definitions["MatcherConfig"]["properties"]["options"] = {}
            definitions["DynamicConfigValue"]["properties"]["value"] = {}
        Draft7Validator({"$ref": f"#/definitions/{definition}", "definitions": definitions}).validate(value)

    return check


@each_board
def test_dashboards_fit_grafanas_schemas(board, validate):
    validate(board, "dashboard", "Dashboard")
    for panel in board["panels"]:
        schema = panel["type"].replace("-", "")
        if schema != "row":
            validate(panel.get("options", {}), schema, "Options")
        if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            validate(custom, schema, "FieldConfig")
        for target in panel.get("targets", []):
            validate(target, "prometheus", "Dataquery")


def test_alert_queries_fit_grafanas_schemas(validate):
    for rule in rules_of("grafana/provisioning/alerting/divmon.yaml"):
        query, condition = rule["data"]
        validate(query["relativeTimeRange"], "alerting", "RelativeTimeRange")
        validate(query["model"], "prometheus", "Dataquery")
        validate(condition["model"], "expr", "TypeThreshold")
