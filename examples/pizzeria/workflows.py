"""The recipe. It is replayed from history after a crash, so it does no I/O and rolls no dice."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import get_args

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ChildWorkflowError, is_cancelled_exception

with workflow.unsafe.imports_passed_through():
    from kitchen import Kitchen
    from orders import MAX_ATTEMPTS, MAX_TOPPINGS, LogLine, Order, Status, Step, Tone

RETRIES = RetryPolicy(
    initial_interval=timedelta(seconds=1),
    backoff_coefficient=2,
    maximum_interval=timedelta(seconds=10),
    maximum_attempts=MAX_ATTEMPTS,
)
# Short, because a timeout is how the server learns that a worker died in the middle of a job.
STEP_TIMEOUT = timedelta(seconds=6)
TASK_TIMEOUT = timedelta(seconds=5)
HEARTBEAT_TIMEOUT = timedelta(seconds=4)


@workflow.defn
class QualityCheck:
    @workflow.run
    async def run(self, order: Order) -> None:
        await workflow.execute_activity_method(
            Kitchen.inspect_pizza, order, start_to_close_timeout=STEP_TIMEOUT, retry_policy=RETRIES
        )


@workflow.defn
class PizzaOrder:
    @workflow.init
    def __init__(self, order: Order) -> None:
        info = workflow.info()
        self._order = order
        self._status = Status(info.workflow_id, order, info.workflow_start_time.timestamp())
        self._baked = False

    @workflow.run
    async def run(self, order: Order) -> Status:
        try:
            await self._make_pizza()
        except (CancelledError, ActivityError, ChildWorkflowError) as error:
            await self._compensate(cancelled=is_cancelled_exception(error))
            raise
        self._status.state = "delivered"
        self._status.progress_percent = 100
        self.report("done", "Delivered. Buon appetito!")
        return self._status

    @workflow.signal
    def rush_order(self) -> None:
        if not self._status.rushed:
            self._status.rushed = True
            self.report("signal", "Rush! The timers are cut short")

    @workflow.signal
    def add_extra_topping(self, topping: str) -> None:
        if not self._status.takes_toppings:
            self.report("signal", f"Too late for {topping}")
        elif len(self._order.toppings) >= MAX_TOPPINGS:
            self.report("signal", f"No room for {topping}: {MAX_TOPPINGS} toppings at most")
        else:
            self._order.toppings.append(topping)
            self.report("signal", f"Extra topping: {topping}")

    @workflow.signal
    def report(self, tone: Tone, text: str) -> None:
        self._status.log.append(LogLine(workflow.time(), tone, text))

    @workflow.query
    def get_order_status(self) -> Status:
        return self._status

    async def _make_pizza(self) -> None:
        self._enter("dough")
        await self._cook(Kitchen.prepare_dough)

        self._enter("rise")
        await self._wait("Letting the dough rise", seconds=5, rushed_seconds=1)

        self._enter("sauce")
        await self._cook(Kitchen.add_sauce)

        self._enter("toppings")
        self._status.takes_toppings = False
        await self._cook(Kitchen.add_toppings)

        self._enter("bake")
        self._baked = True
        await workflow.execute_activity_method(
            Kitchen.bake_in_oven,
            self._order,
            start_to_close_timeout=timedelta(minutes=1),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RETRIES,
        )
        await self._wait("Crisping on the hot stone", seconds=8, rushed_seconds=4)

        self._enter("quality")
        await workflow.execute_child_workflow(
            QualityCheck.run,
            self._order,
            id=f"quality-check-{self._status.id}",
            task_timeout=TASK_TIMEOUT,
            # Waiting for the child would let it finish and swallow the order's cancellation.
            cancellation_type=workflow.ChildWorkflowCancellationType.TRY_CANCEL,
        )

        self._enter("package")
        await self._cook(Kitchen.package_pizza)

        self._enter("deliver")
        await self._cook(Kitchen.deliver_pizza)

    async def _compensate(self, *, cancelled: bool) -> None:
        self._status.state = "compensating"
        self._status.takes_toppings = False
        self.report("undo", "Order cancelled" if cancelled else f"Gave up: {MAX_ATTEMPTS} attempts")
        try:
            if self._baked:
                await self._cook(Kitchen.refund_order)
        finally:
            await self._cook(Kitchen.release_ingredients)
        self._status.state = "cancelled" if cancelled else "failed"

    def _enter(self, step: Step) -> None:
        steps = get_args(Step)
        self._status.step = step
        self._status.progress_percent = 100 * steps.index(step) // len(steps)

    async def _cook(self, job: Callable[[Kitchen, Order], Awaitable[None]]) -> None:
        await workflow.execute_activity_method(
            job, self._order, start_to_close_timeout=STEP_TIMEOUT, retry_policy=RETRIES
        )

    async def _wait(self, what: str, *, seconds: int, rushed_seconds: int) -> None:
        """Durable timers: one that every order waits for, then one that a rush cuts short."""
        self.report("timer", f"{what} for {rushed_seconds if self._status.rushed else seconds} s")
        await workflow.sleep(rushed_seconds)
        if not self._status.rushed:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._status.rushed, timeout=seconds - rushed_seconds
                )
