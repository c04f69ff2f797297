"""What the journal, and an oversized newest step, show of results that have structure."""

import csv
import io
import json
import time

import pytest
from langchain_core.messages import HumanMessage

from tests.support.agents import rig
from tests.support.conversations import step, text
from tests.support.journals import TASK, entry, journal


def offers(count=12, first=0):
    return [
        {"sku": f"SKU{n * 7919}", "currency": "EUR", "price": f"{n * 31}.50", "city": f"Town {n}"}
        for n in range(first, first + count)
    ]


def delimited(records, **form):
    writer = csv.DictWriter(out := io.StringIO(), [*records[0]], **form)
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()


def markdown(records):
    rows = [[*records[0]], ["---"] * len(records[0]), *(record.values() for record in records)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text_blocks(records):
    return [{"type": "text", "text": json.dumps(records)}]


FORMS = {
    "JSON": json.dumps,
    "indented JSON": lambda records: json.dumps(records, indent=2),
    "in an envelope": lambda records: json.dumps({"data": {"offers": records}}),
    "JSON Lines": lambda records: "\n".join(map(json.dumps, records)),
    "a Python repr": repr,
    "content blocks": text_blocks,
    "MCP blocks as JSON": lambda records: json.dumps({"content": text_blocks(records)}),
    "MCP blocks as a repr": lambda records: f"[TextContent(type='text', text={json.dumps(records)!r})]",
    "CSV": lambda records: delimited(records, lineterminator="\n"),
    "CSV from Excel": lambda records: "\ufeff" + delimited(records, delimiter=";"),
    "TSV": lambda records: delimited(records, delimiter="\t"),
    "Markdown": markdown,
}


def digest(output, **options):
    return entry(journal(step("search", output, query="offers"), **options), 3)


def rows(records):
    return [f"{r['sku']}|{r['price']}|{r['city']}" for r in records]


@pytest.mark.parametrize("form", FORMS)
def test_records_become_one_table_with_what_is_constant_said_once(form):
    assert digest(FORMS[form](offers())).split("\n") == [
        "[#3 search(offers) -> all 12 records as a table]",
        "Same in every record: currency=EUR",
        "sku|price|city",
        *rows(offers()),
    ]


def test_nested_fields_become_columns_and_a_cursor_stays():
    records = [
        {"id": n, "to": {"city": f"Town {n}", "zip": 100 + n}, "tags": ["a", f"t{n}"]} for n in range(9)
    ]
    lines = digest(json.dumps({"items": records, "next_cursor": "abc123"})).split("\n")
    assert lines[1:3] == ["id|to.city|to.zip|tags", "0|Town 0|100|[a, t0]"]
    assert lines[-1] == "(next_cursor=abc123)"


def test_a_value_stays_in_its_column_when_records_differ_or_hold_the_separator():
    records = offers()
    del records[1]["price"]
    records[2] |= {"city": "A|B\nC", "note": "last one"}
    lines = digest(json.dumps(records)).split("\n")
    assert lines[2] == "sku|price|city|note"
    assert lines[4:6] == ["SKU7919||Town 1|", "SKU15838|62.50|A\\|B C|last one"]


def test_numbers_stay_as_they_were_written():
    output = "[" + ", ".join(f'{{"id": 9007199254740993{n}, "amount": {n}.10}}' for n in range(9)) + "]"
    assert "90071992547409937|7.10" in digest(output).split("\n")


def test_the_pages_of_one_tool_share_a_header():
    shown = journal([m for n in (0, 12) for m in step("search", json.dumps(offers(first=n)), page=n)])
    assert shown.count("sku|price|city") == shown.count("currency=EUR") == 1
    assert entry(shown, 5).split("\n") == [
        "[#5 search(12) -> all 12 records as a table, as in #3]",
        *rows(offers(first=12)),
    ]


def test_a_field_that_differs_between_pages_is_not_called_constant():
    pages = [offers(), [record | {"currency": "USD"} for record in offers(first=12)]]
    shown = journal([m for n, page in enumerate(pages) for m in step("search", json.dumps(page), page=n)])
    assert "Same in every" not in shown and "SKU0|EUR|" in shown and "SKU95028|USD|" in shown


def test_results_of_one_record_each_make_one_table():
    records = [
        record | {"terms": "Net thirty days from the date of the invoice. " * 6} for record in offers(4)
    ]
    shown = journal([m for r in records for m in step("get_offer", json.dumps(r), sku=r["sku"])])
    assert shown.count("terms=") == 1 and all(row in shown for row in rows(records))


def test_a_table_says_when_it_cuts_a_long_value():
    shown = digest(json.dumps([{"id": n, "body": text(90, n)} for n in range(3)]))
    assert "long values cut at …]" in shown and shown.count("…\n") == 2


def test_a_table_that_does_not_fit_is_a_row_with_its_fields_and_no_value():
    assert digest(json.dumps(offers(900))) == (
        "[#3 search(offers) -> not shown: 900 records of sku, currency, price, city]"
    )


ERROR = "2031-05-01 12:00:00 ERROR payment 7731 was declined: card expired"


def log(lines):
    routine = [
        f"2031-05-01 12:{n // 60 % 60:02}:{n % 60:02} INFO served /a/{n} in {n % 90} ms" for n in range(lines)
    ]
    return "\n".join([*routine[: lines // 2], ERROR, *routine[lines // 2 :], "shutting down"])


@pytest.mark.parametrize("after_time", ["", ",125", "\t"], ids=["plain", "as Python logs", "with tabs"])
def test_a_log_keeps_its_rare_lines_and_counts_the_routine_ones(after_time):
    lines = [line[:19] + after_time + line[19:] for line in log(400).split("\n")[:-1]]
    shown = digest("\n".join(lines))
    assert "-> all but 399 routine lines]" in shown and shown.count("INFO") == 2
    assert "ERROR payment 7731 was declined: card expired" in shown


def test_a_log_of_routine_failures_says_how_many_there_are():
    lines = [f"12:00:{n % 60:02} ERROR request {n} failed after {n} ms" for n in range(200)]
    assert "199 routine lines, 199 of which report failures" in digest("\n".join(lines))


def test_search_hits_keep_their_titles_and_addresses():
    hits = [(f"Title: Guide {n}", f"URL: https://example.com/{n}") for n in range(5)]
    shown = digest("\n\n".join("\n".join([*hit, text(40, n)]) for n, hit in enumerate(hits)))
    assert shown.split("\n") == [
        "[#3 search(offers) -> only where each hit is]",
        *(line for hit in hits for line in hit),
    ]


def test_a_grep_keeps_its_files_and_line_numbers():
    output = "\n".join(
        f"src/{name}.py:{n}:    total = settle(ledger, invoice)" for name in "ab" for n in (3, 14, 15, 92)
    )
    assert digest(output).split("\n")[1:] == [f"src/{name}.py: lines 3, 14, 15, 92" for name in "ab"]


ODD = {
    "JSON cut off": json.dumps(offers(2_000))[:-40],
    "a repr of objects": "[" + ", ".join(f"{{'at': datetime({n})}}" for n in range(40)) + "]",
    "brackets without end": "[" * 50_000,
    "deep nesting": "[" * 900 + "]" * 900,
    "a list of numbers": json.dumps([*range(200)]),
    "empty records": json.dumps([{}] * 200),
    "dashes": "-" * 8_000,
    "bars": "|\n" * 400,
    "bars after a line": "Totals\n" + "| a |\n" * 80,
    "ragged CSV": "a,b,c\n" + "\n".join(",".join(["word"] * (2 + n % 3)) for n in range(40)),
    "CSV with an open quote": 'a,b\n"one,two\n' + "three,four\n" * 20_000,
    "prose with commas": "Well, it rained.\nThen, at last, it stopped.\n" * 20,
}


@pytest.mark.parametrize("kind", ODD)
def test_odd_or_broken_input_is_a_row_and_takes_little_time(kind):
    started = time.process_time()
    shown = digest(ODD[kind])
    assert shown.startswith("[#3 search(offers) -> not shown: ") and "\n" not in shown
    assert time.process_time() - started < 2


def newest(output, window=2_200):
    agent = rig(window=window)
    sent = agent.send([HumanMessage(TASK), *step("search", output)])[-1].text
    assert not agent.model.refused
    return sent


def test_an_oversized_newest_log_is_digested_so_its_one_error_shows():
    sent = newest(log(3_000))
    assert "#3 is too large to show whole, so this is all but 3000 routine lines" in sent and ERROR in sent


def test_oversized_newest_records_are_all_there_as_a_table():
    sent = newest(json.dumps([record | {"terms": text(30)} for record in offers(45)]))
    assert "#3 is too large to show whole" in sent.partition("\n")[0] and sent.split("\n")[3:] == rows(
        offers(45)
    )


def test_a_newest_table_shows_the_syntax_that_the_result_came_in():
    assert 'It begins: [{"sku": "SKU0", "currency": "EUR"' in newest(json.dumps(offers(2_000)))


def test_a_newest_table_that_is_still_too_large_is_cut_between_rows_and_says_so():
    lines = newest(json.dumps(offers(2_000))).split("\n")
    [gap] = [line for line in lines[3:] if line not in rows(offers(2_000))]
    assert lines[2] == "sku|price|city" and "characters left out" in gap and "\\" not in lines[0]


def test_an_error_in_the_middle_of_oversized_prose_survives_the_cut():
    assert "ValueError: no such ledger" in newest(
        f"{text(4_000)}\nValueError: no such ledger\n{text(4_000, 1)}"
    )


def test_a_newest_result_that_fits_is_not_digested():
    assert newest(output := json.dumps(offers())) == output


def test_a_records_own_error_is_not_the_calls():
    runs = [{"error": "timeout" if n == 0 else None, **offer} for n, offer in enumerate(offers(20))]
    given = [HumanMessage(TASK), *step("list_runs", json.dumps(runs))]
    given += [message for n in range(8) for message in step("read", text(400, n), page=n)]
    shown = "\n".join(message.text for message in rig(policy="excerpts", window=4_000).send(given))
    assert "list_runs() -> all 20 records as a table" in shown


@pytest.mark.parametrize(
    ("frame", "around"),
    [
        ("Page 3 of 9\n\n{}\nNext cursor: k7", "Page 3 of 9 Next cursor: k7"),
        ("Found these:\n```json\n{}\n```", "Found these:"),
    ],
)
def test_json_inside_some_text_is_a_table_that_keeps_the_text(frame, around):
    plain = digest(json.dumps(offers()))
    assert digest(frame.format(json.dumps(offers(), indent=2))) == f"{plain}\n(text around={around})"
