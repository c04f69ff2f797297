"""A join across two paged JSON APIs."""

import json

from benchmarks.suite.task import FIRMS, TRADES, Task, call, code, marks, pager


def invoice(rng, number, name, total):
    address = {"line1": f"{rng.randrange(1, 90)} {rng.choice(FIRMS)} Road", "city": "Leeds", "country": "GB"}
    return {
        "id": code(rng, "in_"),
        "object": "invoice",
        "number": f"INV-{number}",
        "currency": "eur",
        "total": total,
        "customer": {"id": code(rng, "cus_"), "name": name, "address": address},
        "livemode": True,
        "collection_method": "send_invoice",
        "created": f"2026-03-{rng.randrange(1, 29):02}",
        "discounts": [],
        "footer": "Thank you for your business. Payment is due within thirty days.",
        "metadata": {},
    }


def payment(rng, number, name, paid):
    return {
        "id": code(rng, "py_"),
        "object": "payment",
        "amount": paid,
        "currency": "eur",
        "status": "succeeded",
        "reference": f"INV-{number}",
        "payer": name,
        "livemode": True,
        "failure_code": None,
        "metadata": {},
        "method": {"type": "sepa_credit", "bank": f"{rng.choice(FIRMS)} Bank", "mandate": code(rng, "md_")},
        "balance_transaction": code(rng, "txn_"),
        "created": f"2026-04-{rng.randrange(1, 29):02}",
    }


def ledger(rng):
    invoices, payments, wanted, got = [], [], {}, {}
    for number in rng.sample(range(4_000, 6_000), 48):
        name, total = f"{rng.choice(FIRMS)} {rng.choice(TRADES)}", rng.randrange(90, 4_000)
        invoices.append(invoice(rng, number, name, total))
        paid = rng.choice([0, total - rng.randrange(5, 80)]) if rng.random() < 0.17 else total
        if paid < total:
            wanted[f"INV-{number}"] = total - paid
        if paid:
            payments.append(payment(rng, number, name, paid))
    rng.shuffle(payments)

    def listing(rows):
        page = pager(rng, [rows[n : n + 5] for n in range(0, len(rows), 5)])
        return lambda cursor: json.dumps(
            dict(zip(("data", "next_cursor"), page(cursor), strict=True)), indent=2
        )

    invoice_page, payment_page = listing(invoices), listing(payments)

    def list_invoices(cursor: str = "") -> str:
        """A page of March's invoices. No cursor gives the first."""
        return invoice_page(cursor)

    def list_payments(cursor: str = "") -> str:
        """A page of the payments received. No cursor gives the first."""
        return payment_page(cursor)

    def submit(outstanding: dict[str, int]) -> str:
        """Submit the result: the amount outstanding, by invoice number."""
        got.clear()
        got.update(outstanding)
        return "Received."

    ask = "Reconcile March's invoices with the payments, and submit each invoice that is unpaid or short."
    tools = [list_invoices, list_payments, submit]
    return Task("You assist an accounts team.", [ask], tools, lambda _: marks(wanted, got), solve)


def read_records(tool):
    records, cursor = [], ""
    while cursor is not None:
        page = json.loads((yield call(tool, cursor=cursor)))
        records, cursor = records + page["data"], page["next_cursor"]
    return records


def solve(_):
    owed = {row["number"]: row["total"] for row in (yield from read_records("list_invoices"))}
    for row in (yield from read_records("list_payments")):
        owed[row["reference"]] -= row["amount"]
    yield call("submit", outstanding={number: amount for number, amount in owed.items() if amount})
    yield "Submitted."
