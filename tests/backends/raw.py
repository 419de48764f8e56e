"""Reaching past the stores into a test's database."""

import contextlib
import sqlite3

from tt_persist.testing.postgres import run_sql


def run_raw(url, sql):
    """`url` is from the `sql_url` fixture."""
    if url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(sql)
    else:
        server_url, _, schema = url.rpartition("schema=")
        enter = f"CREATE SCHEMA IF NOT EXISTS {schema}; SET LOCAL search_path = {schema}"
        run_sql(server_url[:-1], f"{enter}; {sql}")
