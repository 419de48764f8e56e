"""One deployment's way through its faults, a round for each."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from temporalio.client import Client

from chaos.audit import check_database, check_visibility
from chaos.deployment import Deployment, Fault
from chaos.load import Load, Problem, sdk_worker
from chaos.workflows import WORKFLOWS_PER_ORDER
from tests.rpc.waiting import eventually


@dataclass(frozen=True, kw_only=True)
class Settings:
    orders_per_fault: int
    concurrency: int
    patience_seconds: float
    say: Callable[[str], None]


async def run(
    deployment: Deployment, faults: Sequence[tuple[str, Fault]], settings: Settings
) -> list[Problem]:
    say = settings.say
    async with deployment.cleanup:
        await deployment.start()
        await deployment.settled()
        say(f"\n{deployment.title}")
        say(f"  {'fault':<21}{'orders':>7}{'in flight':>11}{'seconds':>9}  what it did")
        load = Load(await Client.connect(deployment.frontend.address), settings.concurrency)
        async with sdk_worker(load.client):
            for name, fault in faults:
                await _Round(deployment, load, settings).play(name, fault)
                if load.problems:
                    break
        problems = load.problems
        if not problems:
            try:
                await asyncio.wait_for(
                    load.confirm(), settings.patience_seconds + len(load.customers) / 10
                )
            except TimeoutError:
                load.give_up()
            problems += await check_visibility(load, settings.patience_seconds)
        problems += await check_database(deployment.url)
        for host in deployment.hosts:
            problems += host.problems()
    right = sum(customer.receipt is not None for customer in load.customers)
    counts = ", ".join(
        f"{sum(problem.kind == kind for problem in problems)} {kind}"
        for kind in ("lost", "stuck", "wrong", "corrupt", "crashed")
    )
    say(f"  {right} of {len(load.customers)} orders gave the right result")
    say(f"  {WORKFLOWS_PER_ORDER * len(load.customers)} workflows: {counts}")
    return problems


class _Round:
    """Orders flow before, during and after one fault, and all of them end before the next.

    A later fault would reload shards and queues, which could free what this one left stuck.
    """

    def __init__(self, deployment: Deployment, load: Load, settings: Settings) -> None:
        self._deployment = deployment
        self._load = load
        self._settings = settings
        self._first = len(load.customers)
        self._strikes_after = int(settings.orders_per_fault * deployment.chance.uniform(0.2, 0.6))
        self._ends_after: int | None = None
        self._in_flight = 0

    async def play(self, name: str, fault: Fault) -> None:
        load, began = self._load, time.monotonic()
        flowing = asyncio.create_task(load.run(self._wants_more))
        proof = "it did not run its course"
        try:
            proof = await fault(self._deployment, self._strike)
            await self._deployment.settled()
            self._ends_after = max(
                self._first + self._settings.orders_per_fault,
                len(load.customers) + load.concurrency,
            )
            await self._while_orders_finish(flowing.done)
            await flowing
        except TimeoutError:
            load.problems.append(Problem("stuck", name, "no progress in the time allowed"))
            load.give_up()
        finally:
            flowing.cancel()
            await asyncio.wait([flowing])
        orders, seconds = len(load.customers) - self._first, time.monotonic() - began
        self._settings.say(f"  {name:<21}{orders:>7}{self._in_flight:>11}{seconds:>9.1f}  {proof}")

    def _wants_more(self) -> bool:
        return self._ends_after is None or len(self._load.customers) < self._ends_after

    async def _strike(self) -> None:
        load = self._load
        await self._while_orders_finish(
            lambda: load.finished >= self._first + self._strikes_after and load.in_flight > 0
        )
        self._in_flight = load.in_flight

    async def _while_orders_finish(self, is_over: Callable[[], bool]) -> None:
        """Raises `TimeoutError` if none does for too long."""
        while not is_over():
            await eventually(
                lambda seen=self._load.finished: is_over() or self._load.finished != seen,
                self._settings.patience_seconds,
            )
