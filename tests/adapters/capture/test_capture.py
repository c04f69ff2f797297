import base64
import inspect
import json
import multiprocessing
import shutil
import tracemalloc

import openai
import pytest
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ContextBudget, ContextMeterCallback, pin, tag, with_budget
from langchain_context_budget.adapters.capture.fingerprints import fingerprints, repeats
from langchain_context_budget.adapters.capture.items import Describer
from langchain_context_budget.core.request import Request
from langchain_context_budget.lab.inputs.manifest import freeze
from langchain_context_budget.lab.verify import verify
from tests.support.agents import config, rig
from tests.support.captures import (
    LINES,
    call,
    capturing,
    everything_in,
    named_tool,
    read_file,
    reads,
    records,
    session_file,
)
from tests.support.completions import completions
from tests.support.conversations import history, read, reading_script, shape, text
from tests.support.models import ScriptedModel

CANARY = "canary7f3a"
IMAGE = base64.b64encode(CANARY.encode() * 9).decode()


def column(record, key):
    return [item[key] for item in record["items"]]


def mismatches(folder):
    freeze([folder], folder / "manifest.json")
    return verify(folder, tolerance=1).mismatches


def test_each_call_leaves_one_record_of_what_was_sent(tmp_path):
    agent = capturing(tmp_path, content=True, recall="off")
    agent.run()
    found = records(tmp_path)
    assert [record["step"] for record in found] == [1, 2, 3, 4]
    assert [sum(column(record, "tokens")) for record in found] == [
        e.total for e in agent.events.of("context_meter")
    ]
    stored = [json.loads((tmp_path / "content" / key).read_bytes()) for key in column(found[-1], "digest")]
    assert stored[0] == agent.model.tools_seen[-1][0]
    assert [message["content"] for message in stored[1:]] == [m.content for m in agent.model.requests[-1]]
    assert {"langchain-context-budget", "langgraph", "model", "counter", "estimator"} <= found[0][
        "versions"
    ].keys()


def test_items_say_what_they_are_and_how_long_they_have_been_there(tmp_path):
    capturing(tmp_path, reading_script(2), recall="off").run()
    last = records(tmp_path)[-1]
    assert column(last, "source") == [
        "tool_definition",
        "system_prompt",
        "user",
        *["assistant", "tool_output"] * 2,
    ]
    assert column(last, "type") == ["tool_definition", "text", "text", *["tool_call", "tool_result"] * 2]
    assert column(last, "authority") == ["system", "system", "user", *["assistant", "tool"] * 2]
    assert column(last, "position") == [None, None, 0, 1, 2, 3, 4]
    assert column(last, "age") == [2, 2, 2, 1, 1, 0, 0]
    assert column(last, "cache") == ["reused"] * 5 + ["new"] * 2
    assert column(last, "offset")[-1] == sum(column(last, "tokens")[:-1])


def test_scope_separates_standing_items_from_this_turn_and_past_ones(tmp_path):
    said = [
        HumanMessage("One."),
        AIMessage("A."),
        pin(HumanMessage("Rule.")),
        AIMessage("B."),
        HumanMessage("Two."),
    ]
    capturing(tmp_path, [], tools=[]).run(said)
    assert column(records(tmp_path)[0], "scope") == ["standing", "past", "past", "standing", "past", "turn"]


def test_tags_name_the_source_of_messages_and_of_a_tools_results(tmp_path):
    tools = [tag(named_tool("ask_wiki"), "retrieved_document")]
    said = [tag(HumanMessage("Use tabs."), "project_instructions"), HumanMessage("Go.")]
    capturing(tmp_path, [call("ask_wiki")], tools=tools).run(said)
    assert column(records(tmp_path)[-1], "source")[-4:] == [
        "project_instructions",
        "user",
        "assistant",
        "retrieved_document",
    ]


def test_observing_with_a_capture_alters_nothing(tmp_path):
    # The model takes more than the window says, so an observer that trimmed would show.
    plain = capturing(None, mode="off")
    watched = capturing(tmp_path, model=ScriptedModel(script=reading_script(3)), mode="observe", window=700)
    plain.run()
    watched.run()
    assert list(map(shape, watched.model.requests)) == list(map(shape, plain.model.requests))
    assert watched.model.tools_seen == plain.model.tools_seen
    assert len(records(tmp_path)) == 4
    assert watched.model.counts[-1] > 700


ENTRY_POINTS = [
    f"{entry} {manner}"
    for entry, manners in {
        "middleware": ("invoke", "ainvoke", "stream"),
        "wrapper": ("invoke", "ainvoke", "stream", "astream"),
        "callback": ("invoke", "ainvoke", "stream", "astream"),
        "loop": ("invoke", "ainvoke", "stream", "astream"),
    }.items()
    for manner in manners
]


@pytest.fixture(params=ENTRY_POINTS)
def send(request, serve, tmp_path):
    """Makes one captured model call in the thread `t`, with the tool `read` on offer."""
    entry, manner = request.param.split()
    model, settings = ScriptedModel(), {"window": 50_000, "capture_dir": tmp_path, "capture_content": True}
    if entry == "middleware":
        agent = rig(model=model, recall="off", **settings).agent
        keywords = {"stream_mode": "messages"} if manner == "stream" else {}

        def start(messages):
            return getattr(agent, manner)({"messages": messages}, config(), **keywords)
    elif entry == "loop":
        kind, method = (openai.AsyncOpenAI, "acreate") if manner[0] == "a" else (openai.OpenAI, "create")
        client = kind(base_url=f"{serve(completions(model)).url}/v1", api_key="none")
        create = getattr(ContextBudget(client, session_id="t", **settings), method)
        keywords = {"stream": True, "stream_options": {"include_usage": True}} if "stream" in manner else {}

        def start(messages):
            tools = [convert_to_openai_tool(read)]
            return create(model="m", messages=convert_to_openai_messages(messages), tools=tools, **keywords)
    else:
        bound = (with_budget(model, **settings) if entry == "wrapper" else model).bind_tools([read])
        # Outside a graph, LangChain shows a callback the metadata but not `configurable`.
        watching = {"callbacks": [ContextMeterCallback(**settings)], "metadata": {"thread_id": "t"}}

        def start(messages):
            return getattr(bound, manner)(messages, watching if entry == "callback" else config())

    async def send(messages):
        result = start(messages)
        result = await result if inspect.isawaitable(result) else result
        if "stream" in manner:
            assert [chunk async for chunk in result] if manner == "astream" else list(result)
        return model

    return send


async def test_every_entry_point_captures_what_it_sends(send, tmp_path):
    for steps in (1, 2):
        model = await send([SystemMessage("Be brief."), *history(steps)])
    last = records(tmp_path)[1]
    assert (last["session_id"], last["failed"]) == ("t", False)
    assert column(last, "cache") == ["reused"] * 5 + ["new"] * 2
    keys = [*column(last, "digest"), last["reply"]["digest"]]
    tool, *messages = (json.loads((tmp_path / "content" / key).read_bytes()) for key in keys)
    assert tool == model.tools_seen[1][0]
    assert [m["content"] for m in messages] == [*(m.content for m in model.requests[1]), "Done."]
    assert last["events"][-1]["input_tokens"] == model.counts[1]
    assert mismatches(tmp_path) == []


def test_nothing_is_captured_unless_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig(reading_script(1)).run()
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("CONTEXT_BUDGET_CAPTURE_DIR", "capture")
    rig(reading_script(1)).run()
    assert [record["content"] for record in records(tmp_path / "capture")] == [False, False]
    assert not (tmp_path / "capture" / "content").exists()


def test_a_refused_request_and_its_resend_are_one_record_of_what_was_answered(tmp_path):
    agent = capturing(tmp_path, model=ScriptedModel(limit=1_500), content=True)
    agent.run(history(12))
    [record] = records(tmp_path)
    assert "overflow_retry" in [event["operation"] for event in record["events"]]
    assert len(record["items"]) == len(agent.model.requests[0]) + len(agent.model.tools_seen[0])
    assert mismatches(tmp_path) == []


def test_a_folder_that_cannot_be_written_costs_a_warning_and_no_call(tmp_path, caplog):
    (tmp_path / "taken").touch()
    assert capturing(tmp_path / "taken").run()[-1].content == "Done."
    assert caplog.text.count("capture_dir failed") == 1


def with_canaries(folder, content):
    def look(query: str) -> str:
        return f"{CANARY} result\n" * 20

    schema = {"type": "object", "properties": {"query": {"type": "string", "description": CANARY}}}
    tool = StructuredTool(name="look", description=CANARY, func=look, args_schema=schema)
    blocks = [
        {"type": "text", "text": f"{CANARY} at 12:30"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}},
        {"type": "file", "url": f"https://example.com/{CANARY}.pdf", "filename": CANARY},
        {"type": CANARY, CANARY: CANARY},
    ]
    broken = {"id": "bad", "name": CANARY, "args": "{" + CANARY, "error": CANARY}
    said = [
        HumanMessage(blocks, name=CANARY, id=CANARY, additional_kwargs={CANARY: CANARY}),
        AIMessage(
            [{"type": "thinking", "thinking": CANARY, "signature": CANARY}], invalid_tool_calls=[broken]
        ),
        ToolMessage(CANARY, tool_call_id="bad", name=CANARY, artifact=CANARY),
        SystemMessage(CANARY, response_metadata={"context_budget_source": CANARY}),
        HumanMessage(CANARY),
    ]
    script = [*(call("look", CANARY, query=CANARY) for _ in range(25)), ValueError(CANARY)]
    agent = capturing(folder, script, content=content, tools=[tool], system=CANARY, window=4_000)
    with pytest.raises(ValueError, match=CANARY):
        agent.run(said)
    assert len(records(folder)) == 26
    assert agent.events.of("compaction")
    return everything_in(folder)


@pytest.mark.slow
def test_a_shape_only_capture_holds_no_content(tmp_path):
    shapes, whole = with_canaries(tmp_path / "a", False), with_canaries(tmp_path / "b", True)
    for planted in (CANARY.encode(), IMAGE[:16].encode()):
        assert planted not in shapes
        assert planted in whole


def test_what_cannot_be_read_is_recorded_as_opaque(tmp_path):
    capturing(tmp_path, []).run([HumanMessage([{"type": "hologram", "data": b"\xff"}, "Look."])])
    item = records(tmp_path)[0]["items"][-1]
    assert (item["type"], item["blocks"]) == ("opaque", {"opaque": 1, "text": 1})


def test_a_short_text_has_a_different_digest_in_each_folder(tmp_path):
    for name in "ab":
        capturing(tmp_path / name, []).run("1234")
    first, second = (column(records(tmp_path / name)[0], "digest") for name in "ab")
    assert not set(first) & set(second)


def test_content_is_stored_once_and_for_the_owner_alone(tmp_path):
    folder = tmp_path / "capture"
    capturing(folder, content=True).run()
    found = records(folder)
    distinct = {key for record in found for key in [*column(record, "digest"), record["reply"]["digest"]]}
    assert {file.name for file in (folder / "content").iterdir()} == distinct
    assert len(distinct) == len(found[-1]["items"]) + 1
    private = [folder, folder / "content", *(file for file in folder.rglob("*") if file.is_file())]
    assert not any(path.stat().st_mode & 0o077 for path in private)


@pytest.mark.parametrize(
    "content",
    ["", "\ud800 \x00 \udfff", "x" * 300_000, [], ["a", {"type": "text", "text": "\ud800"}]],
    ids=range(5),
)
def test_odd_content_is_stored_exactly(tmp_path, content):
    agent = capturing(tmp_path, [], content=True, window=1_000_000)
    agent.run([HumanMessage(content)], thread="odd \ud800")
    key = column(records(tmp_path)[0], "digest")[-1]
    assert json.loads((tmp_path / "content" / key).read_bytes())["content"] == content
    assert mismatches(tmp_path) == []


def test_a_moving_cache_mark_does_not_break_the_prefix(tmp_path):
    def marked(words):
        return HumanMessage([{"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}])

    agent = capturing(tmp_path, [], tools=[])
    agent.run([marked("One.")])
    agent.run([HumanMessage("One."), AIMessage("Done."), marked("Two.")])
    assert column(records(tmp_path)[1], "cache") == ["reused", "reused", "new", "new"]


def test_a_failed_call_is_recorded_and_warms_no_cache(tmp_path):
    agent = capturing(tmp_path, [TimeoutError(), "Done."])
    with pytest.raises(TimeoutError):
        agent.run()
    agent.run()
    failed, answered = records(tmp_path)
    assert (failed["failed"], failed["reply"], answered["failed"]) == (True, None, False)
    assert set(column(answered, "cache")) == {"new"}
    assert mismatches(tmp_path) == []


def test_another_worker_continues_a_session(tmp_path):
    saver = InMemorySaver()
    for _ in range(2):
        capturing(tmp_path, [], checkpointer=saver, tools=[]).run()
    assert column(records(tmp_path)[1], "cache") == ["reused", "reused", "new", "new"]


def test_a_record_cut_off_by_a_crash_costs_only_that_record(tmp_path):
    agent = capturing(tmp_path, checkpointer=InMemorySaver())
    agent.run()
    file = session_file(tmp_path)
    file.write_bytes(file.read_bytes()[:-200])
    agent.run("And the next?")
    freeze([tmp_path], tmp_path / "manifest.json")
    result = verify(tmp_path, tolerance=1)
    assert (result.calls, result.mismatches) == (4, [])
    assert f"{file}, line 4 is cut off." in result.notes


def test_a_folder_deleted_under_a_running_agent_starts_afresh(tmp_path):
    agent = capturing(tmp_path / "capture", [], content=True)
    agent.run()
    shutil.rmtree(tmp_path / "capture")
    agent.run()
    assert mismatches(tmp_path / "capture") == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_several_processes_share_a_folder_and_a_session(tmp_path):
    # Forked, because a new interpreter takes seconds to import LangChain.
    folder, forking = tmp_path / "capture", multiprocessing.get_context("fork")
    together = forking.Barrier(3, timeout=30)

    def work(name):
        agent = capturing(folder, lambda messages: "Done.", content=True)
        together.wait()
        for n in range(15):
            agent.run(f"Question {n}.", thread="shared" if n % 3 else name)

    workers = [forking.Process(target=work, args=(name,), daemon=True) for name in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(30)
    assert sorted(len(file.read_bytes().splitlines()) for file in folder.glob("*.jsonl")) == [5, 5, 5, 30]
    assert mismatches(folder) == []


async def test_concurrent_async_threads_each_get_a_file(tmp_path):
    agent = capturing(tmp_path, lambda messages: "Done.").agent
    await agent.abatch([{"messages": ["Hello."]}] * 8, [config(str(n)) for n in range(8)])
    assert len(list(tmp_path.glob("*.capture.jsonl"))) == 8


def test_an_overlapping_read_points_at_the_read_it_repeats(tmp_path):
    capturing(tmp_path, reads((0, 100), (500, 600), (20, 120)), tools=[read_file]).run()
    items = records(tmp_path)[-1]["items"]
    first, other, again = (item for item in items if item["type"] == "tool_result")
    assert again["repeated"] == pytest.approx(0.8, abs=0.04)
    assert items[again["repeat_of"]] == first
    assert other["repeated"] == 0


@pytest.mark.parametrize(
    "render",
    [
        lambda lines: "\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines, 1)),
        lambda lines: json.dumps([{"line": line} for line in lines]),
        lambda lines: "".join(chr(0x4E00 + ord(c)) for c in "".join(lines)),
    ],
    ids=["renumbered lines", "one line of JSON", "no spaces"],
)
def test_overlap_is_found_whatever_the_layout(render):
    [_, (share, holder)] = repeats([fingerprints(render(LINES[:200])), fingerprints(render(LINES[40:240]))])
    assert (share, holder) == (pytest.approx(0.8, abs=0.04), 0)


def test_what_is_remembered_between_calls_is_bounded():
    bound = 2**20
    describer, page = Describer(bound), text(5_000)

    def describe(n):
        describer.describe(
            Request([], [ToolMessage(f"{n} {page}", tool_call_id="a")]), [1], [0], [False], b""
        )

    describe("once, for what the first use imports")
    tracemalloc.start()
    # About 35 kB of fingerprints each, so three times the bound in all.
    for n in range(90):
        describe(n)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert bound / 2 < held < bound * 1.2


@pytest.mark.parametrize("policy", ["summarize", "relevance", "mask_tool_results", "oldest_first"])
def test_a_result_of_which_no_line_was_sent_is_never_recorded_as_shown(tmp_path, policy):
    agent = capturing(tmp_path, reading_script(20), window=2_600, policy=policy)
    stored, unsent = agent.run(), set()
    for record, request in zip(records(tmp_path), agent.model.requests, strict=True):
        sent, omitted = "\n".join(message.text for message in request), record["omitted"]
        fates = {at: fate for start, end, fate in omitted["fates"] for at in range(start, end)}
        for at in range(2, record["history_length"], 2):
            if not any(line in sent for line in stored[at].text.splitlines()):
                unsent.add(fates.get(at, "left out"))
                assert at not in omitted["quoted"]
    assert unsent and unsent <= {"row", "folded", "left out"}
