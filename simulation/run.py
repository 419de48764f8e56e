"""One seed's run: start a cluster, play workloads through a storm, wait for rest, and judge."""

import asyncio
import contextlib
import logging
import traceback
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from simulation import checkers
from simulation.checkers.evidence import Evidence
from simulation.client import NAMESPACE, Client
from simulation.database import Database
from simulation.loop import Stalled
from simulation.machines import ServerMachine, Site
from simulation.network import Endpoint
from simulation.plan import Plan, draw_plan, engine_constants
from simulation.storm import storm
from simulation.worker import Worker
from simulation.workloads import PROGRAMS, WORKLOADS, Workload
from simulation.world import SkewedClock, World
from tt_persist import open_stores
from tt_persist._roles.history import processors
from tt_persist.namespaces import Namespace
from tt_persist.ownership._membership import HOST_TTL_SECONDS

_RETENTION_NS = 86_400 * 10**9
_PAST_RETENTION_SECONDS = 8 * 86_400
"""A finished schedule is kept for a week."""
PATIENCE_SECONDS = 120
"""How long after the last fault the cluster may take to come to rest."""


class Violation(NamedTuple):
    checker: str
    detail: str


class Outcome(NamedTuple):
    plan: Plan
    world: World
    violations: list[Violation]


def simulate(seed: int, workloads: Sequence[str] = tuple(WORKLOADS)) -> Outcome:
    return run_seed(seed, partial(_run, workloads=workloads))


def run_seed(
    seed: int, play: Callable[[World, Plan], Coroutine[Any, Any, list[Violation]]]
) -> Outcome:
    """The same seed and play give the same run, for as long as the code is the same."""

    async def play_and_watch() -> list[Violation]:
        violations = await play(world, plan)
        for failure in world.loop.unnoticed_errors():
            checker = "workload" if isinstance(failure, AssertionError) else "errors"
            violations.append(Violation(checker, "".join(traceback.format_exception(failure))))
        return violations + logged

    world = World(seed)
    plan = draw_plan(world.random)
    with engine_constants(plan), _watching_logs(world) as logged:
        try:
            violations = world.loop.run(play_and_watch())
        except Stalled as stall:
            violations = [Violation("liveness", str(stall))]
    return Outcome(plan, world, violations)


async def _run(world: World, plan: Plan, workloads: Sequence[str]) -> list[Violation]:
    async with open_stores("memory://", shard_count=plan.shards) as stores:
        await stores.namespaces.create(Namespace(world.new_id(), NAMESPACE, _RETENTION_NS))
        site = Site(world, plan, Database(world, stores), ServerMachine)
        client = await _connect(site)
        worker = Worker(client, PROGRAMS, sticky=plan.sticky)
        site.cancel_polls = worker.cancel_polls
        worker.start(plan.pollers)
        plays = {}
        for number, kind in enumerate(world.random.choices(workloads, k=plan.workloads)):
            name = f"{kind}-{number}"
            plays[name] = asyncio.create_task(_play(WORKLOADS[kind], client, name, plan))
        await storm(site)

        evidence = Evidence(stores, site.database.ledger, client, site.outside)
        violations = await _come_to_rest(world, evidence, plays, checkers.EVENTUALLY)
        violations += await _judge(checkers.ALWAYS, evidence)
        for check in () if violations else client.final_checks:
            try:
                check(evidence.ledger)
            except AssertionError as error:
                violations.append(Violation("workload", str(error)))
        if plan.outlives_retention and not violations:
            # A deposed owner may still be delivering a task, and no delivery lasts for days.
            await asyncio.sleep(processors.TRANSFER_TIMEOUT_SECONDS)
            world.skipped_seconds = _PAST_RETENTION_SECONDS
            world.note("retention has passed")
            await storm(site)
            violations += await _come_to_rest(world, evidence, {}, checkers.AFTER_RETENTION)
        for run in evidence.workflow_runs:
            events = b"".join(event.SerializeToString(deterministic=True) for event in run.events)
            world.note("history", run.key.workflow_id, run.run_id, events)
        return violations


async def _connect(site: Site) -> Client:
    world = site.world
    node = site.new_node(Endpoint(site.network, world.loop.outside, "0"), SkewedClock(world, 0.0))
    frontend = await node.add("frontend")
    if site.plan.scanned:
        await node.add("worker")
    await node.start()
    return Client(world, node.frontends[frontend].dispatcher)


async def _play(workload: Workload, client: Client, name: str, plan: Plan) -> None:
    # Some begin only once the roster has dropped a host that fell silent.
    latest_seconds = plan.storm_seconds / 2 + client.random.choice((0, 0, 2 * HOST_TTL_SECONDS))
    await asyncio.sleep(client.random.uniform(0, latest_seconds))
    await workload(client, name)


async def _come_to_rest(
    world: World,
    evidence: Evidence,
    plays: dict[str, asyncio.Task[None]],
    modules: Sequence[ModuleType],
) -> list[Violation]:
    await asyncio.sleep(world.quiet_at - world.loop.now)
    for _ in range(PATIENCE_SECONDS):
        await asyncio.sleep(1.0)
        waiting = [name for name, play in plays.items() if not play.done()]
        if not waiting and not await _judge(modules, evidence):
            return []
    unanswered = [Violation("liveness", f"the client of {name} still waits") for name in waiting]
    return unanswered + await _judge(modules, evidence)


async def _judge(modules: Sequence[ModuleType], evidence: Evidence) -> list[Violation]:
    return [
        Violation(module.__name__.rpartition(".")[2], detail)
        for module in modules
        async for detail in module.check(evidence)
    ]


@contextlib.contextmanager
def _watching_logs(world: World) -> Iterator[list[Violation]]:
    """The engines log an error only for what they do not expect, and they expect every fault."""
    logged: list[Violation] = []

    class Watcher(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.ERROR:
                logged.append(Violation("errors", f"{world.loop.now:.4f} {self.format(record)}"))

    logger, watcher = logging.getLogger("tt_persist"), Watcher()
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(watcher)
    try:
        yield logged
    finally:
        logger.removeHandler(watcher)
        logger.propagate = propagates
