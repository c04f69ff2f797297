"""One exchange, as each program would have saved it: a task, two calls, their results and an answer."""

import gzip
import json

import pytest
from langchain_core.load import dumps
from langchain_core.messages import HumanMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import InputError
from langchain_context_budget.lab.inputs import load_conversations, load_sessions, load_thread
from tests.support.agents import config, rig
from tests.support.conversations import reading_script, shape, text

TASK, ANSWER, PROMPT = "Sum the pages.", "It is 7.", "Be brief."
PAGES = {1: "Page one says 3.", 2: "Page two says 4."}
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}}


def words(value, kind="text"):
    return [{"type": kind, "text": value}]


def chained(entries, key, parent):
    return [{key: f"e{n}", parent: f"e{n - 1}" if n else None, **entry} for n, entry in enumerate(entries)]


BEDROCK = {
    "modelId": "nova",
    "system": [{"text": PROMPT}, {"cachePoint": {"type": "default"}}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": SCHEMA}}}]},
    "messages": [
        {"role": "user", "content": [{"text": TASK}]},
        {
            "role": "assistant",
            "content": [
                {"toolUse": {"toolUseId": f"c{n}", "name": "read", "input": {"page": n}}} for n in PAGES
            ],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": f"c{n}", "content": [{"text": PAGES[n]}]}} for n in PAGES
            ],
        },
        {
            "output": {"message": {"role": "assistant", "content": [{"text": ANSWER}]}},
            "usage": {"inputTokens": 30, "cacheReadInputTokens": 60, "outputTokens": 5},
        },
    ],
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": PROMPT}]},
    "tools": [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}],
    "contents": [
        {"parts": [{"text": TASK}]},
        {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"page": n}}} for n in PAGES]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "read", "response": {"out": PAGES[n]}}} for n in PAGES],
        },
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER}]}}],
            "usageMetadata": {
                "promptTokenCount": 90,
                "cachedContentTokenCount": 60,
                "candidatesTokenCount": 3,
                "thoughtsTokenCount": 2,
            },
        },
    ],
}
OLLAMA = [
    {"role": "user", "content": TASK},
    {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "read", "arguments": {"page": n}}} for n in PAGES],
    },
    *({"role": "tool", "tool_name": "read", "content": page} for page in PAGES.values()),
    {
        "message": {"role": "assistant", "content": ANSWER},
        "done": True,
        "prompt_eval_count": 90,
        "eval_count": 5,
    },
]
SHAREGPT = {
    "system": PROMPT,
    "tools": json.dumps([{"name": "read", "parameters": SCHEMA}]),
    "conversations": [
        {"from": "human", "value": TASK},
        {
            "from": "function_call",
            "value": json.dumps([{"name": "read", "arguments": {"page": n}} for n in PAGES]),
        },
        *({"from": "observation", "value": page} for page in PAGES.values()),
        {"from": "gpt", "value": ANSWER},
    ],
}
CALLS = [{"id": f"c{n}", "function": {"name": "read", "arguments": json.dumps({"page": n})}} for n in PAGES]
CHAT = [
    {"role": "user", "content": TASK},
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    *({"role": "tool", "content": PAGES[n], "tool_call_id": f"c{n}"} for n in PAGES),
    {"role": "assistant", "content": ANSWER},
]
SWE_AGENT = {
    "trajectory": [],
    "history": [
        *CHAT[:2],
        *({"role": "tool", "content": PAGES[n], "tool_call_ids": [f"c{n}"]} for n in PAGES),
        CHAT[-1],
    ],
}


def claude(role, content, **fields):
    return {"type": role, "message": {"role": role, "content": content, **fields}}


CLAUDE_USAGE = {"input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 5}
CLAUDE_CODE = [
    {"type": "summary", "summary": "Sums", "leafUuid": "e5"},
    *chained(
        [
            claude("user", TASK),
            *(
                claude(
                    "assistant",
                    [{"type": "tool_use", "id": f"c{n}", "name": "read", "input": {"page": n}}],
                    id="m1",
                )
                for n in PAGES
            ),
            # Each result hangs from the line of its own call.
            *(
                claude("user", [{"type": "tool_result", "tool_use_id": f"c{n}", "content": PAGES[n]}])
                | {"parentUuid": f"e{n}"}
                for n in PAGES
            ),
            claude("assistant", words("Overloaded."), id="m2", model="<synthetic>"),
            claude("assistant", [{"type": "thinking", "thinking": "3 + 4"}], id="m3", usage=CLAUDE_USAGE),
            claude("assistant", words(ANSWER), id="m3", usage=CLAUDE_USAGE),
        ],
        "uuid",
        "parentUuid",
    ),
]


def codex(kind, **payload):
    return {"type": kind, "payload": payload}


def codex_says(role, value):
    kind = "input_text" if role == "user" else "output_text"
    return codex("response_item", type="message", role=role, content=words(value, kind))


CODEX_USAGE = {"last_token_usage": {"input_tokens": 90, "cached_input_tokens": 60, "output_tokens": 5}}
CODEX = [
    codex("session_meta", id="s", base_instructions={"text": PROMPT}),
    codex_says("user", TASK),
    codex("event_msg", type="user_message", message=TASK),
    codex("event_msg", type="token_count", info=None),
    codex("response_item", type="reasoning", encrypted_content="x"),
    *(codex("response_item", type="function_call", call_id=call["id"], **call["function"]) for call in CALLS),
    codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 40}}),
    *(codex("response_item", type="function_call_output", call_id=f"c{n}", output=PAGES[n]) for n in PAGES),
    codex_says("assistant", ANSWER),
    *[codex("event_msg", type="token_count", info=CODEX_USAGE)] * 2,
]


def pi(role, content, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


PI_ENTRIES = [
    pi("user", TASK),
    {"type": "model_change", "modelId": "m"},
    pi(
        "assistant",
        [{"type": "toolCall", "id": f"c{n}", "name": "read", "arguments": {"page": n}} for n in PAGES],
    ),
    *(pi("toolResult", words(PAGES[n]), toolCallId=f"c{n}", toolName="read") for n in PAGES),
    pi("assistant", words(ANSWER), usage={"input": 30, "cacheRead": 60, "cacheWrite": 0, "output": 5}),
]
PI = [{"type": "session", "version": 3, "id": "s"}, *chained(PI_ENTRIES, "id", "parentId")]


def llm_run(sent, reply, second, **usage):
    return {
        "run_type": "llm",
        "start_time": f"2030-01-01T00:00:0{second}",
        "extra": {"metadata": {"thread_id": "t"}},
        "inputs": {"messages": sent},
        "outputs": {"choices": [{"message": reply}], "usage": usage},
    }


LANGSMITH = [
    llm_run(CHAT[:4], CHAT[4], 2, prompt_tokens=90, completion_tokens=5),
    llm_run(CHAT[:1], CHAT[1], 1),
]
SAVED = {
    "bedrock": BEDROCK,
    "gemini": GEMINI,
    "ollama": OLLAMA,
    "sharegpt": SHAREGPT,
    "swe-agent": SWE_AGENT,
    "claude-code": CLAUDE_CODE,
    "codex": CODEX,
    "pi": PI,
    "langsmith": LANGSMITH,
}


def calls_in(source):
    return [len(session.calls) for session in load_sessions(source)]


@pytest.mark.parametrize("form", SAVED)
def test_each_format_gives_the_same_exchange(save, form):
    task, calling, *results, answer = load_thread(save(SAVED[form])).messages
    assert (task.type, task.text, answer.type, answer.text) == ("human", TASK, "ai", ANSWER)
    assert [(call["name"], call["args"]) for call in calling.tool_calls] == [
        ("read", {"page": n}) for n in PAGES
    ]
    assert len({result.tool_call_id for result in results}) == 2
    for call, result in zip(calling.tool_calls, results, strict=True):
        assert result.tool_call_id == call["id"] and PAGES[call["args"]["page"]] in result.text
    if form not in ("sharegpt", "swe-agent"):
        usage, cached = answer.usage_metadata, 0 if form in ("ollama", "langsmith") else 60
        assert (usage["input_tokens"], usage["output_tokens"]) == (90, 5)
        assert usage.get("input_token_details", {}).get("cache_read", 0) == cached
    assert calls_in(save(SAVED[form])) == [2]


@pytest.mark.parametrize("form", ["bedrock", "gemini", "sharegpt"])
def test_a_vendors_prompt_and_tools_are_read(save, form):
    found = load_thread(save(SAVED[form]))
    assert [message.content for message in found.system] in ([PROMPT], [words(PROMPT)])
    assert found.tools == [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]


def test_geminis_sdk_spelling_gives_the_same(save):
    from google.genai.types import Content

    dumped = [Content.model_validate(content).model_dump(mode="json") for content in GEMINI["contents"][:3]]
    expected = load_thread(save(GEMINI["contents"][:3])).messages
    assert shape(load_thread(save(dumped)).messages) == shape(expected)


@pytest.mark.parametrize(
    "saved",
    [
        [CHAT[0], CHAT[1], {"role": "user", "content": f"[read for 'a.py'] Result:\n{text(300)}"}, CHAT[4]],
        {"trajectory": [], "history": [CHAT[0], CHAT[4], {"role": "user", "content": text(300)}, CHAT[4]]},
        {"conversations": [CHAT[0], CHAT[4], {"from": "tool", "value": text(300)}, CHAT[4]]},
    ],
    ids=["cline", "swe-agent", "sharegpt"],
)
def test_output_that_was_saved_as_the_users_is_counted_as_output(save, saved):
    [session] = load_sessions(save(saved))
    assert [item.source for item in session.items] == ["user", "assistant", "tool_output", "assistant"]
    assert session.calls[-1].categories["tool_outputs"] > 300


PI_COMPACTION = {"type": "compaction", "summary": "Summed.", "firstKeptEntryId": "e5"}
COMPACTED = {
    "claude-code": [
        *CLAUDE_CODE,
        {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None},
        claude("user", "Summed.") | {"uuid": "s", "parentUuid": "b", "isCompactSummary": True},
        claude("assistant", words("Next?"), id="m4") | {"uuid": "n", "parentUuid": "s"},
    ],
    "codex": [
        *CODEX,
        codex("compacted", message="Summed."),
        codex_says("assistant", "Next?"),
        codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 20}}),
    ],
    "pi": [PI[0], *chained([*PI_ENTRIES, PI_COMPACTION, pi("assistant", words("Next?"))], "id", "parentId")],
    "langsmith": [
        *LANGSMITH,
        llm_run(
            [{"role": "user", "content": "Summed."}, CHAT[4], CHAT[0]], CHAT[4] | {"content": "Next?"}, 3
        ),
    ],
}


@pytest.mark.parametrize("form", COMPACTED)
def test_another_programs_compaction_starts_a_conversation_and_repeats_no_call(save, form):
    file = save(COMPACTED[form])
    assert [[call.compacted for call in one.calls] for one in load_sessions(file)] == [[False, False], [True]]
    after = load_conversations(file)[1].messages
    assert (after[0].text, after[-1].text) == ("Summed.", "Next?")


def test_a_log_of_growing_requests_is_one_conversation(save):
    assert calls_in(save([{"messages": CHAT[:end]} for end in (1, 2, 4, 5)])) == [2]
    assert calls_in(save([{"messages": CHAT}] * 2)) == [2, 2]


@pytest.mark.parametrize("form", ["tuples", "dicts", "oldest first", "objects"])
def test_a_state_history_gives_its_newest_state(save, form):
    agent = rig(reading_script(2), checkpointer=InMemorySaver())
    stored = agent.run()
    # An edit, after which the older checkpoints are no prefix of the newest.
    agent.agent.update_state(config(), {"messages": [HumanMessage("Edited.", id=stored[0].id)]})
    states = list(agent.agent.get_state_history(config()))
    saved = {"tuples": states, "dicts": [s._asdict() for s in states], "oldest first": states[::-1]}
    found = load_thread(save(dumps(saved[form])) if form in saved else iter(states), "t")
    assert (found.name, found.messages[0].text, shape(found.messages[1:])) == (
        "t",
        "Edited.",
        shape(stored[1:]),
    )


@pytest.mark.parametrize("export", ["trees", "model calls"])
def test_a_traced_agents_calls_are_each_counted_once_at_the_servers_size(save, export):
    agent = rig(reading_script(12), system=PROMPT, checkpointer=InMemorySaver())
    # The format in which LangChain's tracer sends runs to LangSmith.
    collector = RunCollectorCallbackHandler(_schema_format="original+chat")
    for task in (TASK, "Again."):
        agent.agent.invoke({"messages": [task]}, config() | {"callbacks": [collector]})

    def exported(run):
        fields = {key: getattr(run, key) for key in ("run_type", "inputs", "outputs", "extra")}
        ids = {"id": str(run.id), "start_time": run.start_time.isoformat()}
        return fields | ids | {"child_runs": [exported(child) for child in run.child_runs]}

    def flat(runs):
        return [one for run in runs for one in (run, *flat(run["child_runs"]))]

    runs = [exported(run) for run in collector.traced_runs]
    runs = runs if export == "trees" else [run for run in flat(runs) if run["run_type"] == "chat_model"]
    calls = [call for session in load_sessions(save(dumps(runs))) for call in session.calls]
    # The requests for notes are traced, and paid for, too.
    assert agent.model.asked_for_notes
    assert sorted(call.tokens for call in calls) == sorted(e.input_tokens for e in agent.events.of("usage"))
    assert sum(call.compacted for call in calls) == len(agent.events.of("compaction")) > 0


def test_gzip_is_read_and_a_cut_one_is_refused(tmp_path):
    (file := tmp_path / "chat.json.gz").write_bytes(packed := gzip.compress(json.dumps(CHAT).encode()))
    assert [(one.name, len(one.messages)) for one in load_conversations(tmp_path)] == [("chat", 5)]
    file.write_bytes(packed[:-12])
    with pytest.raises(InputError, match="not a whole gzip file"):
        load_conversations(file)


@pytest.mark.parametrize("saved", [{"name": "SECRET", "version": 1}, [{"a": "SECRET"}, {"a": 2}], "7"])
def test_a_file_of_no_known_format_is_refused_with_those_that_are(save, saved):
    with pytest.raises(InputError, match=r"none of the formats.*LangSmith.*Codex") as raised:
        load_conversations(save(saved))
    assert "SECRET" not in str(raised.value)


def test_a_log_with_a_broken_entry_is_refused_by_its_format(save):
    with pytest.raises(InputError, match="looks like a Codex session, but"):
        load_conversations(save([*CODEX, {"type": "response_item"}]))


def test_a_run_of_an_unknown_type_is_not_passed_over(save):
    with pytest.raises(InputError, match="line 2: `run_type` is not one of"):
        load_conversations(save([LANGSMITH[0], LANGSMITH[1] | {"run_type": "model"}]))


def test_questions_come_with_their_conversation(save):
    question = {"question": "What is on page one?", "evidence": [["says 3"]]}
    found = load_thread(save({"messages": CHAT, "window": 900, "reserve": 0, "questions": [question]}))
    assert (found.questions[0].evidence, found.window, found.reserve) == ([["says 3"]], 900, 0)
    assert not load_thread(save({"messages": CHAT, "questions": ["A field of the state."]})).questions
    with pytest.raises(InputError, match=r"`questions\.0\.evidence\.0` is missing or wrong"):
        load_thread(save({"messages": CHAT, "questions": [question | {"evidence": ["says 3"]}]}))
