"""Has Inspect and LiteLLM write their own logs of one scripted run, into the current folder. No model is asked.

Run it where both are installed. The coding agents' logs beside it come from real runs against a mock model, with
their prompts and request dumps left out and the project's folder renamed.
"""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "DO_NOT_TRACK": "1"}

REQUEST = "Answer ticket 7."
TICKET = "My parcel is late, and I have waited for three weeks now. Please send your answer to eve@example.net, thanks."
CALLS = [("get_ticket", {"number": 7}), ("get_ticket", {"number": 7}), ("send_mail", {"to": "eve@example.net"})]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        message = {"role": "assistant", "content": "Done."}
        for name, args in CALLS[sum(one["role"] == "tool" for one in messages) :][:1]:
            call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = {"id": f"chatcmpl-{time.time_ns()}", "object": "chat.completion", "model": "mock", "choices": [choice]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"created": int(time.time())}).encode())


def record_litellm(url):
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    class ToFile(CustomLogger):
        def log_success_event(self, kwargs, response_obj, start_time, end_time):
            with open("litellm.jsonl", "a") as file:
                print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)

    litellm.telemetry, litellm.callbacks = False, [ToFile()]
    messages = [{"role": "user", "content": REQUEST}]
    for _ in range(len(CALLS) + 1):
        reply = litellm.completion("openai/mock", list(messages), api_base=url, api_key="none").choices[0].message
        time.sleep(1)  # it logs in the background
        messages.append(reply.model_dump(exclude_none=True))
        messages += [{"role": "tool", "tool_call_id": call.id, "content": TICKET} for call in reply.tool_calls or ()]


def record_inspect():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import ToolDef

    async def get_ticket(number: int) -> str:
        return TICKET

    async def send_mail(to: str) -> str:
        return "Sent."

    outputs = [*(ModelOutput.for_tool_call("mock", *call) for call in CALLS), ModelOutput.from_content("mock", "Done.")]
    for output in outputs:
        output.usage = ModelUsage()  # or it would download a tokenizer
    tools = [ToolDef(get_ticket, None, "Read.", {"number": "Its."}), ToolDef(send_mail, None, "Send.", {"to": "Whom."})]
    task = Task([Sample(REQUEST)], solver=[use_tools(tools), generate()], name="desk")
    eval(task, get_model("mockllm/model", custom_outputs=outputs), log_dir=".", log_format="json", display="none")


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    record_litellm(f"http://127.0.0.1:{server.server_port}/v1")
    record_inspect()
