"""Measures the bytes that a closed workflow takes in SQLite, beside Temporal's tuned server."""

import asyncio
import contextlib
import sqlite3

import pytest

from benchmarks.driver import Driver
from benchmarks.rounds import CONCURRENCY
from benchmarks.scale import scaled
from benchmarks.servers import temporal_on_sqlite, tt_persist_server
from benchmarks.tables import table
from benchmarks.timing import timed

pytestmark = pytest.mark.timeout(600)

WORKFLOWS = max(scaled(3000), 2)
BYTES = "Bytes per closed workflow"


def used_bytes(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        pages, free, size = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


async def stored_by(starting_server, path):
    async with starting_server as server:
        empty, driver = used_bytes(path), Driver(server.client)
        async with driver.working():
            await timed(driver.one_activity_workflow, WORKFLOWS, CONCURRENCY)
        # Temporal removes finished tasks every 30 s.
        await asyncio.sleep(scaled(35))
    return {BYTES: (used_bytes(path) - empty) / WORKFLOWS}


async def test_measure_stored_bytes(tmp_path, report):
    our_path, their_path = tmp_path / "tt-persist.db", tmp_path / "temporal.db"
    theirs = await stored_by(temporal_on_sqlite(their_path), their_path)
    ours = await stored_by(tt_persist_server(f"sqlite:///{our_path}"), our_path)
    report(table("Storage on SQLite", {"tt-persist": [ours], "Temporal": [theirs]}, [BYTES]))
