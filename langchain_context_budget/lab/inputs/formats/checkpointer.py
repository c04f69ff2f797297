"""Reads the threads of a LangGraph checkpointer, in SQLite or PostgreSQL, through its own saver."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langchain_context_budget.adapters.delta_state import MESSAGES
from langchain_context_budget.adapters.thread_secret import stored_secret
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.conversation import Conversation, conversation_from, numbered
from langchain_context_budget.lab.wording import listed

MAX_THREADS = 200
CONNECT_SECONDS = 10

_LISTING = """SELECT thread_id, checkpoint_ns, MAX(checkpoint_id) AS newest FROM checkpoints
GROUP BY thread_id, checkpoint_ns ORDER BY newest DESC"""
_DAMAGED = (
    "It may be encrypted, pickled or damaged, or not a LangGraph checkpointer. Save "
    "`graph.get_state(config).values` with `langchain_core.load.dumps`, and give that file."
)


def sqlite_conversations(file: Path, wanted: str | None) -> list[Conversation]:
    try:
        from langgraph.checkpoint.sqlite import SqliteSaver
    except ImportError:
        raise InputError(
            f"{file} is a SQLite file. To read it, install langgraph-checkpoint-sqlite."
        ) from None
    # With no write-ahead log nothing is writing, and `immutable` keeps SQLite from leaving side files.
    mode = "mode=ro" if Path(f"{file.resolve()}-wal").exists() else "immutable=1"
    with _reading(str(file)), closing(sqlite3.connect(f"{file.resolve().as_uri()}?{mode}", uri=True)) as db:
        listing = db.execute(_LISTING).fetchall()
        return _threads(SqliteSaver(db, serde=_strict()), listing, wanted, str(file), str(file.parent))


def postgres_conversations(url: str, wanted: str | None) -> list[Conversation]:
    """No error repeats the URL or the driver's words, either of which can hold the password."""
    try:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError:
        raise InputError(
            "To read PostgreSQL, install langgraph-checkpoint-postgres and psycopg[binary]."
        ) from None
    # SQLAlchemy names its driver in the scheme, and a Path folds the two slashes into one.
    url = re.sub(r"^[^:]*:/{1,2}", "postgresql://", url)
    timeout: dict[str, Any] = {} if "connect_timeout=" in url else {"connect_timeout": CONNECT_SECONDS}
    try:
        db = psycopg.connect(url, row_factory=psycopg.rows.dict_row, prepare_threshold=None, **timeout)
    except (psycopg.Error, ValueError):
        raise InputError(
            "PostgreSQL did not accept the connection. Check the URL's host, port, database, user and "
            "password, and that any special character in them is percent-encoded."
        ) from None
    with _reading("The PostgreSQL database"), closing(db):
        # Set on the transaction and not on the session, which a pooler would hand to another client.
        db.read_only, db.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        try:
            listing = [tuple(row.values()) for row in db.execute(_LISTING)]
        except (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege):
            raise InputError(
                "The PostgreSQL database has no `checkpoints` table that this user may read. "
                "Check the database's name, the user's rights and its search_path."
            ) from None
        saver = PostgresSaver(db, serde=_strict())
        return _threads(saver, listing, wanted, "The PostgreSQL database", "PostgreSQL")


def _strict() -> JsonPlusSerializer:
    """It builds only the classes on LangGraph's safe list. Any other comes back as plain data."""
    return JsonPlusSerializer(allowed_msgpack_modules=None, allowed_json_modules=None, pickle_fallback=False)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    # The serializer warns of each class that it leaves unbuilt, which here is the intent.
    logger = logging.getLogger(JsonPlusSerializer.__module__)
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Stored data can fail in a driver, a decoder or a reducer, whose words may quote it.
        raise InputError(f"{place} cannot be read ({type(error).__name__}). {_DAMAGED}") from None
    finally:
        logger.disabled = disabled


def _threads(
    saver: BaseCheckpointSaver[Any],
    listing: list[tuple[Any, ...]],
    wanted: str | None,
    place: str,
    folder: str,
) -> list[Conversation]:
    namespaces: dict[str, list[str]] = {}
    for thread, namespace, _ in listing:
        namespaces.setdefault(thread, []).insert(0, namespace)
    # What is wanted is a thread's id, a part of one, or the name of one of its subgraphs.
    near = [t for t in namespaces if wanted is None or wanted in t or wanted.startswith(f"{t} (")]
    chosen = [wanted] if wanted in namespaces else near
    if namespaces and not chosen:
        raise InputError(f"{place} has no thread {wanted!r}. Its newest are: {listed(namespaces)}.")
    notes = (f"Only the newest {MAX_THREADS} of {len(chosen):,} threads were read. Name one to read it.",)
    found = [
        replace(one, folder=folder, notes=notes if len(chosen) > MAX_THREADS else ())
        for thread in reversed(chosen[:MAX_THREADS])
        for one in _thread(saver, str(thread), namespaces[thread])
    ]
    if not found:
        raise InputError(f"{place} has no thread with `messages` in its state. Give one that an agent wrote.")
    return found


def _thread(saver: BaseCheckpointSaver[Any], thread: str, namespaces: list[str]) -> list[Conversation]:
    """The graph's own conversation, then that of each subgraph that made calls which the graph lacks."""
    found: list[Conversation] = []
    seen = set[str | None]()
    for namespace in sorted(namespaces, key=bool):
        newest = saver.get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": namespace}})
        nodes = "/".join(part.partition(":")[0] for part in namespace.split("|"))
        if not (newest and (messages := _messages(saver, newest))):
            continue
        one = conversation_from(messages, f"{thread} ({nodes})" if namespace else thread)
        handed = next((n for n, m in enumerate(one.messages) if m.id not in seen), len(one.messages))
        replies = {m.id for m in one.messages[handed:] if isinstance(m, AIMessage)}
        if found and replies and not replies <= seen:
            # A reply that a subgraph hands back to its parent counts as the subgraph's call only.
            found = [_with_carried(other, replies - {None}) for other in found]
        elif found:
            continue
        secret = stored_secret(newest.checkpoint["channel_values"])
        found.append(replace(one, thread=thread, secret=secret, carried=frozenset(range(handed))))
        seen |= {message.id for message in one.messages if message.id}
    return numbered(found)


def _with_carried(one: Conversation, ids: set[str | None]) -> Conversation:
    return replace(one, carried=one.carried | {n for n, m in enumerate(one.messages) if m.id in ids})


def _messages(saver: BaseCheckpointSaver[Any], newest: CheckpointTuple) -> Any:
    """The thread's messages as `graph.get_state` gives them."""
    stored, writes = newest.checkpoint["channel_values"].get("messages"), []
    if stored is None and "messages" in newest.checkpoint["channel_versions"]:
        # A delta channel stores a snapshot now and then, and only the writes in between.
        history = saver.get_delta_channel_history(config=newest.config, channels=["messages"])["messages"]
        stored, writes = history.get("seed"), history["writes"]
    # What finished nodes wrote while another node of their step waits for a person, or has failed.
    pending = [write for write in newest.pending_writes or () if write[1] == "messages"]
    channel = MESSAGES.from_checkpoint(stored)
    channel.replay_writes([*writes, *pending])
    return channel.get()
