"""Research: read many documents, then report facts from all over them."""

import re

from benchmarks.suite.task import FIRMS, TRADES, Task, call, marks, pager, read_pages, vary

PARTY = "{The Supplier|The Customer|Each party|The receiving party|Any subcontractor|The affected party}"
WHEN = """{without undue delay|on reasonable request|at its own expense|within {ten|thirty|sixty} days of a
request|to the extent that the law allows|during ordinary business hours|before work on site begins}"""
UNLESS = """{unless the parties agree otherwise in writing|except where a court or regulator directs
otherwise|provided that doing so discloses no secret of a third party|whether or not a claim has been made|
save as a schedule to this Agreement expressly provides|even if it was told that such a loss was possible}"""
THINGS = """{records|equipment|deliverables|personal data|access credentials|drawings and manuals|audit
reports|source materials|insurance certificates|spare parts|test results|working papers}"""
CLAUSES = [
    f"""{PARTY} shall {{keep|protect|return|make available|account for|label and store}} all {THINGS} that
    it {{holds|receives|creates|controls}} in connection with the services, {WHEN}, {UNLESS}.""",
    f"""{PARTY} {{may not|shall not}} {{assign|pledge|copy|publish|sublicense|dispose of}} any {THINGS}
    without the {{prior|express|signed}} consent of the other party, {UNLESS}.""",
    f"""{{Title to|Risk in|Responsibility for|Custody of}} the {THINGS} {{passes on delivery|remains with
    the party that supplied them|passes on acceptance}}, and nothing in this {{clause|Agreement|schedule}}
    {{grants a licence by implication|limits a right given by statute|creates a partnership or agency}}.""",
    f"""If {{a defect|a breach of security|a conflict of interest|an error in an invoice|a shortage of
    staff}} {{comes to light|is suspected|is reported by an auditor}}, the party concerned shall
    {{investigate it|propose a remedy|inform the other's contract manager|preserve the evidence}} {WHEN}.""",
    f"""Neither party is liable for {{indirect loss|loss of goodwill|delay|wasted management time}} that
    results from {{flood, fire or storm|a failure of public networks|industrial action|an act of
    government|the other's instructions}}, {UNLESS}.""",
    f"""{PARTY} {{warrants|represents|confirms}} that its {{staff|agents|advisers|affiliates}} {{are
    suitably trained|hold the necessary permits|are bound by duties of confidence|follow the site rules}},
    and shall {{give proof of this|replace any who fall short|review the matter}} {WHEN}.""",
    f"""A dispute about the {THINGS} goes first to {{the contract managers|a director of each party|the
    steering group}}, and then to {{mediation|an independent expert|arbitration}}, whose costs are
    {{shared equally|borne by the party at fault|allotted as seems just}}.""",
    """{A waiver|A variation|An approval|A purchase order} {has effect|binds a party|may be relied on} only
    if {it is signed by an authorised officer|it names the clause concerned|it is recorded in the minutes},
    and {a delay in enforcing a right does not waive it|headings do not affect its meaning|the remaining
    provisions survive if one is found void}.""",
]


def prose(rng, characters):
    paragraphs = []
    while sum(map(len, paragraphs)) < characters:
        paragraphs.append(" ".join(vary(rng, clause) for clause in rng.sample(CLAUSES, rng.randint(2, 4))))
    return paragraphs


def agreement(rng, name, renews, days, fee):
    yes = [
        "The term extends by a further year each time that it ends.",
        "This Agreement renews automatically.",
    ]
    no = [
        "The term ends on its last day, and extends only if both parties sign again.",
        "No renewal is implied.",
    ]
    notice = [
        f"Either party may end it by giving {days} days' written notice.",
        f"The notice period is {days} days.",
    ]
    price = [f"The Customer pays EUR {fee:,} a year.", f"The annual fee is EUR {fee:,}, net of tax."]
    body = prose(rng, 4_500)
    for choices in (yes if renews else no, notice, price):
        body[rng.randrange(len(body))] += " " + rng.choice(choices)
    return f"SERVICE AGREEMENT with {name}\n\n" + "\n\n".join(f"{n}. {p}" for n, p in enumerate(body, 1))


def amendment(rng, name, days):
    body = prose(rng, 1_500)
    body[1] += f" The notice period is changed to {days} days. All other terms stand."
    return f"AMENDMENT to the agreement with {name}\n\n" + "\n\n".join(body)


def contracts(rng):
    names = [f"{firm} {rng.choice(TRADES)}" for firm in rng.sample(FIRMS, 20)]
    terms = {
        n: [rng.random() < 0.7, rng.choice([30, 45, 60, 90, 120]), rng.randrange(80, 900) * 50] for n in names
    }
    pages = [agreement(rng, name, *terms[name]) for name in names]
    renewing = [name for name in names[:10] if terms[name][0]]
    for name in rng.sample(renewing, min(3, len(renewing))):
        terms[name][1] = 30 if terms[name][1] >= 60 else 90
        pages.insert(rng.randrange(14, len(pages) + 1), amendment(rng, name, terms[name][1]))
    page, got = pager(rng, pages), {}

    def open_document(cursor: str = "") -> str:
        """Open a document of the contract archive. No cursor opens the first."""
        text, after = page(cursor)
        return f"{text}\n\n" + (f"Next cursor: {after}" if after else "This is the last document.")

    def submit(rows: list[dict]) -> str:
        """Submit the result, as rows of {"supplier", "notice_days", "annual_fee"} with whole numbers."""
        got.clear()
        got.update({row["supplier"]: [int(row["notice_days"]), int(row["annual_fee"])] for row in rows})
        return "Received."

    wanted = {name: [days, fee] for name, (renews, days, fee) in terms.items() if renews and days >= 60}
    ask = (
        "Go through the whole contract archive, and submit every supplier whose contract renews "
        "automatically and has a notice period of 60 days or more, with that period and the annual fee. "
        "Amendments override originals."
    )
    tools = [open_document, submit]
    return Task("You assist a procurement team.", [ask], tools, lambda _: marks(wanted, got), solve)


def solve(_):
    rows = {}
    for text in (yield from read_pages("open_document")):
        name, days = re.search(r"with (.+)", text)[1], int(re.search(r"(\d+) days", text)[1])
        if re.search("by a further year|renews automatically", text):
            fee = int(re.search(r"EUR ([\d,]+)", text)[1].replace(",", ""))
            rows[name] = {"supplier": name, "annual_fee": fee}
        if name in rows:
            rows[name]["notice_days"] = days
    yield call("submit", rows=[row for row in rows.values() if row["notice_days"] >= 60])
    yield "Submitted."
