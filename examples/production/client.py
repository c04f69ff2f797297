"""What a front end does, through langgraph-sdk: `python client.py [URL]` while graph.py is served."""

import sys
from collections import Counter

from langgraph_sdk import get_sync_client
from prometheus_client.parser import text_string_to_metric_families

from langchain_context_budget import context_status, request_compaction

client = get_sync_client(url=sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:2024")


def say(thread, tenant, message):
    """Sends a message, and draws the live gauge from the run's events."""
    given = {"input": {"messages": [message]}, "context": {"tenant": tenant}}
    for part in client.runs.stream(thread, "agent", stream_mode="custom", **given):
        if part.event == "error":
            raise RuntimeError(part.data)
        match event := part.data:
            case {"operation": "context_meter"}:
                print(f"  {'#' * round(20 * event['fraction']):.<20} {event['total']} / {event['budget']}")
            case {"operation": "compaction"}:
                print(f"  compacted ({event['reason']}): {event['tokens_before']} -> {event['tokens_after']}")
            case {"operation": "spend_limit"}:
                print(f"  {event['cap']}: {'stopped' if event['refused'] else 'nearly spent'}")


def stored(thread):
    return client.threads.get_state(thread)["values"]["messages"]


threads = {tenant: client.threads.create()["thread_id"] for tenant in ("acme", "trial")}
for tenant, thread in threads.items():
    print(f"The same task for {tenant}")
    say(thread, tenant, "Read 8 pages of the ledger. Which invoice is overdue?")

print("/context, after a reload")
for tenant, thread in threads.items():
    print(f"  {tenant:5}", context_status(stored(thread)))

print("/compact, with a message")
acme = threads["acme"]
say(acme, "acme", request_compaction("Thanks.", to=0.5, keep="overdue invoices"))

print("/compact, from a button")
client.threads.update_state(acme, {"messages": [request_compaction(stored(acme), to=0.5)]})
say(acme, "acme", "Thanks again.")

print("A runaway")
say(threads["trial"], "trial", "Read 500 pages of the ledger.")
print(" ", stored(threads["trial"])[-1]["content"])

print("What Prometheus would scrape")
totals = Counter()
for family in text_string_to_metric_families(client.http.client.get("/budget/metrics").text):
    for sample in family.samples:
        totals[sample.name, sample.labels.get("tenant")] += sample.value
for name in (
    "gen_ai_client_inference_usage_input_tokens_total",
    "context_budget_cost_total",
    "context_budget_compactions_total",
    "context_budget_spend_limits_total",
):
    for tenant in threads:
        print(f'  {name}{{tenant="{tenant}"}} {totals[name, tenant]:g}')
