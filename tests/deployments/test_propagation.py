"""A change to a deployment reaches every task queue, whatever fails on the way."""

import asyncio

import pytest

from tests.cluster import nodes
from tests.deployments.support import QUEUE, Operator, operating, version
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tests.scenarios.versioned import AUTO_UPGRADE
from tt_persist._api.errors import FailedPrecondition, Unavailable

POLLER_MEMORY_SECONDS = 301


@in_virtual_time
async def test_a_change_is_in_force_when_its_call_returns():
    queues = [f"queue-{number}" for number in range(5)]
    async with operating(partitions=3) as operator:
        for queue in queues:
            await operator.join("a", queue)
            await operator.join("b", queue)
        for build_id in ("a", "b", ""):
            await operator.set_current(build_id)
            assert await operator.is_in_force()
            assert [await operator.current_on(queue) for queue in queues] == [build_id] * 5


@in_virtual_time
async def test_a_queue_that_is_away_fails_the_call_but_holds_up_no_other_and_catches_up():
    async with operating() as operator:
        await operator.join("a", "near")
        await operator.join("a", "far")
        token = (await operator.call("DescribeWorkerDeployment")).conflict_token
        operator.cut_off.add("far")
        for _ in range(2):
            with pytest.raises(Unavailable, match="is stored, but has yet to reach"):
                await operator.set_current("a", conflict_token=token)
        assert not await operator.is_in_force()
        assert (await operator.current_on("near"), await operator.current_on("far")) == ("a", "")

        operator.cut_off.clear()
        await asyncio.sleep(120)
        assert await operator.current_on("far") == "a"
        await operator.set_current("a", conflict_token=token)
        assert (await operator.info()).routing_config.revision_number == 1


@in_virtual_time
async def test_a_change_that_was_only_stored_arrives_after_a_restart():
    async with operating() as operator:
        await operator.join("a")
        operator.cut_off.add(QUEUE)
        with pytest.raises(Unavailable):
            await operator.set_current("a")
        (node,) = operator.app.nodes
        await node.stop()
        operator.cut_off.clear()
        async with nodes.restarted(operator.app) as app:
            operator = Operator(app)
            await asyncio.sleep(1)
            assert await operator.current_on() == "a"
            assert await operator.is_in_force()


@in_virtual_time
async def test_a_deleted_version_leaves_its_queues_and_a_poll_brings_it_back():
    async with operating() as operator:
        await operator.join("a")
        with pytest.raises(FailedPrecondition, match="active pollers"):
            await operator.delete_version("a")
        await asyncio.sleep(POLLER_MEMORY_SECONDS)
        await operator.delete_version("a")
        with pytest.raises(FailedPrecondition):
            await operator.start_pinned("refused", "a")
        await operator.join("a")
        assert await operator.statuses() == {"a": "INACTIVE"}


@in_virtual_time
async def test_a_deployment_outlives_its_last_news_and_can_be_made_again():
    async with operating() as operator:
        await operator.join("a")
        for build_id in ("a", "", "a", ""):
            await operator.set_current(build_id)
        await asyncio.sleep(POLLER_MEMORY_SECONDS)
        operator.cut_off.add(QUEUE)
        with pytest.raises(Unavailable):
            await operator.delete_version("a")
        with pytest.raises(Unavailable):
            await operator.call("DeleteWorkerDeployment")
        operator.cut_off.clear()
        await asyncio.sleep(120)
        await operator.call("DeleteWorkerDeployment")
        await asyncio.sleep(1)
        assert not (await operator.app.call("ListWorkerDeployments")).worker_deployments

        await operator.join("b")
        await operator.set_current("b")
        assert (await operator.info()).routing_config.revision_number == 1
        assert await operator.current_on() == "b"


@in_virtual_time
async def test_a_queue_that_has_gone_to_another_deployment_is_not_missed():
    async with operating() as operator:
        await operator.join("a")
        await operator.join("b", "elsewhere")
        await operator.join("x", name="rival")
        await operator.set_current("a")
        await operator.start("waiting")
        await asyncio.sleep(5)
        with pytest.raises(FailedPrecondition, match="missing active task queues"):
            await operator.set_current("b")
        await operator.set_current("x", deployment_name="rival")
        await operator.set_current("b")
        assert await operator.current_on() == "x"


@in_virtual_time
async def test_an_idle_deployment_costs_nothing():
    async with operating() as operator:
        for build_id in "ab":
            await operator.join(build_id)
            await operator.set_current(build_id)
        await asyncio.sleep(600)
        assert await operator.statuses() == {"a": "DRAINED", "b": "CURRENT"}
        operator.app.forget_counts()
        await asyncio.sleep(3600)
        assert (operator.app.executions.commits, operator.app.transport.by_method) == (0, {})


async def upgrading_at_a_high_revision(operator):
    """Leaves an auto-upgrade workflow on version `a`, which the fifth change has made current."""
    await operator.join("a")
    for build_id in ("a", "", "a", "", "a"):
        await operator.set_current(build_id)
    await operator.start("order")
    await operator.complete(await operator.poll("a"), "a", AUTO_UPGRADE)


@in_virtual_time
async def test_a_waiting_task_follows_a_deployment_that_has_begun_to_count_afresh():
    async with operating() as operator:
        await upgrading_at_a_high_revision(operator)
        await operator.signal("order")
        await operator.set_current("")
        await asyncio.sleep(POLLER_MEMORY_SECONDS)
        await operator.delete_version("a", skip_drainage=True)
        await operator.call("DeleteWorkerDeployment")
        await operator.join("b")
        await operator.set_current("b")
        await operator.join("a")
        assert (await operator.poll("b")).task_token


@in_virtual_time
async def test_a_workflow_that_has_changed_deployments_follows_its_new_one():
    async with operating() as operator:
        await upgrading_at_a_high_revision(operator)
        for build_id in "xy":
            await operator.join(build_id, name="mall")
        pinned = {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": version("x", "mall")}
        await operator.override("order", {"pinned": pinned})
        await operator.signal("order")
        await operator.complete(await operator.poll("x", name="mall"), "x", AUTO_UPGRADE, "mall")
        await operator.override("order", None)
        await operator.set_current("y", deployment_name="mall")
        await operator.signal("order")
        assert (await operator.poll("y", name="mall")).task_token


@in_virtual_time
async def test_a_queue_that_has_missed_a_change_catches_up_for_a_workflow_that_has_not():
    async with operating(partitions=2) as operator:
        for build_id in "ab":
            await operator.join(build_id)
            await operator.join(build_id, "parcels", "Activity")
        await operator.set_current("a")
        operator.cut_off.add("parcels")
        with pytest.raises(Unavailable):
            await operator.set_current("b")
        old, new = (
            asyncio.ensure_future(operator.poll(build_id, "parcels", "Activity"))
            for build_id in "ab"
        )
        await operator.start("order")
        activity = commands.activity(task_queue={"name": "parcels"})
        await operator.complete(await operator.poll("b"), "b", AUTO_UPGRADE, commands=[activity])
        assert (await new).task_token and not (await old).task_token


@in_virtual_time
async def test_a_change_names_the_version_that_was_current():
    async with operating() as operator:
        for build_id in "ab":
            await operator.join(build_id)
        changes = [await operator.set_current(build_id) for build_id in ("a", "b", "b", "")]
        assert [each.previous_deployment_version.build_id for each in changes] == ["", *"abb"]
