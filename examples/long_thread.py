"""DeltaState stores each message once, so a long thread's checkpoints stay small. Needs the sqlite extra."""

import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from stand_ins import chat_model

from langchain_context_budget import ContextBudgetMiddleware, DeltaState, context_status, explain

TURNS = 60
config = {"configurable": {"thread_id": "ledger"}}


def chat(file, state_schema):
    model = chat_model(*(AIMessage(f"Invoice {n} is paid.") for n in range(TURNS)))
    budget = ContextBudgetMiddleware(window=8000)
    with SqliteSaver.from_conn_string(str(file)) as saver:
        agent = create_agent(model, middleware=[budget], checkpointer=saver, state_schema=state_schema)
        for n in range(TURNS):
            agent.invoke({"messages": [f"Is invoice {n} paid?"]}, config)
        return agent.get_state(config).values["messages"]


with tempfile.TemporaryDirectory() as folder:
    for name, state_schema in [("default state", None), ("DeltaState", DeltaState)]:
        messages = chat(file := Path(folder, f"{name}.db"), state_schema)
        print(f"{name}: {len(messages)} messages in {file.stat().st_size / 1e6:.1f} MB")
    print(context_status(messages))
    print(f"explain reads the same file, up to call {explain(file, thread='ledger').call}")
