"""The orders, shipping and billing example. examples/grove runs these on Temporal's server too."""

import asyncio
import json
import runpy
import shutil
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.worker import Worker

from tests.grove.support import (
    EXAMPLE,
    events,
    failure_of,
    found_by,
    reaches,
    running,
    runs_of,
    scheduled,
    serving,
    until,
)
from tt_persist import grove

ORDER = json.loads((EXAMPLE.parent / "order.json").read_text())
FULFILLED = {"tracking": "DE-ord-123", "charged": "71.28"}
calculate_tax = runpy.run_path(str(EXAMPLE / "legacy_billing.py"))["calculate_tax"]


def legacy(client, function=calculate_tax):
    return Worker(client, task_queue="legacy_billing", activities=[function])


async def activity_names(handle):
    return [each.activity_type.name for each in await scheduled(handle)]


async def test_an_order_is_fulfilled_and_found_by_its_id(client):
    registry = grove.load(EXAMPLE)
    async with serving(client, registry, legacy(client)):
        handle = await registry.start(client, "fulfill_order", ORDER)
        other = await registry.start(client, "fulfill_order", ORDER | {"order_id": "ord-124"})
        assert await handle.result() == FULFILLED
        await other.result()
    assert (await handle.describe()).workflow_type == "acme.orders.fulfill_order.v2"
    assert await found_by(client, "order_id = 'ord-124'") == [other.id]
    assert await found_by(client, "order_id = 'ord-123'") == [handle.id]
    assert await found_by(client, "tracking = 'DE-ord-123'") == [handle.id]

    charge = (await scheduled(handle))[2]
    assert charge.activity_type.name == "acme.billing.charge_payment.v1"
    assert charge.task_queue.name == "acme.billing"
    policy = charge.retry_policy
    assert (policy.maximum_attempts, policy.backoff_coefficient) == (5, 2.0)
    assert (policy.initial_interval.seconds, policy.maximum_interval.seconds) == (1, 60)


async def test_stock_is_reserved_while_the_tax_is_being_calculated(client):
    @activity.defn(name="calculate_tax")
    async def slow_tax(request: dict[str, str]) -> dict[str, str]:
        handle = client.get_workflow_handle("order")
        await until(lambda: events(handle, "activity_task_completed"))
        return await calculate_tax(request)

    registry = grove.load(EXAMPLE)
    async with serving(client, registry, legacy(client, slow_tax)):
        handle = await registry.start(client, "fulfill_order", ORDER, id="order")
        assert await handle.result() == FULFILLED
    stock, tax, *_ = await scheduled(handle)
    assert stock.workflow_task_completed_event_id == tax.workflow_task_completed_event_id


async def test_a_failed_dispatch_unwinds_the_saga(client):
    registry = grove.load(EXAMPLE)
    async with serving(client, registry, legacy(client)):
        handle = await registry.start(client, "fulfill_order", ORDER | {"region": "AQ"})
        failure = await failure_of(handle)
    assert failure.message == "step 'parcel' failed: nobody delivers to Antarctica"
    assert (await activity_names(handle))[2:] == [
        "acme.billing.charge_payment.v1",
        "acme.shipping.dispatch.v1",
        "acme.billing.refund_payment.v1",
        "acme.orders.release_stock.v1",
    ]


async def test_a_v1_run_finishes_after_v2_is_deployed(client, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "acme")
    orders = tmp_path / "acme" / "orders.grove"
    orders.write_text(orders.read_text().partition("// v2 holds")[0])
    before, after = grove.load(tmp_path / "acme"), grove.load(EXAMPLE)
    large = ORDER | {"subtotal": "2000.00"}

    async with serving(client, before):  # With no one to calculate tax, it cannot finish.
        old = await before.start(client, "fulfill_order", large)
        await reaches(old, "tax")
    async with serving(client, after, legacy(client)):
        new = await after.start(client, "fulfill_order", large)
        assert (await old.result())["charged"] == "2380.00"
        await reaches(new, "review")
        await new.signal("approval", {"approved": False, "by": "risk"})
        assert "was not approved" in (await failure_of(new)).message
    assert (await old.describe()).workflow_type == "acme.orders.fulfill_order.v1"
    assert (await new.describe()).workflow_type == "acme.orders.fulfill_order.v2"


async def test_tracking_continues_as_new_and_keeps_its_deadline(client):
    registry = grove.load(EXAMPLE)
    async with serving(client, registry):
        handle = await registry.start(client, "track_parcel", {"tracking": "DE-1"})
        await reaches(handle, "delivery")
        await asyncio.gather(*(handle.signal("scanned") for _ in range(100)))
        await until(lambda: has_continued(client, handle))
        second = (await runs_of(client, handle))[1]
        (timer,) = await until(lambda: events(second, "timer_started"))
        left = timer.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta()
        assert timedelta(days=29) < left < timedelta(days=30)
        await handle.signal("delivered", {"at": "2030-01-31T09:00:00Z"})
        await reaches(handle, "returns")
    assert await found_by(client, "tracking = 'DE-1' AND ExecutionStatus = 'Running'")


async def has_continued(client, handle):
    return len(await runs_of(client, handle)) > 1


@workflow.defn(sandboxed=False)
class Storefront:
    def __init__(self) -> None:
        self.news: dict[str, str] = {}

    @workflow.signal
    def dispatched(self, news: dict[str, str]) -> None:
        self.news = news

    @workflow.run
    async def run(self, order_workflow_id: str) -> list[dict[str, str]]:
        order = workflow.get_external_workflow_handle(order_workflow_id)
        await order.signal("approval", {"approved": True, "by": "storefront"})
        await workflow.wait_condition(lambda: bool(self.news))
        payment = await workflow.execute_activity(
            "acme.billing.charge_payment.v1",
            {"order_id": "gift-wrap", "amount": "1.50", "placed_at": "2030-01-01T00:00:00+01:00"},
            task_queue="acme.billing",
            start_to_close_timeout=timedelta(seconds=30),
        )
        return [self.news, payment]


async def test_an_sdk_workflow_trades_signals_and_calls_an_activity(client):
    registry = grove.load(EXAMPLE)
    storefront = Worker(client, task_queue="store", workflows=[Storefront])
    async with serving(client, registry, legacy(client)), running(storefront):
        large = ORDER | {"subtotal": "1000", "notify": "store"}
        order = await registry.start(client, "fulfill_order", large)
        news, payment = await client.execute_workflow(
            Storefront.run, order.id, id="store", task_queue="store"
        )
        assert (await order.result())["charged"] == "1190.00"
    assert news == {"order_id": "ord-123", "tracking": "DE-ord-123"}
    assert payment == {
        "payment_id": "pay-gift-wrap",
        "amount": "1.50",
        "settles_at": "2030-01-03T00:00:00+01:00",
    }
