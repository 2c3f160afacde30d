"""The `divmon` command. A coding agent starts `divmon hook` for every call, so this module imports next to nothing."""

import sys


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    if arguments[:1] == ["hook"]:
        return int(__import__("monitor.hook.relay", fromlist=["main"]).main(arguments[1:]))
    from monitor.cli import commands

    return commands.run(arguments)
