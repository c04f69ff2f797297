"""Instructions that arrive as results stay whole, and current."""

import pytest
from langchain_core.messages import HumanMessage

from tests.support.agents import rig
from tests.support.conversations import everything, history, step
from tests.support.journals import journal

INSTRUCTION = "\n\n".join(f"Step {n}: this applies to every release that we make." for n in range(12))


@pytest.mark.parametrize(
    ("tool", "args", "settings"),
    [
        ("read_file", {"file_path": "/skills/release/SKILL.md"}, {}),
        ("bash", {"command": "cat AGENTS.md"}, {}),
        ("tool_search", {"query": "rooms"}, {}),
        ("ask_user", {"question": "How?"}, {}),
        ("house_rules", {}, {"in_force_tools": ["house_rules"]}),
    ],
)
@pytest.mark.parametrize("policy", ["summarize", "excerpts", "relevance"])
def test_instructions_outlast_many_later_results(tool, args, settings, policy):
    given = [HumanMessage("Go."), *step(tool, INSTRUCTION, **args), *history(60)[1:]]
    request = rig(policy=policy, **settings).send(given)
    assert [message.type for message in request if INSTRUCTION in message.text] == ["tool"]


@pytest.mark.parametrize(("task", "is_named"), [("Follow docs/style.txt.", True), ("Tidy up.", False)])
def test_a_file_is_in_force_if_the_user_names_it(task, is_named):
    assert (INSTRUCTION in journal(step("read_file", INSTRUCTION, path="docs/style.txt"), task)) == is_named


def todos(status):
    return [{"content": f"Item {n} of the plan for the release", "status": status} for n in range(4)]


def test_only_the_newest_todo_list_stays_whole():
    lists = [m for status in ("pending", "done") for m in step("write_todos", "Noted.", todos=todos(status))]
    shown = everything(rig().send([HumanMessage("Go."), *lists, *history(60)[1:]]))
    assert shown.count("done") >= 4 > shown.count("pending")
    assert shown.count("Item 3") == 1


def test_an_update_that_failed_does_not_displace_the_list_that_holds():
    held = step("write_todos", "Noted.", todos=todos("pending"))
    shown = journal([*held, *step("write_todos", "Invalid status.", "error", todos=todos("finito"))])
    assert shown.count("pending") == 4 and "failed] Invalid status." in shown


def test_an_amended_instruction_file_comes_with_its_amendment():
    amendment = f"{'From this day on and for all teams alike, ' * 4}releases need two approvals."
    edit = step("edit_file", "Edited.", path="AGENTS.md", old="Step 3:", new=amendment)
    shown = journal([*step("read_file", INSTRUCTION, path="AGENTS.md"), *edit])
    assert f"may be outdated: #5 changed it later]\n{INSTRUCTION}" in shown and amendment in shown


def test_an_instruction_that_was_read_twice_is_shown_once():
    assert (
        journal(
            step("read_file", INSTRUCTION, path="AGENTS.md")
            + step("read_file", INSTRUCTION, path="AGENTS.md")
        ).count(INSTRUCTION)
        == 1
    )
