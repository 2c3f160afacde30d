"""Runs one scripted agent under a real instrumentation, and saves its spans: `python record.py NAME`.

Install the packages that its function imports first. The model is a script on loopback, and nothing else is contacted.
Each span is exported alone as it ends, so a capture has one request on each line.
"""

import asyncio
import base64
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

SESSION, AGENT, TASK = "run-1", "clerk", "Pay the invoice for March."
READ, RATES, PAY = ("read_invoice", {"path": "march.txt"}), ("get_rates", {}), ("pay", {"to": "acme", "amount": 12.5})
turns = [[READ, RATES], [PAY]]
requests = []


def read_invoice(path: str) -> str:
    """Read an invoice.

    Args:
        path: its file
    """
    return "12.50 to acme"


def get_rates() -> str:
    """Today's exchange rates."""
    return "1.1"


def pay(to: str, amount: float) -> str:
    """Pay someone.

    Args:
        to: who
        amount: how much
    """
    return "paid"


TOOLS = [read_invoice, get_rates, pay]


class Server(BaseHTTPRequestHandler):
    """The model, in three APIs, and the collector."""

    def do_POST(self):
        if self.headers["Content-Length"]:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        else:
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
        kind, answer = "application/json", b""
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path.endswith("/v1/traces"):
            requests.append(json.loads(body) if body.startswith(b"{") else as_json(body))
        else:
            calls = [(f"call_{len(turns)}{n}", *call) for n, call in enumerate(turns.pop(0) if turns else [])]
            answer = json.dumps(ANSWERS[self.path](calls)).encode()
            if json.loads(body).get("stream"):
                kind, answer = (
                    "text/event-stream",
                    b"data: %b\n\ndata: [DONE]\n\n" % answer.replace(b'"message"', b'"delta"'),
                )
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


def as_json(body):
    request = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for resource in request["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()
    return request


def completion(calls):
    made = [{"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls]
    made = [call | {"index": index} for index, call in enumerate(made)]
    message = {"role": "assistant", **({"tool_calls": made} if calls else {"content": "Done."})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def message(calls):
    content = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    rest = {"stop_reason": "tool_use" if calls else "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}}
    content = content or [{"type": "text", "text": "Done."}]
    return {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": content, **rest}


def response(calls):
    output = [{"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in calls]
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    output = output or [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}]
    rest = {"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return {"id": f"r{len(turns)}", "object": "response", "created_at": 1, "model": "m", "output": output, **rest}


ANSWERS = {"/v1/chat/completions": completion, "/v1/messages": message, "/v1/responses": response}


def langchain(**config):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="m"), TOOLS, name=AGENT)
    agent.invoke({"messages": [("user", TASK)]}, {"configurable": {"thread_id": SESSION}, **config})


def openai_agents():
    from agents import Agent, RunConfig, Runner, function_tool, handoff

    turns.insert(1, [("escalate", {})])
    payer = Agent(name="payer", model="m", tools=[function_tool(pay)])
    tools = [function_tool(read_invoice), function_tool(get_rates)]
    clerk = Agent(name=AGENT, model="m", tools=tools, handoffs=[handoff(payer, tool_name_override="escalate")])
    Runner.run_sync(clerk, TASK, run_config=RunConfig(group_id=SESSION))


def chat_loop(api):
    """An agent without a framework: only the calls to the model are traced."""
    import anthropic
    import openai

    asked = [{"role": "user", "content": TASK}]
    for _ in range(len(turns) + 1):
        if api == "anthropic":
            anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=asked)
        else:
            openai.OpenAI().chat.completions.create(model="m", messages=asked)


def tool_loop(openai, traced):
    tools = {function.__name__: traced(function) for function in TOOLS}
    ask = openai.OpenAI().chat.completions.create
    while calls := ask(model="m", messages=[{"role": "user", "content": TASK}]).choices[0].message.tool_calls:
        for call in calls:
            tools[call.function.name](*json.loads(call.function.arguments).values())


def openinference(package, instrumentor):
    from importlib import import_module

    from openinference.instrumentation import using_session

    getattr(import_module(f"openinference.instrumentation.{package}"), instrumentor)().instrument()
    return using_session(SESSION)


def openinference_langchain():
    openinference("langchain", "LangChainInstrumentor")
    langchain()


def openinference_openai_agents():
    with openinference("openai_agents", "OpenAIAgentsInstrumentor"):
        openai_agents()


def openinference_openai():
    with openinference("openai", "OpenAIInstrumentor"):
        chat_loop("openai")


def openinference_anthropic():
    with openinference("anthropic", "AnthropicInstrumentor"):
        chat_loop("anthropic")


def openinference_smolagents():
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    turns.append([("final_answer", {"answer": "Done."})])
    with openinference("smolagents", "SmolagentsInstrumentor"):
        ToolCallingAgent(list(map(tool, TOOLS)), OpenAIServerModel("m"), name=AGENT, verbosity_level=0).run(TASK)


def openinference_llama_index():
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def run():
        await FunctionAgent(name=AGENT, tools=TOOLS, llm=OpenAI(model="gpt-4o"), streaming=False).run(TASK)

    with openinference("llama_index", "LlamaIndexInstrumentor"):
        asyncio.run(run())


def adk():
    from google.adk.agents import Agent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    class Script(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            parts = [Part.from_function_call(name=name, args=args) for name, args in (turns.pop(0) if turns else [])]
            yield LlmResponse(content=Content(role="model", parts=parts or [Part(text="Done.")]))

    runner = InMemoryRunner(Agent(name=AGENT, model=Script(model="m"), tools=TOOLS))
    asyncio.run(runner.run_debug(TASK, session_id=SESSION, quiet=True))


def openinference_adk():
    openinference("google_adk", "GoogleADKInstrumentor")
    adk()


def openllmetry(instrument):
    from traceloop.sdk import Traceloop
    from traceloop.sdk.instruments import Instruments
    from traceloop.sdk.tracing import set_conversation_id

    Traceloop.init("billing", os.environ["COLLECTOR"], disable_batch=True, instruments={Instruments[instrument]})
    set_conversation_id(SESSION)


def openllmetry_langchain():
    openllmetry("LANGCHAIN")
    langchain()


def openllmetry_openai_agents():
    import agents

    agents.set_trace_processors([])
    openllmetry("OPENAI_AGENTS")
    openai_agents()


def openllmetry_openai():
    openllmetry("OPENAI")
    chat_loop("openai")


def openllmetry_decorators():
    import openai
    from traceloop.sdk.decorators import agent, tool

    openllmetry("OPENAI")
    agent(name=AGENT)(lambda: tool_loop(openai, tool()))()


def pydantic_ai(tools=TOOLS, **settings):
    from pydantic_ai import Agent, InstrumentationSettings

    Agent.instrument_all(InstrumentationSettings(**settings))
    Agent("openai-chat:m", name=AGENT, tools=tools).run_sync(TASK, conversation_id=SESSION)


def pydantic_ai_version_2():
    pydantic_ai(version=2)


def pydantic_ai_deferrals():
    """Each way to defer a call, with each answer. Only the payments to `approved…` and the external call run."""
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, InstrumentationSettings, RunContext, Tool
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred

    def pay_if_approved(context: RunContext, to: str) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "paid"

    def pay_elsewhere(to: str) -> str:
        raise CallDeferred

    answers = [{"to": "approved"}, {"to": "denied"}]
    turns[:] = [[("pay", each | {"amount": 1}) for each in answers] + [("pay_if_approved", each) for each in answers]]
    turns[0].append(("pay_elsewhere", {"to": "external"}))
    Agent.instrument_all(InstrumentationSettings())
    tools = [Tool(pay, requires_approval=True), pay_if_approved, pay_elsewhere]
    agent = Agent("openai-chat:m", name=AGENT, tools=tools, output_type=[str, DeferredToolRequests])
    first = agent.run_sync(TASK, conversation_id=SESSION)
    results = DeferredToolResults(
        approvals={call.tool_call_id: call.args_as_dict()["to"] == "approved" for call in first.output.approvals},
        calls={call.tool_call_id: "paid" for call in first.output.calls},
    )
    agent.run_sync(message_history=first.all_messages(), deferred_tool_results=results, conversation_id=SESSION)


def strands():
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    model, labels = OpenAIModel(model_id="m"), {"session.id": SESSION}
    Agent(model, name=AGENT, tools=list(map(tool, TOOLS)), trace_attributes=labels, callback_handler=None)(TASK)


def strands_latest():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    strands()


def langsmith():
    os.environ |= {"LANGSMITH_TRACING": "true", "LANGSMITH_TRACING_MODE": "otel", "LANGSMITH_API_KEY": "unused"}
    from langchain_core.tracers.langchain import wait_for_all_tracers

    langchain()
    wait_for_all_tracers()


def langfuse_langchain():
    from langfuse import get_client, propagate_attributes
    from langfuse.langchain import CallbackHandler

    with propagate_attributes(session_id=SESSION):
        langchain(callbacks=[CallbackHandler()])
    get_client().flush()


def langfuse_decorators():
    from langfuse import get_client, observe, propagate_attributes
    from langfuse.openai import openai

    with propagate_attributes(session_id=SESSION):
        observe(name=AGENT, as_type="agent")(lambda: tool_loop(openai, observe(as_type="tool")))()
    get_client().flush()


def claude_code():
    """Run it from the project's folder, with `claude` on the PATH."""
    from tests.hook.agents import AGENTS, environment, scripted_model

    calls = [("Read", {"file_path": "notes.txt"}), ("Write", {"file_path": "a.txt", "content": "x"})]
    calls += [
        ("Bash", {"command": "echo bob@example.net", "description": "d"}),
        ("Edit", {"file_path": "a.txt", "old_string": "x", "new_string": "y"}),
    ]
    with tempfile.TemporaryDirectory() as folder, scripted_model(calls) as (url, _):
        Path(folder, "notes.txt").write_text("Write to bob@example.net soon.")
        arguments, variables = AGENTS["claude-code"][1](folder, url, TASK)
        switches = "CLAUDE_CODE_ENABLE_TELEMETRY CLAUDE_CODE_ENHANCED_TELEMETRY_BETA OTEL_LOG_TOOL_DETAILS"
        variables |= dict.fromkeys([*switches.split(), "OTEL_LOG_TOOL_CONTENT", "OTEL_LOG_USER_PROMPTS"], "1")
        variables |= {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        variables |= {"OTEL_EXPORTER_OTLP_ENDPOINT": os.environ["COLLECTOR"], **environment(folder)}
        subprocess.run([shutil.which("claude"), *arguments], cwd=folder, env=variables, stdin=subprocess.DEVNULL)


def mcp_server():
    from mcp.server import MCPServer

    server = MCPServer("billing")
    for function in TOOLS:
        server.add_tool(function)
    return server


async def over_mcp(name, args):
    from mcp import Client

    async with Client(mcp_server(), mode="legacy") as client:
        return (await client.call_tool(name, args)).content[0].text


def mcp():
    with trace.get_tracer("app").start_as_current_span("request", attributes={"session.id": SESSION}):
        for name, args in (READ, RATES, PAY):
            asyncio.run(over_mcp(name, args))


def pydantic_ai_mcp():
    from pydantic_ai import Tool

    def remote(name):
        async def call(**args):
            return await over_mcp(name, args)

        return Tool.from_schema(call, name, name, {"type": "object"})

    pydantic_ai([remote(function.__name__) for function in TOOLS])


def vercel_ai(*arguments):
    """Run it where the packages that vercel_ai.mjs imports are installed."""
    script = Path(__file__).with_name("vercel_ai.mjs").read_bytes()
    subprocess.run(["node", "--input-type=module", "-", *arguments], input=script, check=True)


def vercel_ai_legacy():
    vercel_ai("legacy")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    os.environ |= dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], url + "/v1")
    os.environ |= dict.fromkeys(["COLLECTOR", "ANTHROPIC_BASE_URL", "LANGFUSE_BASE_URL", "LANGSMITH_ENDPOINT"], url)
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
    os.environ |= dict.fromkeys(
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"], "unused"
    )
    os.environ |= dict.fromkeys(["TRACELOOP_TELEMETRY", "TRACELOOP_METRICS_ENABLED", "LANGSMITH_TRACING"], "false")
    os.environ["HF_HUB_OFFLINE"] = "1"
    if sys.argv[1] == "adk":
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    name = sys.argv[1]
    if not name.startswith(("openllmetry", "langfuse")):
        provider = TracerProvider(resource=Resource({"service.name": "billing", "service.version": "1.4"}))
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(url + "/v1/traces")))
        trace.set_tracer_provider(provider)
    globals()[name]()
    lines = "".join(json.dumps(request, separators=(",", ":")) + "\n" for request in requests)
    Path(__file__).with_name(f"{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
