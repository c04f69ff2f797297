"""Recognises a reply that the server gave without an error, although the request did not fit."""

from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.formats.usage import read_usage, was_cut_off, window_exhausted
from langchain_context_budget.core.budget.call_limits import no_room_to_reply
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.errors import BudgetExceededError, env_name
from langchain_context_budget.core.request import Overflow, Target


def setback_in(reply: AIMessage, call: Call, target: Target) -> Overflow | None:
    """It asks the server, and so may block, only if `may_be_cut`."""
    if was_cut_off(reply) and not (reply.tool_calls or reply.text.strip()):
        return call.starved(read_usage(reply), window_exhausted(reply))
    if target.loaded_window and may_be_cut(reply, call, target) and (window := target.loaded_window()):
        usage = read_usage(reply)
        if usage and usage.input_tokens <= window < call.sent.total:
            return Overflow(window=window)
    return None


def may_be_cut(reply: AIMessage, call: Call, target: Target) -> bool:
    """Ollama counts a prompt after it has cut it, so the count is short."""
    if not (target.loaded_window and (usage := read_usage(reply))):
        return False
    is_ollama = (
        target.provider == "ollama" or reply.response_metadata.get("system_fingerprint") == "fp_ollama"
    )
    return usage.input_tokens < call.sent.total - (0 if is_ollama else call.sent.margin)


def as_error(setback: Overflow) -> BudgetExceededError:
    if setback.kind == "reply":
        return no_room_to_reply(setback.output_tokens or 0)
    return BudgetExceededError(
        f"the server cut the prompt to the {setback.window:,} tokens that it holds, so the reply missed part "
        f"of it. Set {env_name('window')} to that, or give the server a longer context."
    )
