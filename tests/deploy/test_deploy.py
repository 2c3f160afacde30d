"""No container is started here. These hold the files to their own tools, and to the settings that divmon takes."""

import json
import os
import re
import subprocess
from importlib import import_module

import pytest
import yaml

from grafana.site import Site
from monitor import __version__
from monitor.cli.commands import Parser
from monitor.cli.flags import parse_with_settings
from monitor.config import settings
from tests.grafana.programs import ROOT, output_of, program

SECRETS = {"GRAFANA_PASSWORD": "one", "DIVMON_HTTP_TOKEN": "two", "OTLP_TOKEN": "three"}
CONFIG = ["--env-file", os.devnull, "-f", str(ROOT / "deploy/compose.yaml"), "config", "--format", "json"]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    return json.loads(output_of("docker-compose", *CONFIG, env=os.environ | SECRETS))["services"]


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """By kind and name. The overlay holds the base."""
    folder = tmp_path_factory.mktemp("kustomization")
    parts = os.path.relpath(ROOT / "deploy/kubernetes", folder)
    (folder / "kustomization.yaml").write_text(f"resources: [{parts}/prometheus-operator]\ncomponents: [{parts}/otlp]")
    built = yaml.safe_load_all(output_of("kustomize", "build", folder))
    return {(item["kind"], item["metadata"]["name"]): item for item in built}


@pytest.fixture
def settings_of(monkeypatch):
    """What a container's command would run with. A wrong flag, variable or key raises."""

    def parse(arguments, environment, config):
        with monkeypatch.context() as patch:
            for name, value in (environment | {"DIVMON_CONFIG": str(config)}).items():
                patch.setenv(name, value)
            command, parser = import_module(f"monitor.cli.{arguments[0]}"), Parser()
            command.add_arguments(parser)
            return parse_with_settings(parser, command.GROUPS, arguments[1:]).settings

    return parse


def mounted(service, target):
    """Where a path in the container is on the host."""
    (volume,) = (volume for volume in service["volumes"] if f"{target}/".startswith(volume["target"] + "/"))
    return ROOT / (volume["source"] + target.removeprefix(volume["target"]))


def test_the_image_is_not_root_and_its_command_is_divmons(settings_of):
    assert int(re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[-1]) > 0
    command = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    assert settings_of(command, {}, os.devnull).http.http_host == "0.0.0.0"


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_password(missing):
    environment = os.environ | SECRETS | {missing: ""}
    done = subprocess.run([program("docker-compose"), *CONFIG], env=environment, capture_output=True, text=True)
    assert done.returncode != 0
    assert missing in done.stderr


def test_compose_publishes_on_loopback_where_the_links_point(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for name, address in (("grafana", Site.grafana_url), ("ui", Site.page_url)):
        assert address == f"http://localhost:{services[name]['ports'][0]['published']}"


@pytest.mark.parametrize("name", ["worker", "intake", "ui", "fleet"])
def test_compose_runs_commands_that_divmon_takes(services, settings_of, name):
    environment = services[name]["environment"]
    found = settings_of(services[name]["command"], environment, mounted(services[name], environment["DIVMON_CONFIG"]))
    assert f"://{found.cluster.broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    served = {"ui": {found.http.ui_port}, "intake": {found.http.otlp_port, found.http.otlp_grpc_port}}
    assert {port["target"] for port in services[name].get("ports", [])} == served.get(name, set())


def test_prometheus_and_grafana_find_their_files_and_the_workers(services):
    config = yaml.safe_load(mounted(services["prometheus"], "/etc/prometheus/prometheus.yml").read_text())
    (found,) = config["scrape_configs"][0]["dns_sd_configs"]
    assert (found["names"], found["port"]) == (["worker"], settings.HttpSettings().http_port)
    grafana = services["grafana"]
    provisioning = mounted(grafana, "/etc/grafana/provisioning")
    (source,) = yaml.safe_load((provisioning / "datasources/divmon.yaml").read_text())["datasources"]
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    (provider,) = yaml.safe_load((provisioning / "dashboards/divmon.yaml").read_text())["providers"]
    assert (mounted(grafana, provider["options"]["path"]) / "agent.json").is_file()
    assert mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()


@pytest.mark.parametrize(("name", "port"), [("divmon-worker", "http_port"), ("divmon-ui", "ui_port")])
def test_pods_are_confined_probed_and_sized(objects, settings_of, name, port):
    pod = objects["Deployment", name]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    found = settings_of(container["args"], environment, ROOT / "deploy/kubernetes/base/divmon.toml")
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert ports[container[probe]["httpGet"]["port"]] == getattr(found.http, port)
    assert found.http.http_host == "0.0.0.0"
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert pod["enableServiceLinks"] is False
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert ("ConfigMap", pod["volumes"][0]["configMap"]["name"]) in objects
    assert container["image"] == f"divergence-monitor:{__version__}"


@pytest.mark.parametrize(
    ("kind", "name", "chosen"),
    [
        ("PodMonitor", "divmon", "divmon-worker"),
        ("PodDisruptionBudget", "divmon-worker", "divmon-worker"),
        ("Service", "divmon-ui", "divmon-ui"),
        ("Service", "divmon-otlp", "divmon-worker"),
    ],
)
def test_selectors_choose_the_right_pods(objects, kind, name, chosen):
    selector = objects[kind, name]["spec"]["selector"]
    assert [chosen] == [
        key[1]
        for key, item in objects.items()
        if key[0] == "Deployment"
        and selector.get("matchLabels", selector).items() <= item["spec"]["template"]["metadata"]["labels"].items()
    ]


def test_the_otlp_service_leads_to_ports_that_the_workers_open_with_a_token(objects, settings_of):
    (container,) = objects["Deployment", "divmon-worker"]["spec"]["template"]["spec"]["containers"]
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    http = settings_of(container["args"], environment, ROOT / "deploy/kubernetes/base/divmon.toml").http
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    served = {port["port"]: ports[port["targetPort"]] for port in objects["Service", "divmon-otlp"]["spec"]["ports"]}
    assert served == {4317: http.otlp_grpc_port, 4318: http.otlp_port}
    assert http.http_token_file
