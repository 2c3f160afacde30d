"""The `divmon` command. A coding agent starts `divmon hook` for every call, so this module imports next to nothing."""

import sys


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    if arguments[:1] == ["hook"]:
        from monitor.hook import relay

        if (status := relay.ask_resident(arguments[1:])) is not None:
            return status
    from monitor.cli import commands

    return commands.run(arguments)
