"""Finds a subcommand, parses its arguments and runs it.

Each subcommand is a module here, imported only when it is called. It has `GROUPS` (the groups of settings that it
takes as flags), `add_arguments(parser)` and `main(args) -> int`. With any groups, `args.settings` holds the settings.
The light client has the modules of only some of them.
"""

import argparse
import io
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from monitor import __version__
from monitor.errors import DivmonError

COMMANDS = {
    "demo": "run a simulated fleet, a worker and the embedded broker",
    "run": "run a worker",
    "replay": "analyse files, with no broker",
    "learn": "learn what is usual for each agent from its past actions",
    "compare": "show what other settings would change, or how an agent's versions differ",
    "hook": "record and judge a coding agent's calls",
    "send": "publish files to the input topics",
    "export": "write the input topics to files",
    "review": "clear or confirm a session's flag",
    "triage": "review high flags by a second opinion",
    "tail": "follow an output topic",
    "ui": "serve a live page for the whole fleet",
    "self-model": "print an agent's self-model",
    "doctor": "check a deployment",
    "schema": "print the JSON Schema of a record",
}
_CLIENT_COMMANDS = ("hook", "self-model")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DivmonError(f"{message} (see '{self.prog} --help')")


def run(argv: list[str]) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    try:
        return _dispatch(argv)
    except DivmonError as error:
        print(f"divmon: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes standard output once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(argv: list[str]) -> int:
    whole = find_spec("monitor.stream") is not None
    installed = COMMANDS if whole else _CLIENT_COMMANDS
    parser = Parser(
        prog="divmon",
        description="See what agents do that they did not predict they would do.",
        epilog="commands:\n" + "\n".join(f"  {name:<12}{COMMANDS[name]}" for name in installed),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("command", nargs="?", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    chosen = parser.parse_args(argv[:1])
    if chosen.version:
        print("divmon", __version__)
        return 0
    if not chosen.command:
        parser.error("name a command: " + ", ".join(installed))
    if chosen.command not in installed:
        raise DivmonError(
            f"this is the light client, which has only {' and '.join(installed)}; for `divmon {chosen.command}`, "
            "install the whole product in an environment of its own, as its README shows"
        )

    command = import_module("monitor.cli." + chosen.command.replace("-", "_"))
    parser = Parser(prog=f"divmon {chosen.command}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    if command.GROUPS:
        args = import_module("monitor.cli.flags").parse_with_settings(parser, command.GROUPS, argv[1:])
    else:
        args = parser.parse_args(argv[1:])
    status: int = command.main(args)
    return status
