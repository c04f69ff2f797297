"""Runs the demo's agent, and sums the session up."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.events import CompactionEvent, Event, MeterEvent, UsageEvent
from langchain_context_budget.lab.compare.recording import Recording
from langchain_context_budget.lab.demo.display import Display
from langchain_context_budget.lab.demo.script import READS, ScriptedReader
from langchain_context_budget.lab.demo.workspace import Workspace
from langchain_context_budget.lab.inputs import conversation_from
from langchain_context_budget.lab.wording import counted
from langchain_context_budget.middleware.agent import ContextBudgetMiddleware
from langchain_context_budget.settings import Settings

SYSTEM_PROMPT = "You study a folder of files with your tools. Answer in one sentence."
# A real model is paid for, and a weak one can loop.
FILES_ASKED = 8
CALLS_A_QUESTION = 3

_LAST_QUESTION = "How does the first file that you read begin?"


class _NotesWatcher(BaseCallbackHandler):
    """Notes are kept out of the agent's stream, so only a callback sees them."""

    def __init__(self, display: Display) -> None:
        self._display = display

    def on_llm_end(self, response: LLMResult, *, tags: list[str] | None = None, **kwargs: Any) -> None:
        if TAG_NOSTREAM in (tags or ()) and (text := response.generations[0][0].text):
            self._display.model_notes(text)


def run_demo(folder: Workspace, model: BaseChatModel, settings: Settings, display: Display) -> None:
    events: list[Event] = []

    def on_event(event: Event) -> None:
        events.append(event)
        display.event(event)

    scripted, tools = isinstance(model, ScriptedReader), folder.tools()
    middleware: list[Any] = [
        ModelCallLimitMiddleware(run_limit=READS + 3 if scripted else CALLS_A_QUESTION),
        ContextBudgetMiddleware(settings.model_copy(update={"on_event": on_event})),
    ]
    agent = create_agent(model, tools, system_prompt=SYSTEM_PROMPT, middleware=middleware)
    messages: list[BaseMessage] = []
    config: RunnableConfig = {"recursion_limit": 200, "callbacks": [_NotesWatcher(display)]}

    def ask(question: str, read_first: str | None = None) -> None:
        messages.append(HumanMessage(question))
        display.question(question)
        if read_first:
            call = ToolCall(name="read_file", args={"path": read_first}, id=f"demo{len(messages):05}")
            messages.append(AIMessage("", tool_calls=[call]))
            messages.append(
                ToolMessage(folder.read_file(read_first), tool_call_id=call["id"], name="read_file")
            )
            display.note(f"read_file {read_first} (called for the model)")
        state: Any = {"messages": list(messages)}
        for update in agent.stream(state, config, stream_mode="updates"):
            for node in update.keys() & {"model", "tools"}:
                for message in update[node]["messages"]:
                    messages.append(message)
                    display.message(message)

    helped = False
    try:
        if scripted:
            ask(f"Read the files here. {_LAST_QUESTION}")
        else:
            for name in folder.names[:FILES_ASKED]:
                # A model too weak to call a tool would never fill its window.
                helped = helped or (bool(messages) and not any(m.name == "read_file" for m in messages))
                ask(f"Read {name}. What is it for?", name if helped else None)
            ask(f"{_LAST_QUESTION} Recall it if you no longer see it.")
    finally:
        display.end_line()
    stored = Recording(conversation_from([SystemMessage(SYSTEM_PROMPT), *messages], tools=tools), settings)
    display.close(_totals(events, stored), _hints(events, helped))


def _hints(events: list[Event], helped: bool) -> Iterator[str]:
    compactions = [event for event in events if isinstance(event, CompactionEvent)]
    if helped:
        yield "The model answered without reading, so the demo read for it. Is tool calling on at the server?"
    if not compactions:
        yield "Everything fitted, so nothing was compacted. Try a smaller --window or a larger folder."
    if any(event.fallback for event in compactions):
        yield "At a fallback the policy or its notes failed, and the call went on with the journal alone."
    yield "In your agent: create_agent(..., middleware=[ContextBudgetMiddleware()])"
    yield "To choose a policy: context-budget compare"


def _totals(events: Sequence[Event], stored: Recording) -> Iterator[tuple[str, str]]:
    meters = [event for event in events if isinstance(event, MeterEvent)]
    bills = [event for event in events if isinstance(event, UsageEvent)]
    replies, last = [bill for bill in bills if bill.purpose == "reply"], bills[-1]
    done = (
        counted(len(replies), "model call"),
        counted(sum(isinstance(event, CompactionEvent) for event in events), "compaction"),
        counted(sum(bill.purpose == "summary" for bill in bills), "note"),
        counted(sum(message.name == RECALL_TOOL for message in stored.messages), "recall"),
    )
    yield "Session", ", ".join(done)
    largest = max(bill.input_tokens for bill in replies)
    yield "Largest", f"{largest:,} tokens in one request, of a budget of {meters[-1].budget:,}"
    whole = round(stored.sizes[stored.calls[-1]], -2)
    yield "Untrimmed", f"the last request would have been about {whole:,} tokens"
    cached = last.session_cache_read_tokens / max(last.session_input_tokens, 1)
    tokens = f"{last.session_input_tokens:,} in ({cached:.0%} cached), {last.session_output_tokens:,} out"
    yield "Tokens", tokens if all(bill.reported for bill in bills) else f"{tokens}; estimated"
    if last.session_cost:
        yield "Cost", f"{last.session_cost:.4f}"
    yield "Stored", f"all {len(stored.messages):,} messages; the last request showed {meters[-1].messages:,}"
