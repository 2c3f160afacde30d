"""Print an agent's self-model as JSON. SELF_MODEL_FILE names its file and AGENT_NAME the agent. Nothing is written."""

import argparse
import json
import os
import sys

from monitor.sdk.self_model import state_file
from monitor.sdk.self_model.model import OtherAgentsFile, SelfModel

GROUPS = ()

# Of several flags, the first here wins.
_VIEWS = {
    "json": (SelfModel.to_dict, "the whole model"),
    "summary": (SelfModel.get_summary, "status, overall confidence and counts (the default)"),
    "capabilities": (SelfModel.get_capabilities, "what is available, active and being learned"),
    "confidence": (SelfModel.get_confidence, "overall and by domain, with the recent changes"),
    "state": (SelfModel.get_cognitive_state, "status, focus, depth and the time of the last thought"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, (_, text) in _VIEWS.items():
        short = [f"-{name[0]}"] if name in ("json", "summary") else []
        parser.add_argument(*short, f"--{name}", action="store_true", help=text)


def main(args: argparse.Namespace) -> int:
    try:
        model = SelfModel()
    except OtherAgentsFile as mismatch:
        # Reading does the owner no harm, and every view names the owner.
        print(f"divmon: AGENT_NAME is ignored: {mismatch}", file=sys.stderr)
        model = SelfModel(mismatch.owner, mismatch.path)
    if not os.path.exists(model.path):
        print(f"divmon: there is no {model.path} yet, so this is a fresh self-model", file=sys.stderr)
    view = _VIEWS[next((name for name in _VIEWS if getattr(args, name)), "summary")][0]
    text = state_file.encode(view(model)).decode()
    # JSON leaves some characters that drive terminals as they are.
    safe = "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
    sys.stdout.buffer.write(safe.encode() + b"\n")  # JSON is UTF-8 whatever the locale
    return 0
