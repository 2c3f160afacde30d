"""Settings, given as keyword arguments."""

from typing import Any

from monitor.config.settings import Settings, catalogue, load, suggestion
from monitor.errors import DivmonError


def settings_from(keywords: dict[str, Any]) -> Settings:
    """Keywords stand where a command has flags, and `config` names the file."""
    known = {"config", *(setting.name for setting in catalogue())}
    for name in keywords.keys() - known:
        raise DivmonError(f"there is no setting {name!r}{suggestion(name, known)}")
    return load(keywords, keywords.get("config"))
