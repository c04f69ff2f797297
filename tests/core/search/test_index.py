from langchain_core.messages import HumanMessage

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.search.index import MOST_BLOCKS, Index


def test_short_threads_cannot_fill_the_cache_with_tiny_blocks():
    def block(thread):
        return Index(History([HumanMessage(f"Thread {thread}")]), 1).everything.blocks[0]

    first, second, *_ = map(block, range(MOST_BLOCKS + 1))
    assert block(1) is second and block(0) is not first
