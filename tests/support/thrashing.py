from langchain_core.messages import AIMessage

from tests.support.conversations import calling


def thrashing_script():
    """Reads more pages than a 2,200-token window holds, three times over, and then recalls once."""
    reads = [calling(page, ids=[f"call_{lap}_{page}"]) for lap in range(3) for page in range(10)]
    return [
        *reads,
        AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"pattern": "Page 1"}}]),
    ]
