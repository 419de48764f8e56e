"""The application under test. Its result shows every step, so a lost or doubled one changes it."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

WORKFLOWS_PER_ORDER = 2
"""The order and its shipment."""

# A task that is lost with its host comes back only when it times out.
TASK_TIMEOUT = timedelta(seconds=4)
_RETRY = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=1))


@dataclass
class Receipt:
    price: int
    parcel: int
    payments: list[int]
    notes: list[str]
    shipments: list[int]


@activity.defn
async def triple(number: int) -> int:
    if number % 10 == 0 and activity.info().attempt == 1:
        raise ApplicationError("a planned failure", category=ApplicationErrorCategory.BENIGN)
    return 3 * number


async def _triple(number: int) -> int:
    return await workflow.execute_activity(
        triple, number, start_to_close_timeout=TASK_TIMEOUT, retry_policy=_RETRY
    )


@workflow.defn
class Shipment:
    @workflow.run
    async def run(self, price: int, may_continue: bool) -> int:
        if may_continue:
            workflow.continue_as_new(args=[price, False])
        parcel = await _triple(price)
        parent = workflow.info().parent
        assert parent is not None
        await workflow.get_external_workflow_handle(parent.workflow_id).signal("shipped", parcel)
        return parcel


@workflow.defn
class Order:
    def __init__(self) -> None:
        self._payments: list[int] = []
        self._notes: list[str] = []
        self._shipments: list[int] = []
        self._closing = False

    @workflow.run
    async def run(self, number: int) -> Receipt:
        price = await _triple(number)
        await asyncio.sleep(0.2)
        parcel = await workflow.execute_child_workflow(
            Shipment.run,
            args=[price, continues_as_new(number)],
            id=f"shipment-{number}",
            task_timeout=TASK_TIMEOUT,
        )
        await workflow.wait_condition(lambda: self._closing)
        return Receipt(price, parcel, self._payments, self._notes, self._shipments)

    @workflow.signal
    def note(self, text: str) -> None:
        self._notes.append(text)

    @workflow.signal
    def shipped(self, parcel: int) -> None:
        self._shipments.append(parcel)

    @workflow.signal
    def close(self) -> None:
        self._closing = True

    @workflow.update
    def pay(self, amount: int) -> int:
        self._payments.append(amount)
        return sum(self._payments)

    @workflow.query
    def paid(self) -> list[int]:
        return self._payments


def continues_as_new(number: int) -> bool:
    return number % 5 == 0


def expected_receipt(number: int, notes: int) -> Receipt:
    return Receipt(3 * number, 9 * number, [number], [f"note-{number}"] * notes, [9 * number])
