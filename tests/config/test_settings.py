import re
from pathlib import Path

import pytest

from monitor.cli import main
from monitor.config import settings
from monitor.core.rules import Profile, ToolRule
from monitor.errors import DivmonError
from monitor.kafka.topics import CONFIGS


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "divmon.toml").write_text(text, encoding=encoding)
        return str(tmp_path / "divmon.toml")

    return write


def test_a_flag_comes_before_a_variable_and_a_variable_before_the_file(config, monkeypatch):
    path = config("grace = 1\nlateness = 1\nsession-ttl = 1\n")
    monkeypatch.setenv("DIVMON_GRACE", "2")
    monkeypatch.setenv("DIVMON_LATENESS", "2")
    rules = settings.load({"grace": "3", "lateness": None}, path).rules
    assert (rules.grace, rules.lateness, rules.session_ttl, rules.attribution_timeout) == (3, 2, 1, 120)


def test_tables(config):
    text = """
        [tools."send_*"]
        sensitive = true
        ignore_args = ["request_id"]
        [agents.steward]
        acknowledged = true
        scope = { behaviors = ["read_*"], capabilities = ["*"] }
    """
    rules = settings.load(config=config(text.replace("\n", "\r\n"), "utf-8-sig")).rules
    assert rules.tools["send_*"].ignore_args == {"request_id"}
    assert rules.agents["steward"].scope.behaviors == ("read_*",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graec = 1", "did you mean grace"),
        ("grace = -1", "grace: Expected `float` >= 0"),
        ("grace = nan", "grace"),
        ("grace = '30s'", "grace"),
        ("[tools.a]\nsensitve = true", "tools.a: Object contains unknown field `sensitve`"),
        (
            "[tools.a]\n[tools.b]\neffect = 'ACTS'",
            "tools.b: Invalid enum value 'ACTS'.*'acts', 'reads', 'writes', in lower",
        ),
        ("[agents.a.tools.b]\neffect = 'READS'", "agents.a.*'READS'.*'acts', 'reads', 'writes', in lower"),
        ("prefix = 'a b'", "prefix"),
        ("grace = ", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(config, text, message):
    with pytest.raises(DivmonError, match=rf"divmon\.toml.*{message}"):
        settings.load(config=config(text))


def test_a_misspelt_variable_is_refused_but_those_of_kubernetes_are_not(monkeypatch):
    for service in ("DIVMON", "DIVMON_UI", "DIVMON_HTTP", "DIVMON_OTLP", "DIVMON_OTLP_GRPC", "DIVMON_BROKER"):
        links = {"SERVICE_HOST": "10.0.0.7", "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80"}
        links |= dict.fromkeys(("PORT", "PORT_80_TCP"), "tcp://10.0.0.7:80")
        links |= {"PORT_80_TCP_PROTO": "tcp", "PORT_80_TCP_PORT": "80", "PORT_80_TCP_ADDR": "10.0.0.7"}
        for name, value in links.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    assert settings.load() == settings.Settings()
    monkeypatch.setenv("DIVMON_SESION_TTL", "5")
    with pytest.raises(DivmonError, match="did you mean DIVMON_SESSION_TTL"):
        settings.load()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--graec", "5"], "did you mean --grace"),
        (["run", "--partitions", "many"], "--partitions"),
        (["run", "--config", "missing.toml"], "missing.toml"),
        (["rnu"], "invalid choice"),
        ([], "name a command"),
    ],
)
def test_a_wrong_call_gets_one_line(arguments, message, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_reference_names_every_setting_key_and_topic_and_its_example_loads(config):
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    names = {setting.name for setting in settings.catalogue()} - {"agents"}
    names |= {*ToolRule.__struct_fields__, *Profile.__struct_fields__, *CONFIGS}
    assert names - set(re.findall(r"`([\w-]+)`", page)) == set()
    for setting in settings.catalogue():
        if type(setting.default) in (int, float):
            assert f"| `{setting.name}` | {setting.default:.10g} |" in page
    (example,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert settings.load(config=config(example)).rules.tools["get_refund"].effect == "acts"
