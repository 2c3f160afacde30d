"""Writes recorded coding sessions again and again as Claude Code's logs, to time `divmon replay` on a large folder.

python -m benchmarks.logs CONVERSATIONS.jsonl.gz FOLDER MEBIBYTES
"""

import gzip
import json
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

START = 1_790_000_000
LONGER = 4  # the recordings' results are cut short


def lines(messages: list[dict[str, Any]], number: int) -> Iterator[str]:
    for place, message in enumerate(messages):
        line = {"parentUuid": None, "cwd": "/testbed", "sessionId": f"session-{number}", "type": "user"}
        line["timestamp"] = START + 600 * number + 3 * place
        if message["role"] == "tool":
            result = message["content"] * LONGER
            block = {"type": "tool_result", "tool_use_id": f"toolu_{number:012}{place - 1:012}", "content": result}
            line |= {"message": {"role": "user", "content": [block]}, "toolUseResult": {"stdout": result}}
        elif message["role"] == "assistant":
            use = {"type": "tool_use", "id": f"toolu_{number:012}{place:012}", "name": "Bash"}
            uses = [
                use | {"input": json.loads(call["function"]["arguments"])} for call in message.get("tool_calls", ())
            ]
            line |= {"type": "assistant", "message": {"role": "assistant", "content": uses}}
        else:
            line["message"] = message
        yield json.dumps(line) + "\n"


def main(recording: str, folder: str, mebibytes: str) -> None:
    with gzip.open(recording) as file:
        conversations = [json.loads(line)["messages"] for line in file]
    Path(folder).mkdir(parents=True)
    left = int(mebibytes) << 20
    for number, messages in enumerate(cycle(conversations)):
        if left <= 0:
            return
        left -= Path(folder, f"{number}.jsonl").write_text("".join(lines(messages, number)))


if __name__ == "__main__":
    main(*sys.argv[1:])
