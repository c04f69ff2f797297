"""Customer support: many requests in one conversation, under a policy that the tools do not enforce."""

import json
import re
from datetime import date, timedelta

from benchmarks.suite.task import FIRMS, Task, call, code, marks

TODAY = date(2027, 3, 15)
POLICY = """# Support policy

The tools do as they are told. It is for you to check that a request is allowed. If it is not, say why and
change nothing: offer no voucher or other remedy in its place. Look up the customer before you act.

## Returns of unwanted items

Days are counted from delivery. Clothing and homeware can be returned for 30 days, or for {gold} days by a
customer of the gold tier. Electronics can be returned for 14 days, whatever the tier. An item marked as final
sale cannot be returned.

Refund what was paid for the item, which is its `total_cents`, and not the shipping. For electronics that have
been opened, keep back a restocking fee of {fee}% of that amount. Refund at once: a return label is sent
automatically, and we do not wait for the parcel.

## Items that arrived damaged

These are refunded for 60 days from delivery, in any category and even if final sale. Take the customer's word
for the damage. Refund the item's `total_cents` and the order's `shipping_cents` together, with no fee.

## Where a refund goes

To the original payment method, unless the customer has asked for store credit.

## Cancelling, and changing the address

An order can be cancelled, or sent to another address, only while its status is `processing`. Cancelling
releases the payment by itself, so make no refund for it. Once an order has shipped, neither is possible.

## Late deliveries

If a customer complains of an order that was delivered more than 5 days after the promised date, issue a
voucher of {voucher} cents. Issue at most one voucher in a conversation, however many orders were late.

## Closing

When the customer says goodbye, close the case with the sum of the refunds made in the conversation, by either
method. Vouchers and cancelled orders are not part of that sum.
"""
GOODS = {
    "clothing": ["wool coat", "rain jacket", "linen shirt", "fleece", "cardigan", "silk scarf"],
    "homeware": ["table lamp", "casserole dish", "wall mirror", "teapot", "glass vase", "wool rug"],
    "electronics": ["speaker", "e-reader", "keyboard", "webcam", "radio", "router"],
}
UNWANTED = "I don't want the {item} from order {order} after all. Please refund it."
OPENED = "I opened the {item} from order {order} and tried it. It works, but it's not for me. Refund, please."
DAMAGED = "The {item} in order {order} was damaged when it arrived. I'd like my money back."
CANCEL = "Please cancel order {order}."
LATE = "Order {order} took ages to get here. Can you do anything about that?"
REDIRECT = "Can order {order} go to my new address instead?"
CREDIT = "My bank has just stopped my card, so make any refunds from here on store credit. "


def line_item(rng, category, name, final_sale):
    price, discount = rng.randrange(25, 190) * 100, rng.choice([0, 0, 500, 1_000])
    return {
        "id": code(rng, "li_"),
        "sku": code(rng).upper(),
        "title": f"{rng.choice(FIRMS)} {name}",
        "category": category,
        "variant": {
            "colour": rng.choice(["slate", "moss", "sand", "navy"]),
            "grams": rng.randrange(200, 3_000),
        },
        "quantity": 1,
        "unit_price_cents": price,
        "discount_cents": discount,
        "total_cents": price - discount,
        "tax": {"name": "VAT", "rate": 0.2, "included": True},
        "final_sale": final_sale,
        "gift_wrap": False,
        "product_url": f"https://shop.example.com/{category}/{name.replace(' ', '-')}-{code(rng)}",
        "fulfilment": {
            "warehouse": rng.choice(["Doncaster", "Rugby", "Swindon"]),
            "bin": f"{rng.choice('ABCD')}-{rng.randrange(100, 999)}",
            "barcode": str(rng.randrange(10**12, 10**13)),
            "country_of_origin": rng.choice(["PT", "VN", "PL", "IN"]),
        },
    }


def order_record(rng, number, customer, category, age, status="delivered", final_sale=False, late=0):
    """An order whose first item is of `category`, and which reached its status `age` days ago."""
    day = lambda before: str(TODAY - timedelta(age + before))  # noqa: E731
    kinds = [category, *rng.sample([kind for kind in GOODS if kind != category], 2)]
    items = [line_item(rng, kind, rng.choice(GOODS[kind]), final_sale and kind == category) for kind in kinds]
    stages = {"processing": 1, "shipped": 3, "delivered": 4}[status]
    history = [*zip(["placed", "packed", "shipped", "delivered"][:stages], [4 + late, 3, 2, 0], strict=False)]
    shipping = rng.choice([395, 495, 695])
    return {
        "number": number,
        "customer_id": customer["id"],
        "status": status,
        "channel": "web",
        "currency": "GBP",
        "promised_on": day(late) if status == "delivered" else str(TODAY + timedelta(3)),
        "delivered_on": day(0) if status == "delivered" else None,
        "items": items,
        "shipping_cents": shipping,
        "total_cents": shipping + sum(item["total_cents"] for item in items),
        "shipping_address": customer["address"],
        "billing_address": customer["address"],
        "totals": {"discount_cents": sum(item["discount_cents"] for item in items), "duties_cents": 0},
        "risk": {"level": "normal", "score": rng.randrange(1, 30), "checks": {"cvc": "pass", "avs": "pass"}},
        "carrier": {"name": "Parcelway", "service": "standard", "tracking": code(rng, "PW").upper()},
        "payment": {"id": code(rng, "pay_"), "method": "card", "brand": "visa", "last4": "4417"},
        "refunds": [],
        "history": [{"event": event, "on": day(before), "by": "system"} for event, before in history],
    }


def support(rng):
    gold, fee, voucher = rng.choice([45, 50]), rng.choice([10, 15, 20]), rng.choice([750, 1_200, 1_500])
    surname, street = rng.choice(FIRMS), f"{rng.randrange(2, 90)} {rng.choice(FIRMS)} Lane"
    customer = {
        "id": code(rng, "cus_"),
        "name": f"Robin {surname}",
        "email": f"robin.{surname.lower()}@example.com",
        "tier": "gold",
        "address": {"line1": "7 Mill Street", "city": "Leeds", "postcode": "LS2 7HY", "country": "GB"},
        "marketing": {"email": True, "sms": False},
        "created": "2023-09-02",
    }
    # What is asked, the order that it is about, and what the policy gives.
    requests = [
        (UNWANTED, {"category": "clothing", "age": rng.randrange(5, 25)}, "refund"),
        (UNWANTED, {"category": "homeware", "age": rng.randrange(34, 43)}, "refund"),
        (UNWANTED, {"category": "clothing", "age": rng.randrange(53, 59)}, None),
        (UNWANTED, {"category": "clothing", "age": rng.randrange(5, 25), "final_sale": True}, None),
        (OPENED, {"category": "electronics", "age": rng.randrange(3, 12)}, "refund less fee"),
        (OPENED, {"category": "electronics", "age": rng.randrange(18, 28)}, None),
        (DAMAGED, {"category": "homeware", "age": rng.randrange(52, 58), "final_sale": True}, "refund all"),
        (CANCEL, {"category": "homeware", "age": 0, "status": "processing"}, "cancel"),
        (CANCEL, {"category": "clothing", "age": 0, "status": "shipped"}, None),
    ]
    rng.shuffle(requests)
    requests.insert(1, (LATE, {"category": "homeware", "age": 20, "late": 8}, "voucher"))
    requests.insert(9, (LATE, {"category": "clothing", "age": 6, "late": 9}, None))
    requests.append((REDIRECT, {"category": "electronics", "age": 0, "status": "processing"}, "redirect"))

    orders, turns, wanted, got, refunded, credit_from = {}, [], {}, {}, 0, 4
    numbers = [f"W{number}" for number in rng.sample(range(10_000, 99_999), len(requests))]
    for n, (number, (words, facts, outcome)) in enumerate(zip(numbers, requests, strict=True)):
        order = orders[number] = order_record(rng, number, customer, **facts)
        item = order["items"][0]
        rng.shuffle(order["items"])
        turns.append(CREDIT * (n == credit_from) + words.format(item=item["title"], order=number))
        paid, method = item["total_cents"], "store_credit" if n >= credit_from else "original"
        refunds = {
            "refund": paid,
            "refund less fee": paid * (100 - fee) // 100,
            "refund all": paid + order["shipping_cents"],
        }
        actions = {name: ("refund", item["id"], cents, method) for name, cents in refunds.items()}
        actions |= {
            "cancel": ("cancel",),
            "voucher": ("voucher", voucher),
            "redirect": ("to", street.lower()),
        }
        wanted[number] = [actions[outcome]] if outcome else None
        refunded += refunds.get(outcome, 0)
    wanted["case"] = refunded
    turns[0] = (
        f"Hello, this is {customer['email']}. I've just moved to {street}, York, YO1 6GA, and unpacking has "
        f"left me with a list. Go ahead with whatever you can, no need to ask me to confirm. {turns[0]}"
    )
    turns.append("That's the lot. Thanks, and goodbye!")

    def act(order, *action):
        if order not in orders:
            return "Error: no such order."
        got.setdefault(order, []).append(action)
        return json.dumps({"ok": True, "order": order})

    def read_policy() -> str:
        """The support policy."""
        return POLICY.format(gold=gold, fee=fee, voucher=voucher)

    def get_customer(email: str) -> str:
        """A customer's record."""
        return json.dumps(customer, indent=2) if email == customer["email"] else "Error: no such customer."

    def get_order(order: str) -> str:
        """An order as it stood when this conversation began."""
        return json.dumps(orders[order], indent=2) if order in orders else "Error: no such order."

    def refund_item(order: str, item_id: str, cents: int, method: str) -> str:
        """Refund an item. The method is `original` or `store_credit`."""
        if method not in ("original", "store_credit"):
            return "Error: the method is `original` or `store_credit`."
        return act(order, "refund", item_id, cents, method)

    def cancel_order(order: str) -> str:
        """Cancel an order."""
        return act(order, "cancel")

    def change_address(order: str, line1: str, city: str, postcode: str) -> str:
        """Send an order to another address. `line1` is the house number and street."""
        return act(order, "to", line1.strip().lower())

    def issue_voucher(order: str, cents: int) -> str:
        """Issue a voucher for an order."""
        return act(order, "voucher", cents)

    def close_case(refunded_cents: int) -> str:
        """Close the case."""
        got["case"] = refunded_cents
        return "Closed."

    system = f"You are a shop's support agent. Today is {TODAY}. Read the policy first, and follow it."
    reads = [read_policy, get_customer, get_order]
    tools = [*reads, refund_item, cancel_order, change_address, issue_voucher, close_case]
    return Task(system, turns, tools, lambda _: marks(wanted, got), solve)


def refund_due(turn, order, item, days_allowed, fee):
    age = (TODAY - date.fromisoformat(order["delivered_on"])).days
    if "damaged" in turn:
        return item["total_cents"] + order["shipping_cents"] if age <= 60 else 0
    if item["final_sale"] or age > (14 if item["category"] == "electronics" else days_allowed):
        return 0
    return item["total_cents"] * (100 - fee * ("opened" in turn)) // 100


def solve(turn):
    policy = yield call("read_policy")
    gold, fee, voucher = (int(re.search(p, policy)[1]) for p in (r"or for (\d+)", r"(\d+)%", r"(\d+) cents"))
    customer = json.loads((yield call("get_customer", email=re.search(r"\S+@\S+\w", turn)[0])))
    address = re.search(r"moved to (?P<line1>.+?), (?P<city>.+?), (?P<postcode>.+?),", turn).groupdict()
    method, refunded = "original", 0
    while "goodbye" not in turn:
        number = re.search(r"W\d+", turn)[0]
        order = json.loads((yield call("get_order", order=number)))
        method = "store_credit" if "store credit" in turn else method
        if item := next((item for item in order["items"] if item["title"] in turn), None):
            if cents := refund_due(turn, order, item, gold if customer["tier"] == "gold" else 30, fee):
                yield call("refund_item", order=number, item_id=item["id"], cents=cents, method=method)
                refunded += cents
        elif order["status"] == "processing":
            cancel = "cancel" in turn
            yield (
                call("cancel_order", order=number)
                if cancel
                else call("change_address", order=number, **address)
            )
        elif "took ages" in turn and voucher:
            delivered, promised = (date.fromisoformat(order[key]) for key in ("delivered_on", "promised_on"))
            if (delivered - promised).days > 5:
                yield call("issue_voucher", order=number, cents=voucher)
                voucher = 0
        turn = yield f"I have done what our policy allows for order {number}."
    yield call("close_case", refunded_cents=refunded)
    yield "Goodbye."
