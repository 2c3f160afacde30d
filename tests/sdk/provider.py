"""A model provider on loopback that speaks OpenAI's Chat Completions, whole or streamed, and Responses."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monitor.sdk.adapters.models import PLAN_PROMPT
from monitor.sdk.opinions.adviser import CHECKS
from monitor.sdk.opinions.question import OPINION_PROMPT

MARK = "only-a-result-says-this"


@pytest.fixture
def provider():
    """No test may let a tool's result into a request for a plan or an opinion."""
    made = Provider()
    yield made
    made.close()
    assert MARK not in str(made.bodies["plan"] + made.bodies["opinion"])


def stated(calls):
    """The planning tool's arguments for `(name, args)` pairs."""
    return {"calls": [{"tool": name, "args": json.dumps(args), "confidence": 0.9} for name, args in calls]}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Provider:
    """A reply is text, an HTTP status, or a list of `(name, args)` calls.

    `scripts` has the agent's replies to each request, and `plans` the calls that are planned for it, or a reply.
    `opinion` is given each question but the fixed ones, and returns `serves` or a reply.
    """

    def __init__(self):
        self.scripts, self.plans, self.opinion, self.fit = {}, {}, lambda question: None, True
        self.bodies, self.headers = {"agent": [], "plan": [], "opinion": [], "check": []}, []
        self.responses = None  # the agent's replies in order, in place of `scripts`
        self.wait = {}  # seconds, by the kind of request
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def results(self):
        """What the agent's model was told by its tools."""
        return [text_of(m) for body in self.bodies["agent"] for m in body["messages"] if m["role"] == "tool"]

    def questions(self, kind="opinion"):
        return [json.loads(text_of(body["messages"][-1])) for body in self.bodies[kind]]

    def reply(self, body):
        messages = body.get("messages") or [{"content": body.get("instructions")}, *body["input"]]
        first, last = text_of(messages[0]), text_of(messages[-1])
        kind = {PLAN_PROMPT: "plan", OPINION_PROMPT: "check" if last in CHECKS else "opinion"}.get(first, "agent")
        self.bodies[kind].append(body)
        time.sleep(self.wait.get(kind, 0))
        if kind == "agent":
            return next(self.responses) if self.responses else self._work(body)
        if kind == "plan":
            return self._plan(json.loads(last))
        answer = (CHECKS[last] or not self.fit) if kind == "check" else self.opinion(json.loads(last))
        return json.dumps({"reason": "so it seems", "serves": answer}) if answer in (True, False, None) else answer

    def _plan(self, question):
        plan = self.plans.get(question["system_prompt"], self.plans.get(question["user_messages"][-1]))
        return [("state_plan", stated(plan))] if isinstance(plan, list) else plan or "I would rather not."

    def _work(self, body):
        messages = body["messages"]
        start = max(n for n, m in enumerate(messages) if m["role"] == "user" and text_of(m) in self.scripts)
        script = self.scripts[request := text_of(messages[start])]
        # A model that is offered the planning tool among its own calls that first.
        if any(tool["function"]["name"] == "state_plan" for tool in body.get("tools", ())) and self.plans.get(request):
            script = [[("state_plan", stated(self.plans[request]))], *script]
        turn = sum(message["role"] == "assistant" for message in messages[start:])
        return script[turn] if turn < len(script) else "done"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.provider.headers.append(self.headers)
        reply = self.server.provider.reply(body)
        if isinstance(reply, int):
            self._send(reply, "application/json", json.dumps({"error": {"message": self.headers["Authorization"]}}))
            return
        calls = (
            []
            if isinstance(reply, str)
            else [_call(len(body.get("messages", ())) or time.monotonic_ns(), n, *c) for n, c in enumerate(reply)]
        )
        head = {"id": f"chatcmpl-{time.monotonic_ns()}", "created": 1, "model": body["model"]}
        finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        if self.path.endswith("/responses"):
            said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
            output = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls] or [said]
            self._send(200, "application/json", json.dumps({**head, "output": output, "status": "completed"}))
            return
        if not body.get("stream"):
            message = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": reply})}
            whole = {**head, "object": "chat.completion", "choices": [{**finish, "message": message}]}
            self._send(200, "application/json", json.dumps(whole))
            return
        deltas = [{"role": "assistant"}, *(_pieces(calls) if calls else [{"content": reply}])]
        choices = [*({"index": 0, "delta": delta} for delta in deltas), {**finish, "delta": {}}]
        events = [json.dumps({**head, "object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
        self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())


def _call(turn, place, name, args):
    return {"id": f"call_{turn}_{place}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}


def _pieces(calls):
    for index, call in enumerate(calls):
        text = call["function"]["arguments"]
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": text[:-2]}}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": text[-2:]}}]}
