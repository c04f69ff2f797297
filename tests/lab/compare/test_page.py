import json
import shutil
from dataclasses import replace

import pytest
from langchain_core.messages import messages_to_dict
from playwright.sync_api import expect, sync_playwright

from langchain_context_budget import Settings, compare
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.lab.compare.page import for_browser
from langchain_context_budget.lab.compare.results import Agreement
from langchain_context_budget.lab.html import write_page
from tests.support.bills import PRICES, counted_chat
from tests.support.browser import copied, swipe_up
from tests.support.captures import HOSTILE_NAMES
from tests.support.conversations import history

NAMES = [*HOSTILE_NAMES, '<a href="#x"><b>%{y}</b></a>']


@pytest.fixture(scope="module")
def comparison():
    result = compare(policies=dict.fromkeys(NAMES, "oldest_first"), windows=["5k", "10k"])
    counts = {"samples": 10, "same_action": 8, "same_tool": 9, "recalled": 1}
    return replace(
        result, agreement=(Agreement(policy=NAMES[0], window=5_000, interval=(0.49, 0.94), **counts),)
    )


@pytest.mark.slow
def test_no_name_reaches_the_file_as_markup(comparison):
    page = for_browser(comparison)
    assert "onerror=alert(1)" in page
    assert not any(raw in page for raw in ("<img src=x", "\x1b[2J", "<b>%{y}"))


def test_with_nothing_at_stake_there_is_a_table_and_no_chart():
    page = for_browser(compare(history(3), policies="excerpts", windows="50k"))
    assert "Window 50k" in page
    assert 'class="chart"' not in page


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 380)])
def test_the_page_plots_cost_against_loss_offline_and_names_stay_text(comparison, tmp_path, scheme, width):
    write_page(file := tmp_path / "compare.html", for_browser(comparison))
    trouble, requested = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 900})
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: requested.append(sent.url))
        page.goto(file.as_uri())

        expect(page.locator(".scatterlayer .point")).to_have_count(2 * 2 * len(NAMES))
        plotted = page.locator(".chart").first.evaluate("chart => [chart.data[0].x, chart.data[0].y]")
        rows = [row for row in comparison.rows if row.policy == NAMES[0]]
        assert plotted == [[row.cost for row in rows], [row.unasked for row in rows]]
        for name in map(printable, NAMES):
            expect(page.locator(".legend").first).to_contain_text(name)
            expect(page.locator("table").first).to_contain_text(name)
        expect(page.locator("#agreement")).to_contain_text("49%-94%")
        expect(page.locator("#recommendation")).to_contain_text(printable(NAMES[0]))
        expect(page.locator("main img, main a, main b")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
    assert (trouble, requested) == ([], [file.as_uri()])


@pytest.mark.browser
def test_the_page_explains_itself_and_gives_settings_that_the_library_accepts(tmp_path):
    result = compare(policies=["oldest_first"], windows=[300, 10_000])
    write_page(file := tmp_path / "compare.html", for_browser(result))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 380, "height": 800}, has_touch=True, is_mobile=True)
        page.goto(file.as_uri())

        verdict = "Recommended: oldest_first at window 10k (made-up sample"
        expect(page.locator("#recommendation h2")).to_contain_text(verdict)
        expect(page.locator("#limits")).to_contain_text("cannot tell whether the agent would finish")
        assert "benchmarks.tasks" in copied(page, page.locator("#limits"))
        assert swipe_up(page, page.locator(".chart").first) > 50
        failing, fitting = page.locator(".window").all()
        expect(fitting.locator("th small:visible")).to_have_count(fitting.locator("th").count() - 1)
        expect(fitting.locator("th", has_text="cache share")).to_contain_text("repeats the previous")
        expect(fitting).to_contain_text("Fewer tokens can cost more")
        expect(failing).to_contain_text("Window 300")
        expect(failing).not_to_contain_text("(recommended)")
        fitting.locator("td").last.scroll_into_view_if_needed()
        expect(page.get_by_role("cell", name="oldest_first (recommended)")).to_be_in_viewport(ratio=1)

        code, variables = (copied(page, box) for box in page.locator("#recommendation .copy").all())
        browser.close()
    (tmp_path / ".env").write_text(variables)
    for settings in (eval(code, {"ContextBudgetMiddleware": Settings}), Settings(env_file=tmp_path / ".env")):
        assert (settings.policy, settings.window) == ("oldest_first", 10_000)


@pytest.mark.browser
def test_the_page_names_a_files_own_window_and_says_how_little_few_compactions_show(tmp_path):
    saved = {"window": 4_000, "reserve": 200, "messages": messages_to_dict(history(16))}
    saved["questions"] = [{"question": "What is the task?", "evidence": [["Find the faulty invoice."]]}]
    (source := tmp_path / "chat.json").write_text(json.dumps(saved))
    result = compare(source, policies="summarize")
    write_page(file := tmp_path / "compare.html", for_browser(result))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(file.as_uri())
        for part in (".lead", "#recommendation h2", ".window h2"):
            expect(page.locator(part)).to_contain_text("own window of 4k")
        expect(page.locator("#recommendation h2")).to_contain_text(
            f"only {result.rows[0].compactions} compaction"
        )
        expect(page.locator("#recommendation")).to_contain_text("shows very little")
        assert "window=4000" in copied(page, page.locator("#recommendation"))


def test_the_page_and_the_terminal_give_the_saving_with_its_setting():
    result = compare(counted_chat(150, 2_000), policies="oldest_first", windows="1000k", **PRICES)
    for shown in (for_browser(result), str(result)):
        assert f"saved about {result.saving.share:.0%}" in shown
        assert "CONTEXT_BUDGET_COMPACT_AT=cheapest" in shown
