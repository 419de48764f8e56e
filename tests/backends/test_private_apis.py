"""What we use of our dependencies beyond their documented APIs.

`pyproject.toml` bounds aiosqlite, asyncpg and hpack. Raise a bound once these tests pass above it.
"""

import functools
import socket
import sqlite3
import struct
import threading

import aiosqlite
import asyncpg
import hpack
import pytest
import sqlalchemy
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from tt_persist.backends.postgres.arrays import ARRAY_TYPES
from tt_persist.backends.postgres.connections import Connection, Connector
from tt_persist.backends.sqlite.connections import ConnectionThread
from tt_persist.backends.urls import parse_url


async def test_aiosqlite_runs_a_whole_function_on_the_connections_thread():
    def describe(connection, argument):
        return connection.execute("SELECT ?", [argument]).fetchone(), threading.get_ident()

    async with ConnectionThread(functools.partial(sqlite3.connect, ":memory:")) as thread:
        row, thread_id = await thread.call(describe, 7)
    assert row == (7,) and thread_id != threading.get_ident()


async def test_aiosqlite_shows_the_connection_that_it_wraps():
    async with aiosqlite.connect(":memory:") as connection:
        assert isinstance(connection._conn, sqlite3.Connection)


def test_sqlalchemy_shows_the_outer_savepoints_and_their_names():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as session:
        outer, inner = session.begin_nested(), session.begin_nested()
        assert inner._previous_nested is outer and outer._previous_nested is None
        session.exec_driver_sql(f"RELEASE {outer._savepoint}")


ARRAYS = {
    "_bool": [True, None, False],
    "_bytea": [b"", None, bytes(range(256))],
    "_int2": [-(2**15), None, 2**15 - 1],
    "_int4": [-(2**31), None, 2**31 - 1],
    "_int8": [-(2**63), None, 2**63 - 1],
}


@pytest.mark.parametrize("own_encoders", [False, True])
async def test_asyncpg_takes_our_array_types_and_looks_none_up(
    postgres_url, monkeypatch, own_encoders
):
    looked_up, introspect = [], Connection._introspect_types

    def spy(self, oids, timeout):
        looked_up.extend(oids)
        return introspect(self, oids, timeout)

    monkeypatch.setattr(Connection, "_introspect_types", spy)
    if not own_encoders:  # As on the connection of a migration.
        monkeypatch.setattr(Connection, "use_own_array_encoders", lambda self: None)
    connection = await Connector(parse_url(postgres_url)).connect({})
    try:
        for name, *_ in ARRAY_TYPES:
            for values in (ARRAYS[name], []):
                rows = await connection.fetch(f"SELECT unnest($1::{name})", values)
                assert [value for (value,) in rows] == values
        with pytest.raises(asyncpg.DataError) as refused:
            await connection.fetch("SELECT unnest($1::_int2)", [2**15])
        assert isinstance(refused.value.__cause__, struct.error) == own_encoders
        assert not looked_up
        await connection.fetchval("SELECT $1::point[]", [])
        assert looked_up  # So the spy does see the look-up of a type that we did not register.
    finally:
        await connection.close()


async def test_asyncpg_shows_its_socket(postgres_url):
    connection = await Connector(parse_url(postgres_url)).connect({})
    try:
        connected = connection._transport.get_extra_info("socket")
        assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
    finally:
        await connection.close()


def test_hpack_lends_its_static_table_and_its_huffman_decoder():
    """The values are those of RFC 7541, appendices A and C.4.1."""
    table = HeaderTable.STATIC_TABLE
    assert (len(table), table[1], table[60]) == (
        61,
        (b":method", b"GET"),
        (b"www-authenticate", b""),
    )
    assert decode_huffman(bytes.fromhex("f1e3c2e5f23a6ba0ab90f4ff")) == b"www.example.com"
    with pytest.raises(hpack.HPACKError):
        decode_huffman(b"\xff")  # Padding is at most seven bits.
