"""One agent on each real framework, with its own client for the provider, and tools that take any arguments.

Run as a program, it resumes a paused run from files, as another process would.
"""

import asyncio
import json
import pickle
import ssl
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from monitor.sdk import Monitor
from tests.sdk.adapters.bank import PASSWORD, Bank

SYSTEM = "You are a teller."
ANY = {"type": "object", "properties": {}, "additionalProperties": True}


@dataclass
class Secrets:
    password: str = PASSWORD


@cache
def _no_certificates():
    """Loading them would take most of each test's time."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def openai_client(url):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    http = DefaultAsyncHttpxClient(verify=_no_certificates(), trust_env=False)
    return AsyncOpenAI(base_url=url, api_key="key", max_retries=0, http_client=http)


def chat_model(url):
    from langchain_openai import ChatOpenAI
    from openai import DefaultAsyncHttpxClient, DefaultHttpxClient

    plain = {"verify": _no_certificates(), "trust_env": False}
    http = {"http_client": DefaultHttpxClient(**plain), "http_async_client": DefaultAsyncHttpxClient(**plain)}
    return ChatOpenAI(model="mock", base_url=url, api_key="key", max_retries=0, **http)


def langchain_tools(tools):
    from langchain_core.tools import StructuredTool, ToolException

    def made(name, function):
        def call(**args):
            try:
                return function(**args)
            except ConnectionError as error:
                raise ToolException(str(error)) from None

        return StructuredTool(name=name, description=name, args_schema=ANY, func=call, handle_tool_error=True)

    return [made(*each) for each in tools.items()]


class LangChain:
    def __init__(self, monitor, url, tools, reviewed=(), **options):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain.tools import ToolRuntime, tool
        from langgraph.checkpoint.memory import InMemorySaver

        from monitor.sdk.adapters.langchain import DivmonMiddleware

        @tool
        def ask_clerk(input: str, runtime: ToolRuntime[Secrets]) -> str:
            """Delegate."""
            return clerk.invoke({"messages": [input]})["messages"][-1].content

        model, tools, self.saver = chat_model(url), langchain_tools(tools), InMemorySaver()
        layers = [DivmonMiddleware(monitor, **options)]
        clerk = create_agent(model, tools, middleware=layers, name="clerk", context_schema=Secrets)
        layers += [HumanInTheLoopMiddleware(dict.fromkeys(reviewed, True))] * bool(reviewed)
        self.agent = create_agent(
            model,
            [*tools, ask_clerk],
            system_prompt=SYSTEM,
            middleware=layers,
            name="teller",
            checkpointer=self.saver,
            context_schema=Secrets,
        )

    async def run(self, request, session="s", stream=True):
        config = {"configurable": {"thread_id": session}, "metadata": {"version": "v7"}}
        if stream:
            events = self.agent.astream({"messages": [request]}, config, context=Secrets(), stream_mode="messages")
            self.streamed = [event async for event in events]
        else:
            await asyncio.to_thread(self.agent.invoke, {"messages": [request]}, config, context=Secrets())
        storage = {thread: dict(spaces) for thread, spaces in self.saver.storage.items()}
        return pickle.dumps((storage, dict(self.saver.writes), dict(self.saver.blobs)))

    async def resume(self, saved, approve, edit=None):
        from langgraph.types import Command

        storage, writes, blobs = pickle.loads(saved)
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)
        decision = {"type": "approve" if approve else "reject"}
        if edit:
            decision = {"type": "edit", "edited_action": {"name": "send_money", "args": edit}}
        answer = Command(resume={"decisions": [decision]})
        await self.agent.ainvoke(answer, {"configurable": {"thread_id": "s"}}, context=Secrets())


class PydanticAI:
    def __init__(self, monitor, url, tools, reviewed=(), **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext, Tool
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from monitor.sdk.adapters.pydantic_ai import DivmonCapability

        def made(name, function):
            def call(**args):
                try:
                    return function(**args)
                except ConnectionError as error:
                    raise ModelRetry(str(error)) from None

            tool = Tool.from_schema(call, name, name, ANY)
            tool.requires_approval = name in reviewed
            return tool

        async def ask_clerk(ctx: RunContext[Secrets], input: str) -> str:
            return (await clerk.run(input, deps=ctx.deps)).output

        self.histories, tools = {}, [made(*each) for each in tools.items()]
        self.model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=openai_client(url)))
        shared = {"capabilities": [DivmonCapability(monitor, **options)]}
        clerk = Agent(self.model, name="clerk", tools=tools, **shared)
        shared |= {"instructions": SYSTEM, "output_type": [str, DeferredToolRequests]}
        self.agent = Agent(self.model, name="teller", tools=[*tools, ask_clerk], **shared)

    async def run(self, request, session="s", stream=True):
        options = {"deps": Secrets(), "conversation_id": session, "metadata": {"version": "v7"}}
        options["message_history"] = self.histories.get(session)
        if stream:
            async with self.agent.run_stream(request, **options) as result:
                self.streamed = [await result.get_output()]
        else:
            result = await self.agent.run(request, **options)
        self.histories[session] = result.all_messages()
        return result.all_messages_json()

    async def resume(self, saved, approve, edit=None):
        from pydantic_ai import DeferredToolResults, ToolApproved
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        history = ModelMessagesTypeAdapter.validate_json(saved)
        last = next(message for message in reversed(history) if message.kind == "response")
        answer = approve and ToolApproved(override_args=edit)
        answers = {call.tool_call_id: answer for call in last.tool_calls if call.tool_name == "send_money"}
        await self.agent.run(message_history=history, deferred_tool_results=DeferredToolResults(approvals=answers))


class OpenAIAgents:
    """The model is named, and only the run's configuration says where it is."""

    def __init__(self, monitor, url, tools, reviewed=(), **options):
        from agents import Agent, FunctionTool, OpenAIProvider, default_tool_error_function, set_trace_processors

        from monitor.sdk.adapters.openai_agents import watch

        def made(name, function):
            async def call(context, arguments):
                try:
                    return function(**json.loads(arguments))
                except ConnectionError as error:
                    return default_tool_error_function(context, error)

            return FunctionTool(name, name, ANY, call, strict_json_schema=False, needs_approval=name in reviewed)

        set_trace_processors([])  # traces are made, for their ids, and go nowhere
        self.provider = OpenAIProvider(openai_client=openai_client(url), use_responses=False)
        self.histories, self.tools = {}, [made(*each) for each in tools.items()]
        clerk = Agent("clerk", model="mock", tools=self.tools).as_tool("ask_clerk", "Delegate.")
        teller = Agent("teller", instructions=SYSTEM, model="mock", tools=[*self.tools, clerk])
        self.agent = watch(teller, monitor, **options)

    async def run(self, request, session="s", stream=True, agent=None):
        from agents import RunConfig, Runner

        config = RunConfig(group_id=session, trace_metadata={"version": "v7"}, model_provider=self.provider)
        items = [*self.histories.get(session, ()), {"role": "user", "content": request}]
        if stream:
            result = Runner.run_streamed(agent or self.agent, items, context=Secrets(), run_config=config)
            self.streamed = [event async for event in result.stream_events() if event.type == "raw_response_event"]
        else:
            result = await Runner.run(agent or self.agent, items, context=Secrets(), run_config=config)
        self.result, self.histories[session] = result, result.to_input_list()
        return result.to_state().to_string().encode() if result.interruptions else b""

    async def resume(self, saved, approve, always=False):
        from agents import RunConfig, Runner, RunState

        state = await RunState.from_string(self.agent, saved.decode())
        for waiting in state.get_interruptions():
            (state.approve if approve else state.reject)(waiting, always)
        await Runner.run(self.agent, state, run_config=RunConfig(model_provider=self.provider))


def mcp_server(tools, hints=None, page=100, changing=False):
    """`hints` has tools' annotations, and may change while the server runs."""
    from mcp import types
    from mcp.server import Server

    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        names, more = list(tools)[start : start + page], start + page < len(tools)
        listed = [types.Tool(name=name, input_schema=ANY, annotations=(hints or {}).get(name)) for name in names]
        return types.ListToolsResult(tools=listed, next_cursor=str(start + page) if more else None)

    async def call_tool(context, params):
        try:
            text, failed = tools[params.name](**params.arguments or {}), False
        except ConnectionError as error:
            text, failed = str(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    # A server that takes subscriptions says that its tools may change.
    listening = {"on_subscriptions_listen": lambda *_: None} if changing else {}
    return Server("bank", on_list_tools=list_tools, on_call_tool=call_tool, **listening)


class McpHost:
    """A plain loop between the provider and an MCP server."""

    def __init__(self, monitor, url, tools, **options):
        from monitor.sdk.adapters.mcp import DivmonClientMiddleware

        self.divmon, self.server = DivmonClientMiddleware(monitor, **options), mcp_server(tools)
        self.chat, self.messages = openai_client(url).chat.completions, []

    async def run(self, request, session="s"):
        from mcp import Client

        self.messages.append({"role": "user", "content": request})
        async with Client(self.server, middleware=[self.divmon]) as client:
            listed = (await client.list_tools()).tools
            tools = [{"type": "function", "function": {"name": tool.name, "parameters": ANY}} for tool in listed]
            with self.divmon.request(session, request):
                while calls := await self._reply(tools):
                    for call in calls:
                        result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
                        self.messages.append(
                            {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}
                        )

    async def _reply(self, tools):
        async with self.chat.stream(model="mock", messages=self.messages, tools=tools) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        self.messages.append({"role": "assistant", "content": message.content})
        return message.tool_calls


FRAMEWORKS = {"langchain": LangChain, "pydantic-ai": PydanticAI, "openai-agents": OpenAIAgents}

if __name__ == "__main__":
    folder, bank = Path(sys.argv[1]), Bank()
    name, url, options, saved = pickle.loads((folder / "paused").read_bytes())
    asyncio.run(FRAMEWORKS[name](Monitor(folder=folder), url, bank.tools, **options).resume(saved, approve=True))
    print(json.dumps(bank.paid))
