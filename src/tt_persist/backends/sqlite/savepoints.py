"""Makes SQLAlchemy's savepoints on SQLite part of the transaction that surrounds them.

By default Python's `sqlite3` sends BEGIN only before a write. A savepoint that comes first begins
the transaction itself, and releasing it commits, whatever the application does afterwards.
"""

import weakref

from sqlalchemy import Connection, RootTransaction, event

_OUTERMOST = weakref.WeakKeyDictionary[RootTransaction, str | None]()
"""The savepoint that may have begun each transaction with a request, as SQLite sees it."""


def keep_savepoint_from_committing(connection: Connection) -> None:
    """Have what was just written wait for the commit of the connection's transaction."""
    transaction = connection.get_transaction()
    if transaction is None or transaction in _OUTERMOST:
        return
    _OUTERMOST[transaction] = None
    savepoint = connection.get_nested_transaction()
    if savepoint is not None and _begins_lazily(connection):
        # SQLAlchemy has no public way to the outer savepoints, or to their names.
        while savepoint._previous_nested is not None:
            savepoint = savepoint._previous_nested
        _OUTERMOST[transaction] = savepoint._savepoint
        event.listen(connection, "release_savepoint", _release_a_twin)


def _begins_lazily(connection: Connection) -> bool:
    """Say whether `sqlite3` sends BEGIN itself, as opposed to the application or to nobody."""
    driver = connection.connection.driver_connection
    native = getattr(driver, "_conn", driver)  # aiosqlite does not pass `autocommit` on.
    assert native is not None
    return native.isolation_level is not None and getattr(native, "autocommit", None) is not True


def _release_a_twin(connection: Connection, name: str, _: object) -> None:
    """Give RELEASE a second savepoint of the name to end, so the real one lasts to the commit."""
    transaction = connection.get_transaction()
    if transaction is not None and _OUTERMOST.get(transaction) == name:
        connection.dialect.do_savepoint(connection, name)
