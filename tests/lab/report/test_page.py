import json
import re
import shutil
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from playwright.sync_api import expect, sync_playwright

from langchain_context_budget import Settings
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.lab.html import write_page
from langchain_context_budget.lab.report import build_report
from langchain_context_budget.lab.report.page import for_browser
from tests.support.agents import rig
from tests.support.bills import PRICES, counted_chat
from tests.support.browser import copied, swipe_up
from tests.support.captures import (
    HOSTILE_NAMES,
    call,
    capturing,
    everything_in,
    named_tool,
    read_file,
    reads,
    records,
    session_file,
)
from tests.support.conversations import read, reading_script, text
from tests.support.models import tokens

NAMES = [*HOSTILE_NAMES, '<a href="#x"><b>%{y}</b></a>']
WIDE, PHONE = ("light", 1280), ("dark", 380)
PATIENCE_MS = 90_000
FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]
on_a_phone_too = pytest.mark.parametrize("page", [WIDE, PHONE], ids=["wide", "phone"], indirect=True)


@pytest.fixture(scope="module")
def report_file(tmp_path_factory):
    """A long session with tools of hostile names, a short one of each name, and one known only by its log."""
    folder = tmp_path_factory.mktemp("report")
    tools = [read, *(named_tool(name, text(200)) for name in NAMES)]
    script = [call(NAMES[0]), *reading_script(14)]
    capturing(folder / "capture", script, tools=tools, window=2_600).run(thread="long")
    for name in NAMES:
        capturing(folder / "capture", [call(name)], tools=tools).run(thread=name)
    capturing(None, log_file=folder / "events.jsonl").run(thread="logged")
    write_page(
        file := folder / "report.html", for_browser(build_report([folder], against=[folder / "capture"]))
    )
    return file


@pytest.fixture(scope="module")
def tab():
    """Shared by all tests, since a tab loads plotly several times faster once it has done so before."""
    # Patient, since a busy machine takes long to start plotly.
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()


@pytest.fixture
def page(request, tab):
    scheme, width = getattr(request, "param", WIDE)
    trouble, requested = [], []
    listeners = {
        "console": lambda message: message.type == "error" and trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
        "request": lambda sent: requested.append(sent.url),
    }
    tab.set_default_timeout(PATIENCE_MS)
    tab.mouse.move(0, 0)
    tab.emulate_media(color_scheme=scheme)
    tab.set_viewport_size({"width": width, "height": 900})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    scroll_width = tab.evaluate("document.documentElement.scrollWidth")
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert scroll_width <= width
    assert trouble == []
    assert all(re.fullmatch(r"file://.*/report\.html", url) for url in requested)


@pytest.fixture
def open_report(page, tmp_path_factory):
    def open_at(address, *inputs, **settings):
        # Always the same address, by which the browser finds the scripts that it has compiled.
        file = tmp_path_factory.getbasetemp() / "report.html"
        write_page(file, for_browser(build_report(list(inputs), Settings(**settings))))
        page.goto("about:blank")
        page.goto(file.as_uri() + address)

    return open_at


def table(page, name):
    """Its rows as dicts, with whole numbers parsed."""
    header, *rows = page.locator(f"#{name} tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    parsed = lambda cell: int(digits) if (digits := cell.replace(",", "")).isdigit() else cell  # noqa: E731
    return [dict(zip(header, map(parsed, row), strict=True)) for row in rows]


def messages(page):
    return [row for row in table(page, "items") if row["Item"].startswith("message ")]


def is_at(page, title):
    expect(page.locator("#call-title")).to_have_text(title)


def test_no_name_reaches_the_file_as_markup(report_file):
    page = report_file.read_text(encoding="utf-8")
    assert "onerror=alert(1)" in page
    assert not any(raw in page for raw in ("<img src=x", "\x1b[2J", "<b>%{y}"))


@pytest.mark.browser
@on_a_phone_too
def test_the_page_shows_charts_and_any_one_call_offline(page, report_file):
    page.goto(report_file.as_uri())
    expect(page.locator("#sessions-chart .trace")).to_have_count(6)
    expect(page.locator("#against")).to_contain_text("5. Stable prefix")
    page.get_by_role("link", name="long", exact=True).click()
    for name in ("Tool output", "Budget", "Compaction"):
        expect(page.locator("#tokens-chart .legend")).to_contain_text(name)
    expect(page.locator("#cache-chart .legend")).to_contain_text("Stable prefix")
    page.locator("#tokens-chart .barlayer .trace").last.locator(".point").nth(4).click(force=True)
    expect(page.locator("#call-title")).to_have_text("Call 5 of 16")
    page.locator("#call").fill("0")
    page.get_by_label("Next call").click()
    expect(page.locator("#call-title")).to_have_text("Call 2 of 16")
    expect(page.locator("#items tbody tr").last).to_contain_text(f"result of {NAMES[0]}")
    page.locator("#session").select_option(label="logged")
    expect(page.locator("#items tbody tr")).to_have_count(4)


@pytest.mark.browser
def test_hostile_names_stay_text_in_tables_and_charts(page, report_file):
    page.goto(report_file.as_uri())
    labels = page.locator("#session option").all_text_contents()[1:]
    for name in map(printable, NAMES):
        point = {"curveNumber": labels.index(name), "pointNumber": 0}
        page.evaluate("point => Plotly.Fx.hover('sessions-chart', [point])", point)
        expect(page.locator("#sessions-chart .hovertext")).to_contain_text(name)
    for name in map(printable, NAMES):
        page.locator("#session").select_option(label=name)
        expect(page).to_have_title(f"{name} · What fills the window")
        for part in ("#items", "#largest", "#tiles", "#tools"):
            expect(page.locator(part)).to_contain_text(name)
    expect(page.locator("main img, main b, main a:not([href^='#session='])")).to_have_count(0)


@pytest.mark.browser
@pytest.mark.parametrize("source", ["capture", "events.jsonl"])
def test_each_compaction_shows_what_was_recorded(page, open_report, tmp_path, source):
    files = {"log_file": tmp_path / "events.jsonl", "policy": "oldest_first"}
    (agent := capturing(tmp_path / "capture", reading_script(14), window=2_600, **files)).run()
    first, *_ = recorded = agent.events.of("compaction")
    open_report("", tmp_path / source)
    columns = ("Call", "Tokens before", "Tokens after", "Policy", "Reason", "Left out, in all")
    assert [tuple(map(row.get, columns)) for row in table(page, "compactions")] == [
        (f"Call {e.step}", e.tokens_before, e.tokens_after, "oldest_first", "over the budget", e.evicted)
        for e in recorded
    ]
    marks = page.evaluate("byId('tokens-chart').data.find(trace => trace.name === 'Compaction').y")
    assert marks == [event.tokens_before for event in recorded]
    page.get_by_role("link", name=f"Call {first.step}", exact=True).click()
    said = f"from {first.tokens_before:,} to {first.tokens_after:,} tokens"
    expect(page.locator("#call-compactions")).to_contain_text(said)
    expect(page.locator("#call-fates")).to_contain_text(str(first.evicted))
    expect(page.locator("#compactions-card h2")).to_contain_text("last two columns are running totals")
    assert "excerpts" not in page.locator("main").inner_text()


@pytest.mark.browser
def test_a_stored_thread_shows_the_compactions_that_its_stamps_hold(page, open_report, tmp_path):
    with SqliteSaver.from_conn_string(str(file := tmp_path / "threads.db")) as saver:
        agent = rig(reading_script(14), checkpointer=saver, window=2_600, policy="oldest_first")
        stored = agent.run(thread="stored")
    first, *_ = recorded = agent.events.of("compaction")
    open_report(f"#call={first.step}", file)
    assert table(page, "compactions") == [
        {
            "Call": f"Call {event.step}",
            "Tokens before": event.tokens_before,
            "Tokens after": event.tokens_after,
            "Policy": "oldest_first",
            "Reason": "over the budget",
            "Messages before": event.messages_before,
            "Messages after": event.messages_after,
            "Listed or shortened, in all": "unknown",
            "Left out, in all": "unknown",
        }
        for event in recorded
    ]
    marks = page.evaluate("byId('tokens-chart').data.find(trace => trace.name === 'Compaction').y")
    assert marks == [event.tokens_before for event in recorded]
    said = f"from {first.tokens_before:,} to {first.tokens_after:,} tokens"
    expect(page.locator("#call-compactions")).to_contain_text(said)
    expect(page.locator("#call-fates")).to_contain_text(f"{first.evicted} left out")
    # An edited history cannot be rebuilt, but its stamps still hold the figures.
    open_report("", [HumanMessage(text(30)), *stored])
    assert table(page, "compactions")[0]["Tokens before"] == first.tokens_before
    expect(page.locator("#call-fates")).to_have_text(
        "This source does not list the messages. A capture tells what became of each."
    )


@pytest.mark.browser
def test_a_call_marks_every_stored_message_with_its_tokens_before_and_after(page, open_report, tmp_path):
    (agent := capturing(tmp_path, reading_script(30), window=2_600)).run()
    compaction = agent.events.of("compaction")[-1]
    open_report(f"#call={compaction.step}", tmp_path)
    shown, sent = messages(page), agent.model.requests[compaction.step - 1]
    numbers = [int(row["Item"].split(",")[0].removeprefix("message ")) for row in shown]
    assert numbers == list(range(1, 2 * compaction.step))
    journal = "".join(message.text for message in sent if message.name == "recall_context")
    for number, row in zip(numbers, shown, strict=True):
        assert row["Tokens before"] > 0
        if "result of" in row["Item"]:
            is_sent = any(read.func((number - 3) // 2) in message.text for message in sent)
            is_listed = f"[#{number} read(" in journal
            unsent = "row, text left out" if is_listed else "folded, text left out"
            assert row["Sent"] == ("whole" if is_sent else unsent)
            assert is_sent or row["Tokens after"] in (0, "see the notes")
    assert {row["Sent"] for row in shown} == {"whole", "row, text left out", "folded, text left out"}
    expect(page.locator("#call-forms")).to_contain_text("row: its text was left out")
    assert "journal of older messages" in [row["Item"] for row in table(page, "items")]
    assert copied(page, page.locator("#call-explain")) == (
        f"context-budget explain checkpoints.db --thread t --call {compaction.step}"
    )
    after = [row["Tokens after"] for row in table(page, "items")]
    total = agent.model.counts[compaction.step - 1]
    assert sum(tokens for tokens in after if isinstance(tokens, int)) == pytest.approx(
        total, abs=len(sent) / 2
    )


@pytest.mark.browser
def test_a_result_that_became_a_digest_is_marked_so(page, open_report, tmp_path):
    rows = json.dumps(
        [{"id": f"order{n}", "total": 7 * n, "kind": "a parcel for the north"} for n in range(20)]
    )
    script = [call("orders"), *reading_script(8)]
    (agent := capturing(tmp_path, script, tools=[read, named_tool("orders", rows)], window=3_000)).run()
    open_report(f"#call={agent.events.of('compaction')[0].step}", tmp_path)
    assert (messages(page)[2]["Sent"], messages(page)[2]["Tokens after"]) == ("digest", "in the journal")


@pytest.mark.browser
@pytest.mark.parametrize("source", ["capture with content", "capture", "thread"])
def test_notes_are_quoted_only_from_a_capture_with_content(page, open_report, tmp_path, source):
    agent = capturing(tmp_path, reading_script(14), window=2_600, content="content" in source)
    agent.model.notes = f"Invoice 4711 is faulty.\n{HOSTILE_NAMES[0]}"
    stored = agent.run()
    open_report("", stored if source == "thread" else tmp_path)
    notes, is_quoted = page.locator("#call-notes"), source == "capture with content"
    expect(notes).to_contain_text(agent.model.notes if is_quoted else "Notes cover messages 3-")
    assert ("Invoice 4711" in page.content()) == page.locator("#has-content").is_visible() == is_quoted
    assert (b"Invoice 4711" in everything_in(tmp_path)) == is_quoted
    expect(page.locator("main img")).to_have_count(0)


@pytest.mark.browser
def test_the_keyboard_keeps_its_place_when_a_call_is_chosen(page, report_file):
    page.goto(report_file.as_uri())
    page.get_by_role("link", name="long", exact=True).press("Enter")
    expect(page.locator("#session")).to_be_focused()
    link = page.locator("#compactions a").first
    number = int(link.inner_text().removeprefix("Call "))
    link.press("Enter")
    expect(page.locator("#call")).to_be_focused()
    page.keyboard.press("ArrowRight")
    is_at(page, f"Call {number + 1} of 16")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    is_at(page, "Call 15 of 16")
    page.keyboard.press("Tab")
    for _ in range(2):
        page.keyboard.press("Enter")
        is_at(page, "Call 16 of 16")
        expect(page.get_by_label("Next call")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(page.locator("#call")).to_be_focused()
    expect(page.locator("#not-found")).to_be_hidden()


@pytest.mark.browser
def test_a_finger_on_a_chart_scrolls_the_page_and_a_tap_opens_the_call(tab, report_file):
    phone = tab.context.browser.new_page(
        viewport={"width": 380, "height": 700}, has_touch=True, is_mobile=True
    )
    phone.goto(f"{report_file.as_uri()}#session=long")
    phone.locator("#tokens-chart .barlayer .trace").last.locator(".point").nth(4).tap(force=True)
    is_at(phone, "Call 5 of 16")
    for chart in ("#tokens-chart", "#cache-chart"):
        assert swipe_up(phone, phone.locator(chart)) > 50
    phone.close()


@pytest.mark.browser
@on_a_phone_too
def test_the_saving_comes_with_a_setting_to_copy(page, open_report):
    open_report("", chat := counted_chat(150, 2_000), **PRICES)
    saving = build_report([chat], Settings(**PRICES)).overall.saving
    expect(page.locator("#saving")).to_contain_text(f"saved about {saving.share:.0%}")
    code = copied(page, page.locator("#saving"))
    assert eval(code, {"ContextBudgetMiddleware": dict}) == {"compact_at": "cheapest"}
    open_report("", chat)
    expect(page.locator("#saving-card")).to_be_hidden()


@pytest.mark.browser
def test_recalls_repeats_and_thrashing_are_shown(page, open_report, tmp_path):
    script = [*reading_script(8), call("recall_context", ref="3"), *reading_script(8) * 4]
    (agent := capturing(tmp_path, [m.model_copy() for m in script], window=2_600)).run()
    open_report("", tmp_path)
    expect(page.locator(".lead")).to_contain_text("1 recall, ")
    assert re.search(rf"\b{len(agent.events.of('repeat'))} ", page.locator(".lead").inner_text())
    expect(page.locator("#findings")).to_contain_text("thrashing")


@pytest.mark.browser
def test_each_call_of_a_saved_conversation_sums_to_its_own_count(page, open_report):
    open_report("#call=2", counted_chat(6, 2_000))
    assert sum(row["Tokens after"] for row in table(page, "items")) == pytest.approx(3_000, abs=3)


@pytest.mark.browser
def test_a_result_that_was_never_sent_whole_shows_its_whole_size(page, open_report, tmp_path):
    dump = named_tool("dump", long := text(5_000))
    capturing(tmp_path, [call("dump")], tools=[dump], window=2_600).run()
    open_report("", tmp_path)
    result = messages(page)[-1]
    assert (result["Item"], result["Sent"]) == ("message 3, result of dump", "shortened")
    assert result["Tokens before"] == pytest.approx(tokens(long), rel=0.3)
    assert result["Tokens after"] < 2_400


@pytest.mark.browser
def test_a_message_that_a_lookup_quotes_is_marked(page, open_report, tmp_path):
    chat = [kind(text(150, seed=n)) for n in range(20) for kind in (HumanMessage, AIMessage)]
    chat[6] = HumanMessage(f"{text(80)}\nThe zeppelin is moored in Friedrichshafen.\n{text(80)}")
    agent = capturing(tmp_path, [], window=2_600, policy="oldest_first")
    agent.run([*chat, HumanMessage("Where is the zeppelin moored?")])
    open_report("", tmp_path)
    marked = [row for row in messages(page) if row["Sent"] == "looked up"]
    assert len(marked) == agent.events.of("lookup")[0].messages
    assert "message 7, user" in [row["Item"] for row in marked]
    assert "in the lookup" in [row["Tokens after"] for row in marked]
    assert "passages looked up" in [row["Item"] for row in table(page, "items")]
    assert "excerpts" not in page.locator("main").inner_text()


@pytest.mark.browser
@pytest.mark.parametrize(
    ("policy", "fate"), [("oldest_first", "left out"), ("excerpts", "shortened or left out")]
)
def test_an_older_capture_says_what_it_cannot_tell(page, open_report, tmp_path, policy, fate):
    script = [*reading_script(30), call("dump")]
    capturing(
        tmp_path, script, tools=[read, named_tool("dump", text(5_000))], window=5_000, policy=policy
    ).run()
    older = [record | {"omitted": None} for record in records(tmp_path)]
    session_file(tmp_path).write_text("".join(f"{json.dumps(record)}\n" for record in older))
    open_report("", tmp_path)
    shown = messages(page)
    assert {row["Sent"] for row in shown[1:10]} == {fate}
    assert shown[-1]["Tokens before"] == "unknown"
    expect(page.locator("#call-fates")).to_contain_text("never saw the message whole")
    open_report("", Path(__file__).parents[2] / "fixtures/capture-format-1")
    assert messages(page)[0]["Sent"] == "whole"


@pytest.mark.browser
def test_links_reload_back_and_forward_show_what_the_address_names(page, report_file):
    def shown():
        return page.locator("#session").input_value(), page.locator("#tiles").inner_text()

    page.goto(report_file.as_uri())
    overall = shown()
    page.get_by_role("link", name="long", exact=True).click()
    is_at(page, "Call 16 of 16")
    one = shown()
    assert one[1] != overall[1]
    page.get_by_label("Previous call").click()
    is_at(page, "Call 15 of 16")
    assert page.url.endswith("#session=long&call=15")
    page.reload()
    is_at(page, "Call 15 of 16")
    page.goto("about:blank")
    page.go_back()
    is_at(page, "Call 15 of 16")
    assert shown() == one
    page.go_back()
    is_at(page, "Call 16 of 16")
    page.go_back()
    expect(page.locator("#sessions")).to_be_visible()
    assert shown() == overall
    page.go_forward()
    expect(page.locator("#call-title")).to_be_visible()
    assert shown() == one


@pytest.mark.browser
def test_an_address_tells_namesakes_apart_and_says_what_is_not_there(page, open_report, tmp_path):
    name = "a&call=1 #é%"
    for pages in (1, 2):
        capturing(tmp_path / str(pages), reading_script(pages)).run(thread=name)
    open_report("", tmp_path)
    page.locator("#sessions a").last.click()
    page.reload()
    is_at(page, "Call 3 of 3")
    address = page.url
    for wrong, said in [
        ("&call=4", "call 4"),
        ("&call=x", "call x"),
        ("<b>", f"session named {name} (2)<b>"),
    ]:
        page.goto(address + wrong)
        expect(page.get_by_role("alert")).to_contain_text(f"This report has no {said}")


@pytest.mark.browser
def test_tools_are_summed_across_sessions(page, open_report, tmp_path):
    for pages in (2, 3):
        agent = capturing(tmp_path, reading_script(pages), tools=[read, named_tool("idle")], recall="off")
        agent.run(thread=str(pages))
    open_report("", tmp_path)
    used, idle = table(page, "tools")
    assert (used["Tool"], used["Calls"], idle["Tool"], idle["Calls"]) == ("read", 5, "idle", 0)
    assert (idle["Definition sent"], idle["Output sent"]) == (pytest.approx(7 * idle["Definition"], abs=4), 0)
    categories = build_report([tmp_path]).overall.baselines.composition.categories
    whole = categories["tools"] + categories["tool_outputs"]
    assert used["Sent in all"] + idle["Sent in all"] == pytest.approx(whole, abs=7)
    page.locator("#session").select_option(label="2")
    is_at(page, "Call 3 of 3")
    assert table(page, "tools")[0]["Calls"] == 2


@pytest.mark.browser
@on_a_phone_too
def test_tables_sort_by_value_and_keep_their_row_names_in_sight(page, report_file):
    page.goto(report_file.as_uri())
    given = table(page, "sessions")
    means = sorted(row["Mean input"] for row in given)
    assert means[0] < 1_000 < means[-1]
    for order in (means[::-1], means, [row["Mean input"] for row in given]):
        page.get_by_role("button", name="Mean input").click()
        assert [row["Mean input"] for row in table(page, "sessions")] == order
    for _ in range(2):
        page.locator("#sessions").get_by_role("button", name="Prefix").click()
        assert table(page, "sessions")[-1]["Prefix"] == "n/a"
    name = page.get_by_role("link", name="long", exact=True)
    left = name.bounding_box()["x"]
    last = page.locator("#sessions tr", has=name).locator("td").last
    last.scroll_into_view_if_needed()
    expect(last).to_be_in_viewport()
    assert name.bounding_box()["x"] == left
    name.click()
    page.locator("#items").get_by_role("button", name="Tokens before").click()
    page.get_by_label("Previous call").click()
    is_at(page, "Call 15 of 16")
    sizes = [row["Tokens before"] for row in messages(page)]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.browser
@on_a_phone_too
def test_largest_items_rank_by_tokens_sent_and_link_to_their_call(page, open_report, tmp_path):
    script = reads((0, 40), *[(n, n + 1) for n in range(100, 104)], (200, 280))
    capturing(tmp_path, script, tools=[read_file]).run(thread="reads")
    capturing(tmp_path, []).run(thread="short")
    open_report("", tmp_path)
    early, late, *_ = table(page, "largest")
    assert early["Sent"] > late["Sent"]
    assert early["Tokens"] < late["Tokens"]
    page.get_by_role("link", name="message 3, result of read_file in reads").click()
    is_at(page, "Call 2 of 7")
    expect(page.locator("#items [aria-current]")).to_contain_text("message 3,")
    expect(page.locator("#items [aria-current]")).to_be_in_viewport()


@pytest.mark.browser
def test_a_call_whose_message_was_edited_since_says_so(page, open_report):
    stored = rig(reading_script(2)).run()
    stored[4] = stored[4].model_copy(update={"content": "Edited."})
    open_report("", stored)
    expect(page.locator("#call-fates")).to_contain_text("differs from what is stored")
    page.locator("#earlier").click()
    is_at(page, "Call 2 of 3")
    assert "Unconfirmed" not in page.locator("#call-fates").text_content()
