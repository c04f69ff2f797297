"""Refuses a request whose system prompt and tools are too large, once any documents have given way."""

from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.request import Request, tool_name

_MANY_TOOLS = (
    "To load tools on demand, list LangChain's ToolSearchMiddleware before ContextBudgetMiddleware "
    "(see docs/many-tools.md)."
)
_DOCUMENTS = "Retrieved documents can give way if you mark them with trimmable(message, documents)."


def check_system_zone(request: Request, measured: Measurement, estimate: int, limits: Limits) -> None:
    """`estimate` leaves out prompt text that is added after us, which the zone's cap does not cover."""
    need = min(measured.fixed, estimate)
    frame = sum(measured.system_tokens[len(request.system) :])
    if limits.system is not None and need - frame > limits.system:
        need, limit, setting = need - frame, f"{env_name('system_zone')} is {limits.system:,}", "system_zone"
    elif need >= limits.budget:
        limit, setting = limits.explain(), "window"
    else:
        return
    names = [*map(tool_name, request.tools), "the response schema"]
    sizes = [
        ("the system prompt", sum(measured.system_tokens)),
        *zip(names, measured.tool_tokens, strict=False),
    ]
    largest = sorted(sizes, key=lambda named: -named[1])[:3]
    listed = ", ".join(f"{repr(name)[1:-1]} {tokens:,}" for name, tokens in largest if tokens)
    advice = _MANY_TOOLS if sum(measured.tool_tokens) > sum(measured.system_tokens) else _DOCUMENTS
    raise BudgetExceededError(
        f"the system prompt and {len(request.tools)} tool schemas need {need:,} tokens, but {limit}. "
        f"Largest: {listed}. Shorten the prompt, bind fewer tools or raise {env_name(setting)}. {advice}"
        f"{measured.estimate_hint(limits) if setting == 'window' else ''}"
    )
