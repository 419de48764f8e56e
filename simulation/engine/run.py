"""One seed's run of the engine: order payments through a storm, wait for rest, and judge."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from unittest import mock

from simulation.database import Database
from simulation.engine.hosts import EngineMachine, ask
from simulation.ledger import Ledger
from simulation.machines import Site
from simulation.plan import Plan
from simulation.run import PATIENCE_SECONDS, Outcome, Violation, run_seed
from simulation.storm import storm
from simulation.world import SkewedClock, World
from tt_persist import open_stores, snapshot
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.ownership import _owner
from tt_persist.stores import Stores

_PAYMENTS = 16
_ACCOUNTS = ("ada", "bob", "cyd", "dee")
_PAID = [b"ordered", b"released", b"paid"]
_CANCELLED = [b"ordered", b"cancelled"]


def simulate_engine(seed: int) -> Outcome:
    return run_seed(seed, _run)


async def _run(world: World, plan: Plan) -> list[Violation]:
    async with open_stores("memory://", shard_count=plan.shards) as stores:
        site = Site(world, plan, Database(world, stores), EngineMachine)

        def clock_of_this_machine(_: object) -> SkewedClock:
            return next(each.clock for each in site.machines if each.process is world.loop.process)

        with mock.patch.object(_owner, "SystemClock", clock_of_this_machine):
            payments = [b"%d" % number for number in range(_PAYMENTS)]
            clients = [asyncio.create_task(_order(site, payment)) for payment in payments]
            await storm(site)
            await asyncio.sleep(world.quiet_at - world.loop.now)
            for _ in range(PATIENCE_SECONDS):
                await asyncio.sleep(1.0)
                left = [] if all(client.done() for client in clients) else ["requests"]
                if not (left := left or await _unfinished(stores)):
                    break
        violations = [Violation("liveness", f"{what} are still unfinished") for what in left]
        return [*violations, *_judge(site.database.ledger, payments)]


async def _order(site: Site, payment: bytes) -> None:
    """Order a payment, and perhaps cancel it at about the time when it is due."""
    random = site.world.random
    account, wait_seconds = random.choice(_ACCOUNTS), random.random()
    await asyncio.sleep(random.uniform(0, site.plan.storm_seconds))
    due_ns = SkewedClock(site.world, wait_seconds).now_ns()
    await _insist(site, "order", account, payment, due_ns)
    if random.random() < 0.3:
        await asyncio.sleep(wait_seconds * random.uniform(0.5, 1.5))
        await _insist(site, "cancel", account, payment)


async def _insist(site: Site, *request: object) -> None:
    while True:
        with contextlib.suppress(TimeoutError, OutcomeUnknown, StoreUnavailable):
            return await ask(site, *request)


async def _unfinished(stores: Stores) -> list[str]:
    stored = await snapshot(stores)
    return [section for section in ("timers", "queue_tasks", "backlog") if stored[section]]


def _judge(ledger: Ledger, payments: list[bytes]) -> Iterator[Violation]:
    effects = defaultdict(list)
    for run in ledger.runs.values():
        for batch in run.batches:
            effect, payment = batch.data.split()
            effects[payment].append(effect)
    for payment in payments:
        if effects[payment] not in (_PAID, _CANCELLED):
            yield Violation("exactly_once", f"payment {payment!r} was {effects[payment]}")
    for detail in ledger.unfenced_writes():
        yield Violation("fencing", detail)
