"""Prints a request after a compaction, with no key: uv run python -m scripts.sample_request

The model is scripted, and so are its notes. docs/policies.md shows the journal from this output.
"""

import json
import textwrap

from langchain.agents import create_agent

from langchain_context_budget import ContextBudgetMiddleware
from langchain_context_budget.lab.sample_sessions.builder import ConversationBuilder
from tests.support.conversations import read
from tests.support.models import ScriptedModel

CLAUSE = "The parties agree that goods are delivered as ordered, and that notices are given in writing.\n"
CONTRACT = f"Contract with Acme\n{CLAUSE * 60}Late invoices carry a fee of 2%.\nSigned in Leeds"
SHARED = {"customer": "Acme Trading Limited", "currency": "EUR", "issued_by": "Accounts receivable, Leeds"}
INVOICES = [
    {"id": f"INV-{n}", **SHARED, "total": total, "status": status}
    for n, total, status in [(7, 1200, "overdue"), (8, 310, "paid"), (9, 455, "open")]
]

session = ConversationBuilder("sample", "", dict.fromkeys(["find_customer", "get_contract", "invoices"], ""))
session.user("What does Acme owe us, with late fees?")
session.call("", "find_customer", "Acme is customer C-41.", name="Acme")
session.call("", "invoices", json.dumps(INVOICES, indent=2), customer="C-41")
session.call("", "get_contract", CONTRACT, customer="C-41")
session.call("", "find_customer", "No other customer is named Acme.", name="Acme*")

model = ScriptedModel(notes="Acme's contract adds a fee of 2% to late invoices.")
budget = ContextBudgetMiddleware(window=2_000, response_buffer=200, on_event=print)
create_agent(model, [read], middleware=[budget]).invoke({"messages": session.conversation({}).messages})

for message in model.requests[0]:
    calls = [f"{call['name']}({call['args']})" for call in getattr(message, "tool_calls", [])]
    print(f"--- {message.type}", *(textwrap.shorten(call, 90, placeholder=" ...") for call in calls))
    if message.text:
        print(message.text)
