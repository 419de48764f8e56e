"""Many customers at once, and the stock SDK worker that serves them."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import NamedTuple

from temporalio.client import Client
from temporalio.worker import Interceptor, UnsandboxedWorkflowRunner, Worker

from chaos.customer import TASK_QUEUE, Broken, Customer
from chaos.workflows import Order, Shipment, triple


class Problem(NamedTuple):
    kind: str
    subject: str
    detail: str


def sdk_worker(client: Client, *interceptors: Interceptor) -> Worker:
    return Worker(
        client,
        task_queue=TASK_QUEUE,
        workflows=[Order, Shipment],
        activities=[triple],
        interceptors=interceptors,
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_task_polls=16,
        max_concurrent_activity_task_polls=8,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )


class Load:
    def __init__(self, client: Client, concurrency: int) -> None:
        self.client = client
        self.concurrency = concurrency
        self.customers: list[Customer] = []
        self.active: set[Customer] = set()
        self.problems: list[Problem] = []

    @property
    def in_flight(self) -> int:
        return sum(customer.in_flight for customer in self.active)

    @property
    def finished(self) -> int:
        return len(self.customers) - len(self.active)

    async def run(self, wants_more: Callable[[], bool]) -> None:
        """Place orders while more are wanted, then see them all to their end."""

        async def lane() -> None:
            while wants_more():
                customer = Customer(self.client, len(self.customers) + 1)
                self.customers.append(customer)
                await self._attend(customer, customer.order())

        await self._in_lanes(lane)

    async def confirm(self) -> None:
        waiting = iter([customer for customer in self.customers if customer.receipt])

        async def lane() -> None:
            for customer in waiting:
                await self._attend(customer, customer.confirm())

        await self._in_lanes(lane)

    def give_up(self) -> None:
        """Report as stuck the customers who are still waiting."""
        for customer in sorted(self.active, key=lambda customer: customer.number):
            detail = f"at {customer.step}; last error: {customer.last_error or 'none'}"
            self.problems.append(Problem("stuck", customer.handle.id, detail))
        self.active.clear()

    async def _in_lanes(self, lane: Callable[[], Awaitable[None]]) -> None:
        await asyncio.gather(*(lane() for _ in range(self.concurrency)))

    async def _attend(self, customer: Customer, work: Awaitable[None]) -> None:
        self.active.add(customer)
        try:
            await work
        except Broken as broken:
            self.problems.append(Problem(broken.kind, customer.handle.id, str(broken)))
        self.active.discard(customer)
