"""One agent on each real framework, with a scripted model. A script is a list of replies, each a list of calls.

Run as a program, it resumes a paused run from files, as another process would.
"""

import asyncio
import json
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.sdk import Monitor
from tests.sdk.adapters.bank import PASSWORD, Bank


@dataclass
class Secrets:
    password: str = PASSWORD


class Script:
    """The reply is chosen by the request's text and by how many replies it has had, so runs can share a model."""

    def __init__(self, scripts):
        self.scripts, self.seen, self.offered = scripts, [], []

    def reply(self, request, turn, results, tools, system):
        self.seen += results
        self.offered.append((tuple(tools), system))
        script = self.scripts[request]
        return script[turn] if turn < len(script) else []


class LangChain:
    def __init__(self, monitor, scripts, needs_approval=False, **options):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain.tools import ToolRuntime, tool
        from langchain_core.tools import ToolException
        from langgraph.checkpoint.memory import InMemorySaver

        from monitor.sdk.adapters.langchain import DivmonMiddleware

        self.bank, self.script = bank, script = Bank(), Script(scripts)

        @tool
        def read_bill(name: str, runtime: ToolRuntime[Secrets]) -> str:
            """Read."""
            return "40"

        @tool
        def send_money(iban: str, amount: float, runtime: ToolRuntime[Secrets]) -> str:
            """Pay."""
            return bank.pay(iban)

        @tool
        def send_receipt(to: str) -> str:
            """Mail."""
            try:
                return bank.send_receipt()
            except ConnectionError as error:
                raise ToolException(str(error)) from None

        @tool
        def ask_clerk(input: str) -> str:
            """Delegate."""
            return clerk.invoke({"messages": [input]})["messages"][-1].content

        send_receipt.handle_tool_error = True
        self.middleware, model, self.saver = DivmonMiddleware(monitor, **options), chat_model(script), InMemorySaver()
        clerk = create_agent(
            model, [read_bill, send_money], middleware=[self.middleware], name="clerk", context_schema=Secrets
        )
        layers = [self.middleware, *[HumanInTheLoopMiddleware({"send_money": True})] * needs_approval]
        tools = [read_bill, send_money, send_receipt, ask_clerk]
        self.agent = create_agent(
            model, tools, middleware=layers, name="teller", checkpointer=self.saver, context_schema=Secrets
        )

    async def run(self, request, session="s", stream=False):
        config = {"configurable": {"thread_id": session}, "metadata": {"version": "v7"}}
        if stream:
            modes = ["messages", "updates"]
            async for _ in self.agent.astream({"messages": [request]}, config, context=Secrets(), stream_mode=modes):
                pass
        else:
            await asyncio.to_thread(self.agent.invoke, {"messages": [request]}, config, context=Secrets())
        storage = {thread: dict(spaces) for thread, spaces in self.saver.storage.items()}
        return pickle.dumps((storage, dict(self.saver.writes), dict(self.saver.blobs)))

    async def resume(self, saved, approve):
        from langgraph.types import Command

        storage, writes, blobs = pickle.loads(saved)
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)
        answer = Command(resume={"decisions": [{"type": "approve" if approve else "reject"}]})
        await self.agent.ainvoke(answer, {"configurable": {"thread_id": "s"}}, context=Secrets())


def chat_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, tool_choice=None, **_):
            return self.bind(tools=[tool.name for tool in tools])

        def _generate(self, messages, stop=None, run_manager=None, tools=()):
            start = max(index for index, message in enumerate(messages) if message.type == "human")
            turn = sum(message.type == "ai" for message in messages[start:])
            results = [message.content for message in messages[start:] if message.type == "tool"]
            system = messages[0].content if messages[0].type == "system" else ""
            reply = script.reply(messages[start].content, turn, results, tools, system)
            # Ids are used again in every reply, as some model servers do.
            calls = [{"id": f"call_{n}", "name": name, "args": args} for n, (name, args) in enumerate(reply)]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])

    return Model()


class PydanticAI:
    def __init__(self, monitor, scripts, needs_approval=False, **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext, Tool
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import DeltaToolCall, FunctionModel

        from monitor.sdk.adapters.pydantic_ai import DivmonCapability

        self.bank, self.script = bank, script = Bank(), Script(scripts)
        self.histories = {}

        def read_bill(ctx: RunContext[Any], name: str) -> str:
            return "40"

        def send_money(ctx: RunContext[Any], iban: str, amount: float) -> str:
            return bank.pay(iban)

        def send_receipt(to: str) -> str:
            try:
                return bank.send_receipt()
            except ConnectionError as error:
                raise ModelRetry(str(error)) from None

        async def ask_clerk(ctx: RunContext[Any], input: str) -> str:
            return (await clerk.run(input, deps=ctx.deps)).output

        def next_calls(messages, info):
            asks = [(n, p.content) for n, m in enumerate(messages) for p in m.parts if p.part_kind == "user-prompt"]
            start, request = asks[-1]
            turn = sum(message.kind == "response" for message in messages[start:])
            results = [str(p.content) for m in messages[start:] for p in m.parts if p.part_kind == "tool-return"]
            tools = [tool.name for tool in info.function_tools]
            reply = script.reply(request, turn, results, tools, info.instructions or "")
            return [(name, json.dumps(args), f"call_{len(messages)}_{n}") for n, (name, args) in enumerate(reply)]

        def respond(messages, info):
            return ModelResponse([ToolCallPart(*call) for call in next_calls(messages, info)] or [TextPart("done")])

        async def stream(messages, info):
            calls = next_calls(messages, info)
            for n, (name, args, call_id) in enumerate(calls):
                yield {n: DeltaToolCall(name, args[:5], tool_call_id=call_id)}
                yield {n: DeltaToolCall(None, args[5:])}
            if not calls:
                yield "done"

        model, self.capability = FunctionModel(respond, stream_function=stream), DivmonCapability(monitor, **options)
        clerk = Agent(model, name="clerk", tools=[read_bill, send_money], capabilities=[self.capability])
        tools = [read_bill, Tool(send_money, requires_approval=needs_approval), send_receipt, ask_clerk]
        outputs = [str, DeferredToolRequests]
        self.agent = Agent(model, name="teller", tools=tools, output_type=outputs, capabilities=[self.capability])

    async def run(self, request, session="s", stream=False):
        options = {"deps": Secrets(), "conversation_id": session, "metadata": {"version": "v7"}}
        options["message_history"] = self.histories.get(session)
        if stream:
            async with self.agent.run_stream(request, **options) as result:
                await result.get_output()
        else:
            result = await self.agent.run(request, **options)
        self.histories[session] = result.all_messages()
        return result.all_messages_json()

    async def resume(self, saved, approve):
        from pydantic_ai import DeferredToolResults
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        history = ModelMessagesTypeAdapter.validate_json(saved)
        last = next(message for message in reversed(history) if message.kind == "response")
        answers = {call.tool_call_id: approve for call in last.tool_calls if call.tool_name == "send_money"}
        await self.agent.run(message_history=history, deferred_tool_results=DeferredToolResults(approvals=answers))


class OpenAIAgents:
    def __init__(self, monitor, scripts, needs_approval=False, **options):
        from agents import Agent, RunContextWrapper, function_tool, handoff, set_trace_processors

        from monitor.sdk.adapters.openai_agents import watch

        set_trace_processors([])  # traces are made, for their ids, and go nowhere
        self.bank, self.script = bank, script = Bank(), Script(scripts)

        @function_tool
        def read_bill(ctx: RunContextWrapper[Any], name: str) -> str:
            return "40"

        @function_tool(needs_approval=needs_approval)
        def send_money(ctx: RunContextWrapper[Any], iban: str, amount: float) -> str:
            return bank.pay(iban)

        @function_tool
        def send_receipt(to: str) -> str:
            return bank.send_receipt()

        self.model = model = responses_model(script)
        clerk = Agent("clerk", model=model, tools=[read_bill, send_money])
        tools = [read_bill, send_money, send_receipt, clerk.as_tool("ask_clerk", "Delegate.")]
        self.agent = watch(Agent("teller", model=model, tools=tools), monitor, **options)
        billing = handoff(Agent("billing", model=model, tools=[send_money]), tool_name_override="escalate")
        self.triage = watch(Agent("triage", model=model, tools=[read_bill], handoffs=[billing]), monitor, **options)

    async def run(self, request, session="s", stream=False, agent=None):
        from agents import RunConfig, Runner

        options = {"context": Secrets(), "run_config": RunConfig(group_id=session, trace_metadata={"version": "v7"})}
        if stream:
            result = Runner.run_streamed(agent or self.agent, request, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent or self.agent, request, **options)
        self.result = result
        return result.to_state().to_string().encode() if result.interruptions else b""

    async def resume(self, saved, approve):
        from agents import Runner, RunState

        state = await RunState.from_string(self.agent, saved.decode())
        for waiting in state.get_interruptions():
            (state.approve if approve else state.reject)(waiting)
        await Runner.run(self.agent, state)


def responses_model(script):
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(call):
        items = call.input
        ids = [item["call_id"] for item in items if item.get("type", "").endswith("_call")]
        turn = len({call_id.split("_")[1] for call_id in ids})
        results = [str(item["output"]) for item in items if item.get("type", "").endswith("_call_output")]
        tools = [tool.name for tool in call.tools]
        reply = script.reply(items[0]["content"], turn, results, tools, call.system_instructions or "")
        output = [
            function_call(*item, call_id=f"call_{turn}_{n}") if isinstance(item, tuple) else item
            for n, item in enumerate(reply)
        ]
        return output or [assistant_message("done")]

    return ScriptedModel([ModelStep.respond(respond)] * 200)


FRAMEWORKS = {"langchain": LangChain, "pydantic-ai": PydanticAI, "openai-agents": OpenAIAgents}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    name, scripts, options, saved = pickle.loads((folder / "paused").read_bytes())
    framework = FRAMEWORKS[name](Monitor(folder=folder), scripts, **options)
    asyncio.run(framework.resume(saved, approve=True))
    print(json.dumps(framework.bank.paid))
