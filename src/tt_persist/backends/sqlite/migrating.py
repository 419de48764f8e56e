"""Changes a SQLite file's schema, in one transaction and under the write lock."""

import contextlib
import sqlite3
from collections.abc import Callable

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from tt_persist.backends.revisions import as_cannot_open, is_outdated
from tt_persist.backends.sqlite import connections
from tt_persist.backends.sqlite.opening import serving_lock
from tt_persist.backends.sqlite.permissions import create_private, withdraw_public_access
from tt_persist.backends.urls import SqliteUrl


def change_sqlite_schema(url: SqliteUrl, work: Callable[[Connection], object]) -> None:
    with as_cannot_open(url, sqlite3.Error, SQLAlchemyError):
        connections.check_path(url.path)
        create_private(url.path)
        with (
            contextlib.closing(connections.connect(url.path)) as driver,
            contextlib.ExitStack() as stack,
        ):
            if is_outdated(connections.read_revision(driver)):
                # A server of the earlier release would go on writing in the earlier format.
                stack.enter_context(serving_lock(url))
            withdraw_public_access(url.path)
            connections.prepare_writer(driver)
            engine = create_engine("sqlite://", creator=lambda: driver, poolclass=NullPool)
            with engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                work(connection)
