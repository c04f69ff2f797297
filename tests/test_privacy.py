"""The eighth promise: what other middleware hides stays hidden, and what the application erases is gone."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import config, rig
from tests.support.conversations import asking, everything, text
from tests.support.models import ScriptedModel

POLICIES = ["summarize", "excerpts", "oldest_first", "mask_tool_results", "relevance", "sliding_window"]
HIDDEN, ERASED = "zqhiddenzq", "zqerasedzq"
QUESTION = "What is the locker code for Zanzibar?"


@wrap_model_call
def redactor(request, handler):
    clean = [
        m.model_copy(update={"content": m.text.replace(HIDDEN, "[hidden]")}) if HIDDEN in m.text else m
        for m in request.messages
    ]
    return handler(request.override(messages=clean))


@wrap_model_call
def passing(request, handler):
    """With any middleware after ours, the journal and recall quote each source apart."""
    return handler(request)


def holding(mark, form, seed):
    line = f"The locker code for Zanzibar is {mark}."
    return {
        "short": line,
        "opening": f"{line}\n{text(200, seed)}",
        "middle": f"{text(100, seed)}\n{line}\n{text(100, -seed)}",
        "records": json.dumps([{"id": n, "memo": line if n == 3 else "none"} for n in range(20)]),
        "log": "\n".join(
            f"12:00:{n:02} " + (f"ERROR {line}" if n == 9 else "INFO all is well") for n in range(30)
        ),
    }[form]


class Thread:
    """A checkpointed agent whose model puts into its notes every mark that it is shown."""

    def __init__(self, policy, inner):
        self.outputs = []

        @tool
        def fetch(number: int) -> str:
            """Fetch one document."""
            return self.outputs[number]

        def notes(messages):
            return " ".join(["Noted.", *(mark for mark in (HIDDEN, ERASED) if mark in everything(messages))])

        self.model = ScriptedModel(notes=notes, limit=2_000)
        self.rig = rig(
            model=self.model,
            tools=[fetch],
            policy=policy,
            outer=[redactor],
            inner=[passing] * inner,
            checkpointer=InMemorySaver(),
        )

    def state(self):
        return self.rig.agent.get_state(config()).values

    def fetching(self, output):
        self.outputs.append(output)
        number = len(self.outputs) - 1
        return AIMessage("", tool_calls=[{"id": f"c{number}", "name": "fetch", "args": {"number": number}}])

    def turn(self, said, *replies):
        self.model.script = [*replies]
        return self.rig.run(said)

    def plant(self, mark, speaker, form):
        """Returns the reference of the message that has the mark."""
        content = holding(mark, form, len(self.outputs) + 1)
        stored = self.turn(content) if speaker == "user" else self.turn("Fetch it.", self.fetching(content))
        return max(number for number, message in enumerate(stored, 1) if message.text == content)

    def work(self, actions, references):
        for action in actions:
            seed = len(self.model.requests)
            if action == "read":
                self.turn("Read on.", *(self.fetching(text(250, 10 * seed + n)) for n in range(3)))
            elif action == "talk":
                self.turn(text(300, seed), text(150, -seed))
            elif action == "question":
                self.turn(QUESTION)
            elif action == "ref":
                self.turn("Look back.", *(asking(ref=str(number)) for number in references))
            else:
                search = {"pattern": "locker", "fields": "memo", "query": "locker code"}[action]
                self.turn("Search.", asking(**{action: search}))

    def erase(self, how):
        stored, changes = self.state()["messages"], []
        for at, message in enumerate(stored):
            if ERASED not in message.text or message.name == "recall_context":
                continue
            if how == "edited":
                changes.append(message.model_copy(update={"content": message.text.replace(ERASED, "")}))
            else:
                changes += [RemoveMessage(m.id) for m in stored[at - (message.type == "tool") : at + 1]]
        self.rig.agent.update_state(config(), {"messages": changes})
        self.model.requests.clear()
        self.model.asked_for_notes.clear()

    def leaks(self, mark, source=None):
        """Where the mark is, but for the stored message with the reference `source`."""
        state = self.state()
        others = [message for number, message in enumerate(state["messages"], 1) if number != source]
        results = [m for own in (others, *self.model.requests) for m in own if m.name == "recall_context"]
        places = {
            "a request": self.model.requests,
            "a request for notes": self.model.asked_for_notes,
            "a recall result": results,
            "the newest state": state | {"messages": others},
        }
        return [f"{mark} in {place}" for place, held in places.items() if mark in repr(held)]


places = st.tuples(
    st.sampled_from(["user", "tool"]), st.sampled_from(["short", "opening", "middle", "records", "log"])
)
actions = st.lists(
    st.sampled_from(["read", "read", "talk", "question", "ref", "pattern", "fields", "query"]), max_size=4
)


@pytest.mark.parametrize(
    "policy", [pytest.param(name, marks=[pytest.mark.slow] * (name != "summarize")) for name in POLICIES]
)
@settings(max_examples=8)
@given(places, places, actions, actions, st.sampled_from(["edited", "removed"]), actions, st.booleans())
@example(("tool", "middle"), ("tool", "middle"), ["read", "read", "ref"], ["ref"], "edited", ["query"], False)
@example(("tool", "middle"), ("user", "middle"), [], ["read", "read", "question"], "removed", ["ref"], True)
def test_what_is_hidden_or_erased_shows_nowhere(policy, erased, hidden, early, later, how, after, inner):
    thread = Thread(policy, inner)
    thread.turn("Hello.")
    references = [thread.plant(ERASED, *erased)]
    # Until something is hidden, the recall tool's answers are stored.
    thread.work(early, references)
    references.append(thread.plant(HIDDEN, *hidden))
    thread.work([*later, "read", "read"], references)
    assert thread.rig.events.of("compaction") and thread.leaks(ERASED, references[0])
    leaks = thread.leaks(HIDDEN, references[1])

    thread.erase(how)
    thread.work(["question", *after], references)
    source = next(n for n, message in enumerate(thread.state()["messages"], 1) if HIDDEN in message.text)
    assert sorted({*leaks, *thread.leaks(HIDDEN, source), *thread.leaks(ERASED)}) == []
