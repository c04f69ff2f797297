"""Scores the meter's prediction of each request against the count that its provider reported.

    uv run python benchmarks/accuracy.py FOLDER...

A folder holds sessions, as JSON with `model`, `tools` and `messages` in OpenAI's chat format, and the
provider's `usage` on each reply. Ours were converted from the trajectories published in
https://github.com/SWE-agent/mini-swe-agent, https://github.com/letta-ai/recovery-bench and
https://github.com/sierra-research/tau2-bench.

Each session is replayed untrimmed, and every call after its first count is scored. Figures are the median
and the 95th percentile of the error, in percent:

    ours        `total` of the call's `context_meter` event
    langchain   count_tokens_approximately, with tools and usage scaling
    last_input  the last input count, plus four characters a token for what is newer
    last_total  the same, from the last input plus output
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.messages.utils import count_tokens_approximately as approximately
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks import recordings
from benchmarks.scripted import ScriptedModel
from langchain_context_budget import ContextBudgetMiddleware


class Recorded(ScriptedModel):
    model_name: str
    next_reply: AIMessage | None = None

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        # LangChain scales its count only by the usage of replies that name a provider.
        reply = self.next_reply.model_copy(update={"response_metadata": {"model_provider": "recorded"}})
        return ChatResult(generations=[ChatGeneration(message=reply)])


def baselines(messages, tools, last):
    usage = messages[last].usage_metadata
    return {
        "langchain": approximately(messages, tools=tools, use_usage_metadata_scaling=True),
        "last_input": usage["input_tokens"] + approximately(messages[last:]),
        "last_total": usage["total_tokens"] + approximately(messages[last + 1 :]),
    }


def errors(path):
    """Yields the name of a method, and its error on one call."""
    session, messages = recordings.read(path)
    system, tools = [m for m in messages[:1] if m.type == "system"], session.get("tools") or []
    # A name of its own, so that nothing learnt in one session helps the next.
    model, events, stored, last = Recorded(model_name=str(path)), [], [], None
    meter = ContextBudgetMiddleware(window=10_000_000, mode="observe", on_event=events.append)
    agent = create_agent(model, tools, system_prompt=system[0] if system else None, middleware=[meter])
    for message in messages[len(system) :]:
        if message.type != "ai":
            stored.append(message)
        elif stored:
            request, model.next_reply = [*system, *stored], message
            stored = agent.invoke({"messages": stored}, interrupt_after=["model"])["messages"]
            if message.usage_metadata and last:
                ours = next(event.total for event in reversed(events) if event.operation == "context_meter")
                for name, guess in {"ours": ours, **baselines(request, tools, last)}.items():
                    yield name, 100 * abs(guess / message.usage_metadata["input_tokens"] - 1)
            last = len(request) if message.usage_metadata else last


def score(folder):
    found = defaultdict(list)
    for path in recordings.files_in(folder):
        for name, error in errors(path):
            found[name].append(error)
    if not found:
        raise SystemExit(f"No session in {folder} has two replies with `usage`.")
    figures = {name: np.percentile(values, [50, 95], method="weibull") for name, values in found.items()}
    cells = (f"{name} {middle:.2f} / {high:.2f}" for name, (middle, high) in figures.items())
    print(f"{folder.name}, {len(found['ours']):,} calls:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    # Advice about prompt caches does not apply to a replay.
    logging.disable(logging.WARNING)
    for folder in parser.parse_args().folders:
        score(folder)
