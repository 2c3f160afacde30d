"""Record and judge a coding agent's calls. The agent runs this, with one event on standard input."""

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from monitor.config.settings import catalogue
from monitor.errors import DivmonError
from monitor.hook import agents, relay, resident, store
from monitor.hook.events import Hook

# Settings are read later than for other commands, since a wrong one must not stop the user's prompts.
GROUPS = ()
_SHOWN = ("url", "http_token_file", "broker", "baseline", "include_args", "opinion_url", "opinion_model")
_OWN = ("install", "uninstall", "resident")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--install [AGENT] | --uninstall [AGENT]] [--block] [SETTING ...]"
    parser.epilog = "Any other setting of `divmon run` is a flag here too."
    names = ", ".join(agents.AGENTS)
    task = parser.add_mutually_exclusive_group()
    which: dict[str, Any] = {"nargs": "?", "const": "all", "choices": [*agents.AGENTS, "all"], "metavar": "AGENT"}
    task.add_argument("--install", **which, help=f"add the hook, with these flags, to {names}, or to all that you have")
    task.add_argument("--uninstall", **which, help="take it out again")
    task.add_argument("--resident", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--block", action="store_true", help="ask you about a high call, or else refuse it")
    parser.add_argument("--agent", metavar="NAME", help="the records' label (default: the coding agent's name)")
    parser.add_argument("--hash-key-file", metavar="FILE", help="send values as hashes, keyed with this file's text")
    parser.add_argument("--config", metavar="FILE", help="TOML file of settings and tool rules")
    for setting in (setting for setting in catalogue() if setting.description):
        text = setting.description if setting.name in _SHOWN else argparse.SUPPRESS
        if isinstance(setting.default, bool):
            parser.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            parser.add_argument(setting.flag, metavar=setting.name.split("_")[-1].upper(), help=text)


def main(args: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(args).items() if name not in _OWN}
    new_hook = partial(Hook, **options)
    if args.install or args.uninstall:
        return _install(args.install or args.uninstall, _flags(options) if args.install else None, new_hook)
    arguments = [word for word in sys.argv[2:] if word != "--resident"]
    with suppress(OSError):  # the event's own answer will say what is wrong with the folder
        resident.log_to_file()
    if args.resident:
        resident.Resident(relay.socket_name(arguments), args.block, new_hook).serve()
        return 0
    if sys.stdin.isatty():
        raise DivmonError("a coding agent runs this command; set that up with `divmon hook --install`")
    status = relay.give(resident.reply_to(sys.stdin.buffer.read(), args.block, new_hook))
    if not status:
        with suppress(OSError):  # the next event is then handled as this one was
            resident.start(arguments)
    return status


def _install(which: str, flags: list[str] | None, new_hook: "partial[Hook]") -> int:
    chosen = [agent for name, agent in agents.AGENTS.items() if name == which or (which == "all" and agent.is_present)]
    if not chosen:
        raise DivmonError(f"found no coding agent; name one of {', '.join(agents.AGENTS)}")
    outbox = None if flags is None else new_hook().outbox  # a wrong setting shows now, and not at every call
    for agent in chosen:
        agents.install(agent, flags)
        print(
            f"The hook is in {agent.settings}. {agent.advice}".strip() if outbox else f"No hook is in {agent.settings}."
        )
    for path in store.folder().glob("*.socket"):
        path.unlink(missing_ok=True)
    if outbox is not None:
        print(f"Records go to {outbox.destination}, and wait in {outbox.folder}.")
        print(
            "High calls are held." if "--block" in (flags or ()) else "No call is held; --block would hold high ones."
        )
    return 0


def _flags(options: dict[str, Any]) -> list[str]:
    """The flags for a command that will run in any folder."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value and name.endswith(("password", "token", "key", "secret")):
            raise DivmonError(f"{flag} would be written to the agent's settings; give {flag}-file instead")
        if isinstance(value, str):
            flags += [flag, os.path.abspath(value) if name.endswith(("config", "baseline", "_file")) else value]
        elif value or (value is False and name != "block"):
            flags.append(flag if value else "--no-" + flag[2:])
    return flags
