"""What the config file says about an agent or a tool."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

from monitor.core.rules import Profile, Rules, ToolRule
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

    def _tool(self, agent: str, tool: str) -> ToolRule:
        """The closest table that gives `args`, `effect`, `only` or a `max` decides it. To the rest, all tables add."""
        rules = [*fitting(self.agent(agent).tools, tool), *fitting(self._rules.tools, tool)]
        return ToolRule(
            args=next((rule.args for rule in rules if rule.args), "named"),
            ignore_args=frozenset(name for rule in rules for name in rule.ignore_args),
            sensitive=any(rule.sensitive for rule in rules),
            effect=next((rule.effect for rule in rules if rule.effect), None),
            targets=frozenset(name for rule in rules for name in rule.targets),
            allow=tuple(pattern for rule in rules for pattern in rule.allow),
            only=next((rule.only for rule in rules if rule.only is not None), None),
            max={name: most for rule in reversed(rules) for name, most in rule.max.items()},
        )


def fitting(tables: Mapping[str, T], name: str) -> list[T]:
    """The tables that apply to `name`: its own, then those of patterns, the longest pattern first."""
    keys = sorted((key for key in tables if fits(name, key)), key=lambda key: (key != name, -len(key)))
    return [tables[key] for key in keys]
