"""Settings as command-line flags."""

import argparse
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from monitor.config import settings
from monitor.core.records import values
from monitor.errors import DivmonError

SINCE_HELP = "start this long ago (90s, 15m, 2h, 7d), or at an ISO 8601 time (UTC if it names no zone)"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_since(text: str) -> float:
    """The value of `--since`, in epoch seconds."""
    if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", text):
        return time.time() - float(ago[1]) * _UNITS[ago[2]]
    with suppress(values.Rejection):
        # A small number would be a day in 1970, which nobody means.
        if (moment := values.seconds(text)) > 1e9 or "-" in text:
            return moment
    raise DivmonError(f"--since is {text!r}; give an age such as 15m, or a time such as 2026-01-01T12:00Z")


def parse_with_settings(
    parser: argparse.ArgumentParser, groups: Sequence[str], argv: Sequence[str]
) -> argparse.Namespace:
    # Forty settings would bury the command's own arguments in the usage line.
    parser.usage = parser.format_usage().removeprefix("usage: ").rstrip().replace("%", "%%") + " [SETTING ...]"
    parser.add_argument("--config", metavar="FILE", help="TOML file of settings; flags and DIVMON_<NAME> come first")
    sections = {group: parser.add_argument_group(settings.GROUPS[group].__doc__) for group in groups}
    flags = ["--config"]
    for setting in settings.catalogue():
        if setting.group not in sections or not setting.description:
            continue
        flags.append(setting.flag)
        section, text = sections[setting.group], setting.description.replace("%", "%%")
        if isinstance(setting.default, bool):
            section.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            default = "" if setting.default is None else f" (default: {setting.default})"
            section.add_argument(setting.flag, metavar=setting.name.split("_")[-1].upper(), help=text + default)
    args, extra = parser.parse_known_args(argv)
    if extra:
        # The value is left out, since it may be a secret.
        word = next((word for word in extra if word.startswith("-")), extra[0]).partition("=")[0]
        parser.error(f"{word} is not understood{settings.suggestion(word, flags)}")
    args.settings = settings.load(vars(args), args.config)
    return args
