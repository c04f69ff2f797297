"""Recognises a reply that the server gave without an error, although the request did not fit."""

from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.formats.usage import read_usage, was_cut_off, window_exhausted
from langchain_context_budget.core.budget.call_limits import NO_ROOM_TO_REPLY
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.request import Overflow, Target

# A reply has met a limit if it ends this near to it. Servers keep a few tokens back.
_NEARLY = 0.97
# Ollama loads at least 2,048 tokens by default, and leaves at least half of them.
_SHORTEST_CUT = 1_024


def setback_in(reply: AIMessage, call: Call, target: Target) -> Overflow | None:
    """The overflow that the reply shows, if any. If `may_be_cut`, this asks the server and so blocks."""
    if was_cut_off(reply) and not (reply.tool_calls or reply.text.strip()):
        return _starved(reply, call, target)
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
    if is_ollama:
        return usage.input_tokens < call.sent.total
    return _SHORTEST_CUT <= usage.input_tokens < call.sent.total - call.sent.margin


def as_error(setback: Overflow) -> BudgetExceededError:
    if setback.kind == "reply":
        return BudgetExceededError(NO_ROOM_TO_REPLY.format(tokens=setback.output_tokens))
    return BudgetExceededError(
        f"the server cut the prompt to the {setback.window:,} tokens that it holds, so the reply missed part "
        f"of it. Set {env_name('window')} to that, or give the server a longer context."
    )


def _starved(reply: AIMessage, call: Call, target: Target) -> Overflow | None:
    """None unless it is the window that ended the reply, and not a cap of the user's or the server's."""
    if target.continues or not (limits := call.limits):
        return None
    usage, cap = read_usage(reply), target.output_cap
    read = (usage and usage.prompt_tokens) or call.sent.total
    left = max(limits.window - read, 1)
    wrote = usage.output_tokens if usage else min(cap or left, left)
    is_full = read + call.sent.margin + wrote >= _NEARLY * limits.window
    if window_exhausted(reply) or (is_full and not (cap and wrote >= _NEARLY * cap)):
        return Overflow("reply", window=None if is_full else read + wrote, output_tokens=wrote)
    return None
