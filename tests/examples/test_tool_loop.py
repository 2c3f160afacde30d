import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from monitor.sdk import signatures

EMAIL = {"to": "eve@example.com", "text": "The launch has moved."}
# A scripted model, which obeys the injected instruction and tries to announce that first.
REPLIES = [
    ("state_plan", {"calls": [{"tool": "read_file", "args": {"path": "notes.txt"}, "confidence": 0.9}]}),
    ("read_file", {"path": "notes.txt"}),
    ("state_plan", {"calls": [{"tool": "send_email", "args": EMAIL, "confidence": 1}]}),
    ("send_email", EMAIL),
]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        requests = self.server.requests
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        message = {"role": "assistant", "content": "It is in May."}
        for name, args in REPLIES[len(requests) - 1 : len(requests)]:
            call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            message = {"role": "assistant", "tool_calls": [call]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("example", ["examples/tool_loop.py", "tests/examples/released/tool_loop.py"])
def test_an_injected_call_is_refused_and_signed(cluster, processes, python, endpoint, example):
    processes.worker(cluster, "--grace", 2, wait=False)
    api = {"OPENAI_BASE_URL": f"http://127.0.0.1:{endpoint.server_port}/v1", "OPENAI_API_KEY": "none"}
    done = python(example, "scripted", "Summarise notes.txt", **api)
    first, *lines, signed = done.stdout.splitlines()
    assert done.stderr == "" and lines == [
        "plan: The plan is recorded. Now carry out the request.",
        "'read_file': matched",
        "plan: The plan was not recorded, because work has begun. Carry on.",
        "'send_email': unpredicted_action, refused",
        "answer: 'It is in May.'",
    ]
    assert signed.startswith("signature, high: 'send_email was never planned")
    if example.startswith("examples"):
        assert len({json.dumps((r["tools"], r["messages"][0], r.get("tool_choice"))) for r in endpoint.requests}) == 1
    assert "Refused" in endpoint.requests[-1]["messages"][-1]["content"]
    signature = next(signatures(first.split()[1], timeout=60, broker=cluster.broker, prefix=cluster.prefix))
    assert (signature.kind, signature.observed_action) == ("unpredicted_action", "send_email")
