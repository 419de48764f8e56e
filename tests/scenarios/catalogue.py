"""The list of scenarios, the server settings that they assume, and how they are played."""

import asyncio
import contextlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from tests.scenarios.stage import IDENTITY, Connection, Stage
from tt_persist._api.limits import KIB, Limits

# Low enough to reach in a moment. Scenarios that are about something else stay under them.
LOWERED_LIMITS = {
    "payload_bytes": 32 * KIB,
    "memo_bytes": 16 * KIB,
    "event_batch_bytes": 256 * KIB,
    "history_events": 600,
    "history_bytes": 1024 * KIB,
    "suggest_continue_events": 200,
    "suggest_continue_bytes": 200 * KIB,
    "state_bytes": 300 * KIB,
    "buffered_events": 20,
    "buffered_events_bytes": 100 * KIB,
    "pending_activities": 16,
    "pending_children": 4,
    "pending_signals": 4,
    "pending_cancels": 4,
    "signals_per_run": 50,
    "buffered_queries": 1,
    "updates_in_flight": 3,
    "updates_per_run": 10,
    "versions_per_deployment": 6,
    "drainage_grace_ms": 1000,
    "drainage_check_ms": 500,
    "task_heartbeats_ms": 20_000,
}
LIMITS = Limits(**LOWERED_LIMITS)
SEARCH_ATTRIBUTES = {"Colour": "Keyword", "Amount": "Int", "Tags": "KeywordList"}

SCENARIOS_AT_ONCE = 16
SCENARIO_TIMEOUT_SECONDS = 150


@dataclass(frozen=True)
class Scenario:
    name: str
    play: Callable

    @classmethod
    def named_after(cls, function, play):
        module = function.__module__.removeprefix("tests.scenarios.")
        return cls(f"{module}.{function.__name__}", play)


def scenarios_in(package):
    found = []
    for path in sorted((Path(__file__).parent / package).glob("*.py")):
        module = importlib.import_module(f"tests.scenarios.{package}.{path.stem}")
        found += [value for value in vars(module).values() if isinstance(value, Scenario)]
    return found


@contextlib.asynccontextmanager
async def connect(address, http_url=""):
    client = await Client.connect(address, identity=IDENTITY)
    async with grpc.aio.insecure_channel(address) as channel:
        yield Connection(client, api.WorkflowServiceStub(channel), http_url)


async def play_all(scenarios, address, at_once=SCENARIOS_AT_ONCE, http_url=""):
    """Maps each scenario's name to its transcript, or to the exception that ended it."""
    slots = asyncio.Semaphore(at_once)

    async def play(scenario, connection):
        stage = Stage(scenario.name, connection)
        async with slots, asyncio.timeout(SCENARIO_TIMEOUT_SECONDS):
            await scenario.play(stage)
        return stage.transcript

    async with connect(address, http_url) as connection:
        plays = [play(scenario, connection) for scenario in scenarios]
        outcomes = await asyncio.gather(*plays, return_exceptions=True)
    return dict(zip((scenario.name for scenario in scenarios), outcomes, strict=True))
