"""Changes a SQLite file's schema, in one transaction and under the write lock."""

import contextlib
import sqlite3
from collections.abc import Callable

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from tt_persist.backends.revisions import is_outdated, opening
from tt_persist.backends.sqlite.connections import connect, prepare_writer
from tt_persist.backends.sqlite.inspecting import check_path, read_revision
from tt_persist.backends.sqlite.opening import serving_lock
from tt_persist.backends.sqlite.permissions import create_private, withdraw_public_access
from tt_persist.backends.urls import SqliteUrl


def change_sqlite_schema(url: SqliteUrl, work: Callable[[Connection], object]) -> None:
    with opening(url, sqlite3.Error, SQLAlchemyError):
        check_path(url.path)
        create_private(url.path)
        with contextlib.closing(connect(url.path)) as driver, contextlib.ExitStack() as stack:
            if is_outdated(read_revision(driver)):
                # A server of the earlier release would go on writing in the earlier format.
                stack.enter_context(serving_lock(url))
            withdraw_public_access(url.path)
            prepare_writer(driver)
            engine = create_engine("sqlite://", creator=lambda: driver, poolclass=NullPool)
            with engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                work(connection)
