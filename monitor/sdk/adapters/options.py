"""What an adapter was asked to do."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from monitor.errors import DivmonError
from monitor.sdk.adapters.models import AgentModel
from monitor.sdk.client import Monitor
from monitor.sdk.opinions import Adviser
from monitor.sdk.outcome import Outcome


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
    def __init__(
        self,
        monitor: Monitor,
        *,
        block: bool = False,
        ask: bool | Callable[[Outcome], bool] = False,
        plan: bool = True,
        opinions: bool | None = None,
        model: Any = None,
        agent: str | None = None,
        version: str | None = None,
        domain: str | None = None,
    ) -> None:
        self.monitor = monitor
        self.block = bool(block or ask)
        self.ask = ask
        self.plan = plan
        self.opinions = self.block if opinions is None else opinions
        self.model = model  # of the framework, to ask in place of the agent's
        self.plan_timeout = 2 * monitor.opinion_settings.opinion_timeout
        given = {"agent": agent, "version": version, "domain": domain}
        self.labels = {field: value for field, value in given.items() if value is not None}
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
