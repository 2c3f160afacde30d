"""Short digests of the rules, by which workers and agents show whether they judge alike."""

from hashlib import sha256

import msgspec
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core.judging.baseline import Baselines
from monitor.core.rules import Rules


def policy_digest(rules: Rules) -> str:
    """Of the tables that an agent or a hook judges by too."""
    return _digest(rules.tools, rules.agents)


def rules_digest(settings: Settings, baselines: Baselines) -> str:
    """Of all that decides a worker's outcomes. `baselines` are those of its file, whose path does not matter."""
    known = sorted((one.agent, one.valid_from, one.id) for one in baselines)
    return _digest(replace(settings.rules, baseline=None), settings.http.otlp_trace_wait, known)


def _digest(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]
