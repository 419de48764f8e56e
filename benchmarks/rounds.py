"""Contenders take turns at the same load, so that a drift in the machine's speed hits all alike."""

import asyncio
import contextlib
import dataclasses

import psutil

from benchmarks.applications.process import Application, application
from benchmarks.database import Database
from benchmarks.scale import SCALE, scaled
from benchmarks.servers import cpu_seconds, megabytes

ROUNDS = 4
CONCURRENCY = 64

RATE = "Workflows a second"
LONE = "Lone p50, ms"
P99 = "Loaded p99, ms"
SERVER_CPU = "Server CPU, ms"
POSTGRES_CPU = "Postgres CPU, ms"
OUTSIDE_CPU = "CPU outside the application, ms"
APPLICATION_CPU = "Application CPU, ms"
STATEMENTS = "Statements"
MEMORY = "Server memory, MB"

_LONE_WORKFLOWS = max(scaled(40), 2)
_FEWEST_LOADED_WORKFLOWS = max(scaled(2 * CONCURRENCY), 2)
_LOADED_SECONDS = 2 * SCALE
# The writes that a server defers count as its cost.
_SETTLE_SECONDS = 1


@dataclasses.dataclass
class Contender:
    """An application, and what it runs on. A pooler counts among the `servers`."""

    application: Application
    servers: list[psutil.Process]
    database: Database | None = None

    async def work_done(self):
        """Return the totals so far of what is measured for each workflow."""
        database = self.database
        server_ms = 1000 * sum(map(cpu_seconds, self.servers))
        postgres_ms = 1000 * cpu_seconds(database.process) if database else 0
        return {
            SERVER_CPU: server_ms,
            POSTGRES_CPU: postgres_ms,
            OUTSIDE_CPU: server_ms + postgres_ms,
            APPLICATION_CPU: 1000 * cpu_seconds(self.application.process),
            STATEMENTS: await database.statements() if database else 0,
        }


@contextlib.asynccontextmanager
async def under_bare_calls(starting_server, database=None, *, connections=1):
    """Start a server, and give it as a contender whose worker is played by bare gRPC calls."""
    async with (
        starting_server as server,
        application("bare_calls", server.address, connections) as load,
    ):
        yield Contender(load, [server.process], database)


def turns(names, rounds=ROUNDS):
    """Yield each name once a round. Every other round is reversed, which cancels a steady drift."""
    for number in range(rounds):
        yield from reversed(names) if number % 2 else names


async def in_turns(contenders):
    """Measure contenders, given by name. Return by name a list of each round's figures."""
    rates = {}
    for name, contender in contenders.items():
        warm_up = await contender.application.run(_FEWEST_LOADED_WORKFLOWS, CONCURRENCY)
        rates[name] = warm_up.per_second
    await asyncio.sleep(_SETTLE_SECONDS)
    results = {name: [] for name in contenders}
    for name in turns(contenders):
        workflows = max(round(rates[name] * _LOADED_SECONDS), _FEWEST_LOADED_WORKFLOWS)
        figures = await _one_turn(contenders[name], workflows)
        results[name].append(figures)
        rates[name] = figures[RATE]
    return results


async def _one_turn(contender, workflows):
    lone = await contender.application.run(_LONE_WORKFLOWS, 1)
    before = await contender.work_done()
    loaded = await contender.application.run(workflows, CONCURRENCY)
    memory = sum(map(megabytes, contender.servers))
    await asyncio.sleep(_SETTLE_SECONDS)
    after = await contender.work_done()
    costs = {measure: (after[measure] - before[measure]) / workflows for measure in after}
    return costs | {RATE: loaded.per_second, LONE: lone.p50_ms, P99: loaded.p99_ms, MEMORY: memory}
