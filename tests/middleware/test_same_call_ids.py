"""Some servers give parallel calls the same id, or none."""

import re

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from tests.support.agents import rig
from tests.support.conversations import history

ERROR = "Error: quota exceeded, nothing was deployed."


@pytest.mark.parametrize("key", ["call_0", ""])
@pytest.mark.parametrize("failed", ["prod_eu", "prod_us"])
def test_the_journal_puts_a_failure_under_the_call_that_failed(key, failed):
    targets = ["prod_eu", "prod_us"]
    calls = [{"id": key, "name": "deploy", "args": {"target": target}} for target in targets]
    results = [
        ToolMessage(ERROR, tool_call_id=key, status="error")
        if target == failed
        else ToolMessage("Release 41 is live.", tool_call_id=key)
        for target in targets
    ]
    task, *later = history(10)
    request = rig(policy="excerpts").send([task, AIMessage("", tool_calls=calls), *results, *later])
    [journal] = [message.text for message in request if ERROR in message.text]
    assert re.findall(r"prod_\w+", journal.partition(ERROR)[0])[-1] == failed
