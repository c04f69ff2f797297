import threading
import time

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage

from langchain_context_budget.core.search.ranking import WAIT_SECONDS
from tests.core.search.test_lookup import FACT, QUESTION, chat, rig


class Stalled(Embeddings):
    def __init__(self):
        self.released, self.batches = threading.Event(), 0

    def embed_documents(self, texts):
        self.batches += 1
        self.released.wait(6 * WAIT_SECONDS)
        return [*map(self.embed_query, texts)]

    def embed_query(self, text):
        return [1.0, float("zeppelin" in text)]


@pytest.mark.slow
def test_embeddings_that_hang_delay_one_call_and_are_used_again_once_they_answer():
    embeddings = Stalled()
    agent = rig(tools=(), lookup_embeddings=embeddings)

    def ask():
        assert FACT in agent.send([*chat(), HumanMessage(QUESTION)])[-2].text
        event = agent.events.of("lookup")[-1]
        return event.ranking, event.embeddings_error

    started = time.monotonic()
    assert ask() == ask() == ("bm25", "TimeoutError")
    assert time.monotonic() - started < 2 * WAIT_SECONDS
    embeddings.released.set()
    assert ("bm25+embeddings", None) in (ask() for _ in range(50))
    assert embeddings.batches == 1
