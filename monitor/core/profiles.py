"""What the config file says about an agent or a tool."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import asdict

from monitor.core.calls.operations import is_gateway
from monitor.core.calls.tools import split_prefix, tool_named
from monitor.core.rules import GatewayRule, Profile, Rules, ToolRule
from monitor.core.scope import fits

T = TypeVar("T")


class Profiles:
    def __init__(self, rules: Rules) -> None:
        self.has_agent_tools = any(profile.tools for profile in rules.agents.values())
        self._rules = rules
        self.agent = lru_cache(4096)(self._agent)
        self.tool = lru_cache(4096)(self._tool)

    def _agent(self, agent: str) -> Profile:
        return next(iter(fitting(self._rules.agents, agent)), Profile())

    def _tool(self, agent: str, tool: str, gateway: str = "") -> ToolRule:
        """The closest table that gives `args`, `effect`, `only` or a `max` decides it. To the rest, all tables add."""
        names = dict.fromkeys(name for each in (tool, gateway) if each for name in (each, split_prefix(each)[1]))
        tables = self.agent(agent).tools, self._rules.tools
        rules = [rule for table in tables for rule in fitting(table, *names)]
        merged = ToolRule(
            args=next((rule.args for rule in rules if rule.args), "named"),
            ignore_args=frozenset(name for rule in rules for name in rule.ignore_args),
            sensitive=any(rule.sensitive for rule in rules),
            effect=next((rule.effect for rule in rules if rule.effect), None),
            targets=frozenset(name for rule in rules for name in rule.targets),
            allow=tuple(pattern for rule in rules for pattern in rule.allow),
            only=next((rule.only for rule in rules if rule.only is not None), None),
            max={name: most for rule in reversed(rules) for name, most in rule.max.items()},
        )
        if any(tables) and is_gateway(tool_named(tool)):
            return GatewayRule(**asdict(merged), of_inner=lambda inner: self.tool(agent, inner, tool))
        return merged


def fitting(tables: Mapping[str, T], *names: str) -> list[T]:
    """The tables that apply to one of the `names`: its own, then those of patterns, the longest pattern first."""
    keys = sorted(
        (key for key in tables if any(fits(name, key) for name in names)), key=lambda key: (key not in names, -len(key))
    )
    return [tables[key] for key in keys]
