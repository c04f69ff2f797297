import sqlite3
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt

from langchain_context_budget import DeltaState, InputError
from langchain_context_budget.lab.inputs import load_conversations, load_sessions, load_thread
from tests.support.agents import config, rig
from tests.support.conversations import reading_script
from tests.support.savers import async_saver


def graph_of(node, saver, state=MessagesState, name="work"):
    return StateGraph(state).add_node(name, node).add_edge(START, name).compile(checkpointer=saver)


def test_a_thread_comes_back_as_stored_and_the_database_is_unchanged(database):
    agent = rig(reading_script(10), checkpointer=database.saver)
    stored, other = agent.run(thread="t1"), agent.run("Hello.", thread="t10")
    before = database.dump()
    assert load_thread(database.source, "t1").messages == stored
    assert [(one.name, one.messages) for one in load_conversations(database.source)] == [
        ("t1", stored),
        ("t10", other),
    ]
    assert database.dump() == before
    with pytest.raises(InputError, match=r"no thread 'x'\. Its newest are: t10, t1"):
        load_thread(database.source, "x")
    with pytest.raises(InputError, match="several conversations"):
        load_thread(database.source)


@pytest.mark.parametrize("turns", [1, 2, 5])
def test_a_delta_channel_is_replayed_from_its_last_snapshot(database, turns):
    def reducer(state, writes):
        for write in writes:
            state = add_messages(state, write)
        return state

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(reducer, snapshot_frequency=4)]

    graph = graph_of(lambda state: {"messages": [AIMessage("Noted.")]}, database.saver, State)
    for turn in range(turns):
        stored = graph.invoke({"messages": [HumanMessage(f"Fact {turn}.")]}, config())["messages"]
    assert load_thread(database.source).messages == stored
    graph.update_state(config(), {"messages": [RemoveMessage(stored[0].id)]})
    assert load_thread(database.source).messages == stored[1:]


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
@pytest.mark.parametrize("stop", [interrupt, int], ids=["waits", "fails"])
@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_what_finished_branches_wrote_is_read_while_another_has_not(database, state, stop, kind):
    def writing(name):
        return lambda state: {"messages": [AIMessage(name), RemoveMessage("old")][: 1 + (name == "b")]}

    def slow(_state):
        time.sleep(0.2)
        stop("May this go ahead?")

    builder = StateGraph(state).add_node("slow", slow).add_edge(START, "slow")
    for name in "dcba":
        builder.add_node(name, writing(name)).add_edge(START, name)
    task = {"messages": [HumanMessage("Old.", id="old"), "Go."]}
    with suppress(ValueError):
        if kind == "sync":
            builder.compile(database.saver).invoke(task, config())
        else:
            async with async_saver(database) as saver:
                await builder.compile(saver).ainvoke(task, config())
    stored = builder.compile(database.saver).get_state(config()).values["messages"]
    assert [message.text for message in stored] == ["Go.", *"abcd"]
    assert load_thread(database.source).messages == stored


@pytest.mark.parametrize(("handed_back", "expected"), [(0, {"t": 3}), (-1, {"t (work)": 3})])
def test_a_subgraphs_calls_are_counted_once(database, handed_back, expected):
    inner = rig(reading_script(2)).agent
    graph = graph_of(
        lambda state: {"messages": inner.invoke(state)["messages"][handed_back:]}, database.saver
    )
    stored = graph.invoke({"messages": ["Find it."]}, config())["messages"]
    assert {one.name: len(one.calls) for one in load_sessions(database.source)} == expected
    assert load_thread(database.source, "t").messages == stored
    assert len(load_thread(database.source, next(iter(expected))).messages) == 6


@dataclass
class Tripwire:
    path: str

    def __post_init__(self):
        Path(self.path).touch()


class WithTripwire(MessagesState):
    wire: Any


def test_a_class_that_the_data_names_is_not_built(database, tmp_path, caplog):
    graph = graph_of(lambda state: {"wire": Tripwire(str(tmp_path / "built"))}, database.saver, WithTripwire)
    graph.invoke({"messages": ["Hi."]}, config())
    (tmp_path / "built").unlink()
    assert load_thread(database.source).messages[0].text == "Hi."
    assert not (tmp_path / "built").exists() and not caplog.records
    graph.get_state(config())
    assert (tmp_path / "built").exists()


def test_pickled_state_is_refused(database):
    database.saver.serde = JsonPlusSerializer(pickle_fallback=True)
    reply = AIMessage("SECRET", additional_kwargs={"odd": range(3)})
    graph_of(lambda state: {"messages": [reply]}, database.saver).invoke({"messages": ["Hi."]}, config())
    with pytest.raises(InputError, match="encrypted, pickled or damaged"):
        load_thread(database.source)


def test_a_closed_sqlite_file_keeps_its_bytes_and_gains_no_neighbours(tmp_path):
    with SqliteSaver.from_conn_string(str(file := tmp_path / "threads")) as saver:
        stored = rig(checkpointer=saver).run()
    before = file.read_bytes()
    assert load_thread(file).messages == stored
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (before, [file])


def test_another_programs_sqlite_file_is_refused(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    with pytest.raises(InputError, match="not a LangGraph checkpointer"):
        load_thread(file)


def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    (file := tmp_path / "threads.db").write_bytes(b"SQLite format 3\0")
    for module in ("langgraph.checkpoint.sqlite", "psycopg"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="install langgraph-checkpoint-sqlite"):
        load_thread(file)
    with pytest.raises(InputError, match=r"install langgraph-checkpoint-postgres and psycopg\[binary\]"):
        load_thread(f"postgresql:///db?host={tmp_path}")


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:SECRET@/db?host={folder}",
        "postgresql+psycopg://me:SECRET%zz@/db?host={folder}",
        "postgres:///db?host={folder}&SECRET=1",
        "mysql://me:SECRET@/db",
        "host={folder} password=SECRET",
    ],
)
def test_an_address_that_fails_is_not_repeated(address, tmp_path):
    # The host is an empty folder, so there is no socket to reach.
    with pytest.raises(InputError, match=r"did not accept|is not one that this command reads") as raised:
        load_thread(address.format(folder=tmp_path))
    assert "SECRET" not in str(raised.value) and not raised.value.__cause__


@pytest.mark.postgres
def test_a_database_without_checkpoints_is_refused_without_its_url(postgres_url):
    query = "options=-csearch_path%3Dnone&application_name=SECRET"
    with pytest.raises(InputError, match="no `checkpoints` table") as raised:
        load_thread(f"{postgres_url}{'&' if '?' in postgres_url else '?'}{query}")
    assert "SECRET" not in str(raised.value)
