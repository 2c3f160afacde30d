"""Where each instrumentation puts things. In every list, the first that a span has counts."""

import re
from enum import IntEnum
from typing import NamedTuple


class SpanRole(IntEnum):
    """What a span reports. Of two reports of one call, the greater is nearer to the agent. The values are stored."""

    OTHER = 0
    CHAT = 1
    MCP_SERVER = 2
    MCP_CLIENT = 3
    HANDOFF = 4
    TOOL = 5
    PLAN = 6  # a call of the planning tool, which a chat span or a tool span reported


_TRACELOOP = "traceloop.association.properties."
MCP_METHOD, MCP_CALL = "mcp.method.name", "tools/call"

# By attribute, and then by its value in lower case.
ROLES: dict[str, dict[str, SpanRole]] = {
    MCP_METHOD: {MCP_CALL: SpanRole.MCP_CLIENT},
    "gen_ai.operation.name": {
        "execute_tool": SpanRole.TOOL,
        "handoff": SpanRole.HANDOFF,
        "chat": SpanRole.CHAT,
        "generate_content": SpanRole.CHAT,
    },
    "openinference.span.kind": {"tool": SpanRole.TOOL, "llm": SpanRole.CHAT},
    "traceloop.span.kind": {"tool": SpanRole.TOOL, "handoff": SpanRole.HANDOFF},
    "llm.request.type": {"chat": SpanRole.CHAT},
    "ai.operationId": {
        "ai.toolcall": SpanRole.TOOL,
        "ai.generatetext.dogenerate": SpanRole.CHAT,
        "ai.streamtext.dostream": SpanRole.CHAT,
    },
}

SESSION = (
    "gen_ai.conversation.id",
    "session.id",
    _TRACELOOP + "session_id",
    _TRACELOOP + "thread_id",
    "ai.telemetry.metadata.sessionId",
    "gcp.vertex.agent.session_id",
    "langfuse.session.id",
)
AGENT = ("gen_ai.agent.name", "agent.name", _TRACELOOP + "lc_agent_name", "ai.telemetry.functionId")
METADATA, AGENT_IN_METADATA = "metadata", "lc_agent_name"  # OpenInference, on LangChain
VERSION = ("gen_ai.agent.version", "service.version")
EFFECT = "divmon.effect"

TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
BEFORE_TOOL_NAME = re.compile(rf"^(?:execute_tool|(?:MCP send )?{MCP_CALL})(?: |$)")  # in a span's own name
BOOKKEEPING = frozenset({"(merged tools)", "(merged)"})  # ADK joins the results of parallel calls in such a span
HANDOFF_NAME = re.compile(r"handoff to (.+)|.* → (.+)\.handoff")  # the group is the agent that takes over
HANDOFF_PREFIX = "transfer_to_"

ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "input.value",
    "tool_arguments",
    "ai.toolCall.args",
    "traceloop.entity.input",
    "gcp.vertex.agent.tool_call_args",
)
PLACEHOLDERS = {"gcp.vertex.agent.tool_call_args": "{}"}  # what ADK writes when it is told to record no content
SCHEMA = "tool.parameters"


class Envelope(NamedTuple):
    """An object that a tracer puts around a call's arguments."""

    keys: set[str]  # it has no others
    marks: set[str]  # it has at least one of these
    named: str
    unnamed: str
    scopes: tuple[str, ...]  # parts of the names of the instrumentations that write it


ENVELOPES = (
    Envelope(
        {"input_str", "inputs", "tags", "metadata", "kwargs"}, {"input_str"}, "inputs", "input_str", ("langchain",)
    ),
    Envelope(
        {"args", "kwargs", "sanitize_inputs_outputs"},
        {"args", "kwargs"},
        "kwargs",
        "args",
        ("traceloop", "smolagents", "llama"),
    ),
)

# A chat span has the model's calls as JSON, or spread over attributes that are numbered by message and by call.
CHAT_CALLS = ("gen_ai.output.messages", "ai.response.toolCalls")
SPREAD_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")
SPREAD_CALL = re.compile(
    r"\.(\d{1,6})\.(?:message\.)?tool_calls\.(\d{1,6})\.(?:tool_call\.function\.)?(name|arguments)$"
)

# These trace every tool that runs, so a call that only their chat span has did not run.
TRACES_EVERY_TOOL = ("pydantic-ai", "openai_agents", "google_adk", "gcp.vertex.agent", "smolagents")
INTEGRATION, INTEGRATION_IN_METADATA = _TRACELOOP + "ls_integration", "ls_integration"
INTEGRATION_TRACES_EVERY_TOOL = "langchain_create_agent"
# These always name the agent, but only on a span that ends when the agent's work does.
NAMES_AGENT_LAST = ("openinference.instrumentation.openai_agents",)

ATTRIBUTES = frozenset(
    (*ROLES, *AGENT, *VERSION, *TOOL_NAME, *ARGUMENTS, *CHAT_CALLS, METADATA, EFFECT, SCHEMA, INTEGRATION)
)
