"""Prices, and a conversation with the counts to apply them to."""

from langchain_core.messages import AIMessage, HumanMessage

PRICES = {"input_price": 3, "output_price": 15, "cache_read_price": 0.3, "cache_write_price": 3.75}


def counted_chat(calls, growth, cached=True):
    messages = []
    for n in range(calls):
        size = 1_000 + growth * n
        details = {"cache_read": size - growth, "cache_creation": growth} if n and cached else {}
        usage = {"input_tokens": size, "output_tokens": 10, "total_tokens": size + 10}
        reply = AIMessage("Yes.", usage_metadata=usage | {"input_token_details": details})
        messages += [HumanMessage(f"Question {n}"), reply]
    return messages
