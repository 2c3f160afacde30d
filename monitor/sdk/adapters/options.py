"""What an adapter was asked to do."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

from monitor.errors import DivmonError
from monitor.sdk.adapters.models import AgentModel
from monitor.sdk.client import Monitor
from monitor.sdk.opinions import Adviser
from monitor.sdk.outcome import Outcome
from monitor.sdk.session import refuse_unknown


class AdapterOptions(TypedDict, total=False):
    """The keywords that every adapter takes. The labels replace what the framework says."""

    block: bool
    ask: bool | Callable[[Outcome], bool]
    plan: bool
    opinions: bool | None
    model: Any
    agent: str | None
    version: str | None
    domain: str | None


class Options:
    def __init__(self, monitor: Monitor, **options: Unpack[AdapterOptions]) -> None:
        refuse_unknown(options, AdapterOptions)
        self.monitor = monitor
        self.ask = options.get("ask", False)
        self.block = bool(options.get("block") or self.ask)
        self.plan = options.get("plan", True)
        self.opinions = self.block if (opinions := options.get("opinions")) is None else opinions
        self.model = options.get("model")  # of the framework, to ask in place of the agent's
        self.plan_timeout = 2 * monitor.opinion_settings.opinion_timeout
        self.labels = {field: value for field in ("agent", "version", "domain") if (value := options.get(field))}
        self._advisers: dict[str, Adviser] = {}  # by the name of their model

    def adviser(self, model: AgentModel | None) -> Adviser | None:
        """The agent's own model, or where that is out of reach the monitor's endpoint."""
        if not self.opinions or model is None:
            return self.monitor.adviser if self.opinions else None
        settings = self.monitor.opinion_settings
        new = Adviser(model.ask, model.name, timeout=settings.opinion_timeout, check=settings.opinion_check)
        return self._advisers.setdefault(model.name, new).through(model.ask)

    def require_own_calls(self, hosted: Iterable[Mapping[str, Any]]) -> None:
        """`hosted` are the definitions of the tools that the model's provider runs."""
        for tool in hosted if self.block else ():
            # Only OpenAI's `mcp` can ask for approval, and it does unless it is told otherwise.
            asks = tool.get("type") == "mcp" and tool.get("require_approval") in (None, "always")
            if str(tool.get("type")).startswith("mcp") and not asks:
                server = tool.get("server_label") or tool.get("mcp_server_name")
                raise DivmonError(
                    f"divmon cannot refuse the calls of the MCP server {server}, since the model's provider makes "
                    "them; connect to it from this process, or have the provider ask for approval of each call"
                )
