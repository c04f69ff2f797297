from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


def async_saver(database):
    """An async saver on the same database as the `database` fixture's, to enter with `async with`."""
    kind = AsyncPostgresSaver if isinstance(database.source, str) else AsyncSqliteSaver
    return kind.from_conn_string(str(database.source))
