"""Settings as command-line flags."""

import argparse
from collections.abc import Sequence

from monitor.config import settings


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
