"""Settings: a flag, else a `DIVMON_<NAME>` variable, else a key in the TOML file.

Each group is a struct whose described fields are settings and whose other fields are tables of the file.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec.inspect
from msgspec import Meta, Struct

from monitor.config.cluster import Cluster
from monitor.config.opinions import OpinionSettings
from monitor.config.secrets import Discreet
from monitor.core.rules import Limit, Rules, Seconds, ToolRule
from monitor.errors import DivmonError

Port = Annotated[int, Meta(ge=0, le=65535)]
Rate = Annotated[float, Meta(ge=0, le=1)]

# What Kubernetes sets in every pod for each Service of the namespace, such as DIVMON_UI_PORT=tcp://10.0.0.7:9465.
_SERVICE_LINK = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)\w*=)")


class HttpSettings(Discreet, frozen=True):
    """HTTP"""

    http_host: Annotated[str, Meta(description="address to listen on")] = "127.0.0.1"
    http_port: Annotated[Port, Meta(description="port of /metrics, /healthz and /readyz")] = 9464
    ui_port: Annotated[Port, Meta(description="port of the live page")] = 9465
    ui_read_only: Annotated[bool, Meta(description="the live page offers no reviews")] = False
    otlp_port: Annotated[Port | None, Meta(description="take OTLP traces on this port")] = None
    otlp_grpc_port: Annotated[Port | None, Meta(description="take OTLP traces over gRPC on this port")] = None
    otlp_session_attribute: Annotated[
        str | None, Meta(description="span attribute that holds the session id, or trace_id for a session per trace")
    ] = None
    otlp_step_attribute: Annotated[str | None, Meta(description="span attribute that holds the step")] = None
    otlp_trace_wait: Annotated[
        Seconds, Meta(description="seconds that a tool span waits for its trace to name its session")
    ] = 600.0
    otlp_max_bytes: Annotated[Limit, Meta(description="largest OTLP request, before and after gzip")] = 64 << 20
    trace_url: Annotated[str | None, Meta(description="where pages link to a trace: a URL with {trace_id} in it")] = (
        None
    )
    url: Annotated[
        str | None, Meta(description="an agent or a hook sends its records to the worker's OTLP port at this URL")
    ] = None
    http_token: Annotated[str | None, Meta(description="bearer token for the OTLP port and the live page")] = None
    http_token_file: Annotated[str | None, Meta(description="file that holds that token")] = None


class WorkerSettings(Struct, frozen=True):
    """Worker"""

    partitions: Annotated[
        Limit | None,
        Meta(description="shards, and partitions of each topic that is created (default: as the input has, or 8)"),
    ] = None
    replication: Annotated[
        Limit | None, Meta(description="replicas of each topic that is created (default: 3, or one for each broker)")
    ] = None
    max_label_pairs: Annotated[Limit, Meta(description="agent-and-domain pairs with metric labels of their own")] = 1000
    max_label_tools: Annotated[Limit, Meta(description="agent-and-tool pairs with metric labels of their own")] = 5000
    max_label_models: Annotated[
        Limit, Meta(description="agent-and-model pairs with metric labels of their own, and as many with a version")
    ] = 2000
    surprise_budget: Annotated[Rate, Meta(description="surprise rate above which the alerts fire, 0 to 1")] = 0.1
    surprise_budgets: dict[str, Rate] = {}  # by an agent's name, or a `*` pattern
    high_budget: Annotated[Rate, Meta(description="share of an agent's sessions that may be high, 0 to 1")] = 0.05
    high_budgets: dict[str, Rate] = {}
    data_dir: Annotated[str, Meta(description="where the embedded broker keeps its data")] = ".divmon"
    embedded_port: Annotated[Port, Meta(description="port of the embedded broker")] = 9092


class Settings(Struct, frozen=True):
    rules: Rules = Rules()
    cluster: Cluster = Cluster()
    http: HttpSettings = HttpSettings()
    worker: WorkerSettings = WorkerSettings()
    opinions: OpinionSettings = OpinionSettings()


class Setting(NamedTuple):
    group: str
    name: str
    type: Any
    default: Any
    description: str | None  # None for a table

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "DIVMON_" + self.name.upper()


GROUPS: dict[str, type[Struct]] = get_type_hints(Settings)


def catalogue() -> Iterator[Setting]:
    for group, struct in GROUPS.items():
        for field in msgspec.structs.fields(struct):
            described = [meta.description for meta in getattr(field.type, "__metadata__", ()) if meta.description]
            yield Setting(group, field.name, field.type, field.default, described[-1] if described else None)


def load(flags: Mapping[str, Any] | None = None, config: str | None = None) -> Settings:
    """Settings from `flags` (by name; None is absent), the environment, and the file `config` or `DIVMON_CONFIG`."""
    settings = {setting.name: setting for setting in catalogue()}
    config = config or os.environ.get("DIVMON_CONFIG")
    found: dict[str, tuple[Any, str]] = {}
    for key, value in (_read(config) if config else {}).items():
        name = key.replace("-", "_")
        if name not in settings:
            raise DivmonError(f"{config}: there is no setting {key!r}{suggestion(name, settings)}")
        found[name] = value, f"{config}: {key}"
    variables = {setting.variable: name for name, setting in settings.items() if setting.description}
    for variable, value in os.environ.items():
        if _SERVICE_LINK.match(f"{variable}={value}"):
            continue
        if variable in variables:
            if value:
                found[variables[variable]] = value, variable
        elif variable.startswith("DIVMON_"):
            _refuse_misspelling(variable, settings)
    for name, value in (flags or {}).items():
        if name in settings and value is not None:
            found[name] = value, settings[name].flag

    groups: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
    for name, (value, origin) in found.items():
        groups[settings[name].group][name] = _converted(value, settings[name].type, origin)
    return Settings(**{group: GROUPS[group](**values) for group, values in groups.items()})  # type: ignore[arg-type]


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _converted(value: Any, wanted: Any, origin: str) -> Any:
    """The error names the table at fault, where msgspec's own would say `[...]`."""
    try:
        return msgspec.convert(value, wanted, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(value, dict) and get_origin(wanted) is dict:
            for key, item in value.items():
                _converted(item, get_args(wanted)[1], f"{origin}.{key}")
        raise DivmonError(f"{origin}: {error}{_choices(str(error))}") from None


def _choices(complaint: str) -> str:
    """The values of the tool's key that msgspec complains of, if it has only a few."""
    for field in msgspec.inspect.type_info(ToolRule).fields:  # type: ignore[attr-defined]
        for kind in getattr(field.type, "types", ()):
            if isinstance(kind, msgspec.inspect.LiteralType) and complaint.endswith(f".{field.name}`"):
                return f"; it must be one of {', '.join(map(repr, kind.values))}, in lower case"
    return ""


def _refuse_misspelling(variable: str, settings: Mapping[str, Setting]) -> None:
    # Only a near miss is an error, since other programs may set variables that start the same way.
    name = variable.removeprefix("DIVMON_").lower()
    if not name.startswith("test_"):
        for close in difflib.get_close_matches(name, list(settings), n=1, cutoff=0.8):
            raise DivmonError(f"there is no setting {variable}; did you mean {settings[close].variable}?")


def _read(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DivmonError(f"cannot read the config file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DivmonError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise DivmonError(f"{path} is not valid TOML: {error}") from None
