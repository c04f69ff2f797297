"""One graph for every tenant. Serve it with `langgraph dev` in this folder, then run client.py."""

import uuid
from dataclasses import dataclass

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult

from langchain_context_budget import ContextBudgetMiddleware

PLANS = {"acme": {"window": 16_000, "max_run_tokens": 200_000}, "trial": {}}


@dataclass
class Context:
    # A client can claim any context. With real customers, find the tenant from the authenticated user.
    tenant: str = ""


def read_ledger(page: int) -> str:
    """Read one page of the ledger."""
    return "\n".join(
        f"invoice {n}: customer {n * 7 % 89}, {n * 37 % 900 + 50} EUR, {'overdue' if n == 107 else 'paid'}"
        for n in range(page * 100, page * 100 + 25)
    )


class StandIn(BaseChatModel):
    """Needs no key. Told to `Read N pages`, it does. Put your own model in its place."""

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        words = next(message for message in reversed(messages) if message.type == "human").text.split()
        page = int(messages[-1].tool_call_id.split("-")[0]) + 1 if messages[-1].type == "tool" else 1
        reply = AIMessage("Invoice 107 is overdue.")
        if words[0] == "Read" and page <= int(words[1]):
            call = {"id": f"{page}-{uuid.uuid4().hex[:8]}", "name": "read_ledger", "args": {"page": page}}
            reply = AIMessage("", tool_calls=[call])
        read, written = 200 + count_tokens_approximately(messages), count_tokens_approximately([reply])
        reply.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])


def for_tenant(run):
    # Each label's value is a new series of every metric, so only known tenants become labels.
    tenant = run.context and run.context.tenant
    return {**PLANS[tenant], "labels": {"tenant": tenant}} if tenant in PLANS else None


budget = ContextBudgetMiddleware(
    window=2_400,
    input_price=3,
    output_price=15,
    max_run_tokens=20_000,
    on_spend_limit="end",
    otel=True,
    labels={"tenant": "other"},
    per_run=for_tenant,
)
agent = create_agent(StandIn(), [read_ledger], middleware=[budget], context_schema=Context)
