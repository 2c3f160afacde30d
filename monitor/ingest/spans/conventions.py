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
_LANGSMITH = "langsmith.metadata."
LANGFUSE = "langfuse.observation."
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
    LANGFUSE + "type": {"tool": SpanRole.TOOL, "generation": SpanRole.CHAT},
}

SESSION = (
    "gen_ai.conversation.id",
    "session.id",
    _TRACELOOP + "session_id",
    _TRACELOOP + "thread_id",
    "ai.telemetry.metadata.sessionId",
    "gcp.vertex.agent.session_id",
    "langfuse.session.id",
    *(_LANGSMITH + name for name in ("session_id", "thread_id", "conversation_id")),
    LANGFUSE + "metadata.thread_id",
)
# Where tracers put LangChain's metadata. Langfuse writes each value as JSON.
_LANGCHAIN = (_TRACELOOP, _LANGSMITH, LANGFUSE + "metadata.")
AGENT = ("gen_ai.agent.name", "agent.name", *(each + "lc_agent_name" for each in _LANGCHAIN), "ai.telemetry.functionId")
NAMED_AGENT = LANGFUSE + "type"  # if this is `agent`, the span's name is the agent's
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
    "gen_ai.prompt",  # LangSmith
    LANGFUSE + "input",
)
PLACEHOLDERS = {"gcp.vertex.agent.tool_call_args": "{}"}  # what ADK writes when it is told to record no content
SCHEMA = "tool.parameters"


# Pydantic AI makes a span of a call that asks for approval, and another if the call then runs.
DEFERRAL, AWAITS_APPROVAL = "pydantic_ai.tool.deferral.name", "ApprovalRequired"

CLAUDE_CODE_SCOPE, CLAUDE_CODE = "com.anthropic.claude_code.tracing", "claude-code"
# It records only these arguments, each as an attribute: by the attribute, the argument's name.
CLAUDE_CODE_ARGUMENTS = {"full_command": "command", "file_path": "file_path"}
CLAUDE_CODE_WRITE = "Write"  # what it records as this tool's output is the `content` that it was given
CLAUDE_CODE_REQUEST, NOT_RECORDED = "user_prompt", "<REDACTED>"
DECISION, REFUSED = "decision", "reject"  # on a child of the tool's span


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
        ("traceloop", "smolagents", "llama", "langfuse"),
    ),
)

RESULT = (
    "gen_ai.tool.call.result",
    "output.value",
    "tool_response",
    "ai.toolCall.result",
    "traceloop.entity.output",
    "gcp.vertex.agent.tool_response",
    "gen_ai.completion",
    LANGFUSE + "output",
)
# A tracer's or a framework's object has the result as its only member, or beside another that marks the object.
RESULT_ALONE = ("output", "result")
RESULT_BESIDE = (
    ("output", "kwargs"),  # OpenLLMetry
    ("kwargs", "lc"),  # this and the next two are LangChain's messages
    ("data", "type"),
    ("content", "tool_call_id"),
    ("response", "name"),  # ADK
    ("raw_output", "raw_input"),  # LlamaIndex
)

# A chat span has its messages as JSON, or spread over attributes.
INSTRUCTIONS = "gen_ai.system_instructions"
INPUT = ("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt", LANGFUSE + "input")
ANSWER = ("gen_ai.output.messages", "gen_ai.completion", LANGFUSE + "output")
ANSWER_CALLS = "ai.response.toolCalls"
HOLDS_MESSAGES = ("messages", "generations", "choices", "message")
SPREAD_INPUT = ("llm.input_messages.", "gen_ai.prompt.")
SPREAD_ANSWER = ("llm.output_messages.", "gen_ai.completion.")
SPREAD = re.compile(
    r"\.(\d{1,6})\.(?:message\.)?(?:(tool_calls|contents)\.(\d{1,6})\.(?:\w+\.){0,2})?"
    r"(role|content|text|name|arguments|id|tool_call_id)$"
)

# Events that have what other tracers put in attributes: Strands' and Claude Code's.
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
CHOICE = "gen_ai.choice"
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
MESSAGE_EVENTS[CHOICE] = "assistant"
TOOL_EVENTS = {
    "gen_ai.tool.message": {"content": ARGUMENTS[0]},
    CHOICE: {"message": RESULT[0]},
    "tool.output": {"content": RESULT[0], "output": RESULT[0]},
}

# These trace every tool that runs, so a call that only their chat span has did not run.
TRACES_EVERY_TOOL = re.compile(r"pydantic-ai|openai_agents|google_adk|gcp\.vertex\.agent|smolagents|strands")
INTEGRATION_IN_METADATA = "ls_integration"
INTEGRATION = tuple(each + INTEGRATION_IN_METADATA for each in _LANGCHAIN)
INTEGRATION_TRACES_EVERY_TOOL = "langchain_create_agent"
# These always name the agent, but only on a span that ends when the agent's work does.
NAMES_AGENT_LAST = ("openinference.instrumentation.openai_agents",)

ATTRIBUTES = frozenset(
    (*ROLES, *AGENT, *VERSION, *TOOL_NAME, *ARGUMENTS, *RESULT, *INPUT, *ANSWER, *INTEGRATION, *CLAUDE_CODE_ARGUMENTS)
) | {METADATA, EFFECT, SCHEMA, DEFERRAL, DECISION, CLAUDE_CODE_REQUEST, INSTRUCTIONS, ANSWER_CALLS}
