"""The seventh promise, that a request does not mislead, for every built-in policy."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.agents import rig
from tests.support.conversations import assert_valid, history, step, text
from tests.support.models import ScriptedModel

POLICIES = ["excerpts", "oldest_first", "mask_tool_results", "relevance", "sliding_window", "summarize"]
every_policy = pytest.mark.parametrize("policy", POLICIES)
sizes = st.sampled_from([0, 9, 90, 300])
calls = st.tuples(st.sampled_from(["done", "failed", "crashed", "status"]), sizes)
exchanges = st.lists(
    st.tuples(sizes, st.lists(calls, max_size=4), sizes, st.booleans()), min_size=4, max_size=10
)


def sent(policy, messages, model="scripted", **options):
    request = rig(policy=policy, model=ScriptedModel(model_name=model), **options).send(messages)
    assert_valid(request)
    return "\n".join(f"{m.text} {json.dumps(getattr(m, 'tool_calls', ''))}" for m in request)


def conversation(script):
    """The messages, and pairs of marks of which the first must never be shown without the second."""
    messages, pairs, states = [], [], []
    for n, (asked, work, answered, confirms) in enumerate(script):
        messages.append(HumanMessage(f"ask_{n}_. {text(asked, n)}"))
        for k, (kind, size) in enumerate(work):
            job, filler = f"job_{n}_{k}_", text(size, 10 * n + k)
            if kind == "status":
                states.append(f"state_{n}_{k}_")
                messages += step("get_status", states[-1], of="the rollout")
            elif kind == "done":
                messages += step("deploy", f"handle_{job}", target=job)
                pairs.append((job, f"handle_{job}"))
            else:
                error = f"No {job}today.\n{filler}" if kind == "failed" else f"{filler}\nKeyError: {job}today"
                messages += step("deploy", error, "error" if kind == "failed" else "success", target=job)
                pairs.append((job, f"{job}today"))
        messages.append(AIMessage(f"reply_{n}_. {text(answered, -n)}\nShall I go on with plan_{n}_?"))
        pairs.append((f"ask_{n}_", f"reply_{n}_"))
        if confirms:
            messages += [HumanMessage(f"Yes ({n})."), AIMessage(f"went_on_{n}_")]
            pairs += [(f"Yes ({n}).", f"plan_{n}_"), (f"Yes ({n}).", f"went_on_{n}_")]
    pairs += [(state, states[-1]) for state in states]
    return [*messages, HumanMessage("Where do the rollout and the deploy stand now?")], pairs


@every_policy
@settings(max_examples=15)
@given(exchanges, st.sampled_from(["scripted", "deepseek-chat"]), st.sampled_from([1_800, 2_600]))
def test_nothing_is_shown_without_how_it_ended_or_what_replaced_it(policy, script, model, window):
    messages, pairs = conversation(script)
    shown = sent(policy, messages, model, window=window)
    assert [(mark, needed) for mark, needed in pairs if mark in shown and needed not in shown] == []


@every_policy
@pytest.mark.parametrize(
    "correction",
    [
        "Actually my address is now 92 Harbour Road.",
        "My address is 92 Harbour Road.",
        f"{text(200, 7)}\nWe moved, so use 92 Harbour Road as the address.\n{text(200, 8)}",
    ],
    ids=["said so", "restated", "in a long message"],
)
def test_a_fact_is_not_shown_without_its_correction(policy, correction):
    chat = [speaker(text(20, n)) for n in range(80) for speaker in (HumanMessage, AIMessage)]
    chat[0], chat[60] = HumanMessage("Hello. My address is 14 Birch Lane."), HumanMessage(correction)
    shown = sent(policy, [*chat, HumanMessage("Thanks.")], tools=(), lookup="off")
    assert "14 Birch Lane" in shown and "92 Harbour Road" in shown


@pytest.mark.parametrize("shown_by", ["a cut", "a lookup"])
@pytest.mark.parametrize(
    "form", ["Source: doc_{n}_\n{body}\n", '<document id="doc_{n}_">\n{body}\n</document>', "json"]
)
def test_a_quoted_fact_stands_under_its_own_source(form, shown_by):
    bodies = [
        "\n".join([*["Nothing of note here at all."] * 14, f"Lot_{n}_ weighed {n * 731} kg."])
        for n in range(30)
    ]
    documents = [form.format(n=n, body=body) for n, body in enumerate(bodies)]
    records = [{"source": f"doc_{n}_", "lines": body.split("\n")} for n, body in enumerate(bodies)]
    found = step("search", json.dumps(records) if form == "json" else "\n".join(documents), query="lots")
    later = [AIMessage("Found."), HumanMessage("Which weighed 8041 kg, and which 13158?")] * (
        shown_by == "a lookup"
    )
    shown = sent("excerpts", [*history(0), *found, *later]).rpartition("[Quoted automatically")[2]
    marks = re.findall(r"(doc|Lot)_(\d+)_", shown)
    facts = [n for n, (kind, _) in enumerate(marks) if kind == "Lot"]
    assert 1 < len(facts) < 30 and all(marks[n - 1] == ("doc", marks[n][1]) for n in facts)
