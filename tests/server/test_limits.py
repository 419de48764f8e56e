"""Limits at their highest fit the stores, and what a store refuses is not tried for ever."""

import asyncio
import random
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec
from temporalio.service import RetryConfig, RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.backends.raw import run_raw
from tests.operations.support import reports
from tests.rpc.waiting import eventually
from tt_persist import Limits, Server
from tt_persist.errors import InvalidRequest
from tt_persist.ownership._lease import Lease

LONGEST_ID_BYTES = 1900


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, child_id: str) -> None:
        if child_id:
            await workflow.execute_child_workflow(Parent.run, "", id=child_id)
        timeout = timedelta(minutes=1)
        await workflow.execute_activity(nothing, start_to_close_timeout=timeout)


def worker(client, queue):
    runner = UnsandboxedWorkflowRunner()
    return Worker(
        client, task_queue=queue, workflows=[Parent], activities=[nothing], workflow_runner=runner
    )


async def termination_of(client, workflow_id):
    events = (await client.get_workflow_handle(workflow_id).fetch_history()).events
    return events[-1].workflow_execution_terminated_event_attributes.reason


@pytest.mark.parametrize("limit", [{"id_bytes": 1901}, {"memo_bytes": -1}, {"cache_bytes": 1.5}])
def test_a_limit_that_cannot_be_kept_is_refused(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Limits(**limit)


async def test_the_longest_ids_that_can_be_allowed_are_stored(sql_url):
    def longest(seed):
        # Postgres would compress a text that repeats.
        return random.Random(seed).randbytes(LONGEST_ID_BYTES // 2).hex()

    async def count(query):
        return (await client.count_workflows(query)).count

    async def all_are_listed():
        return await count("ExecutionStatus = 'Completed'") == 3

    async with Server(sql_url, limits=Limits(id_bytes=LONGEST_ID_BYTES), partitions=2) as server:
        client, queue = await Client.connect(server.address), longest("queue")
        action = ScheduleActionStartWorkflow(
            Parent.run, "", id=longest("scheduled")[21:], task_queue=queue
        )
        schedule = Schedule(action, ScheduleSpec())
        await client.create_schedule(longest("schedule"), schedule, trigger_immediately=True)
        async with worker(client, queue):
            await client.execute_workflow(
                Parent.run, longest("child"), id=longest("parent"), task_queue=queue
            )
            await eventually(all_are_listed)


async def test_what_a_store_refuses_is_reported_once_as_permanent(caplog):
    def dropped():
        return {record.workflow_id for record in caplog.records if "refuses" in record.message}

    # Release 0.1.0 took this limit, so its databases can hold such work.
    limits = Limits()
    object.__setattr__(limits, "id_bytes", 4000)
    async with Server("memory://", limits=limits, shards=1) as server:
        client = await Client.connect(server.address, retry_config=RetryConfig(max_retries=1))
        with pytest.raises(RPCError) as caught:
            await client.start_workflow(Parent.run, "", id="x" * 3000, task_queue="q")
        assert caught.value.status == RPCStatusCode.INVALID_ARGUMENT
        assert "3000 bytes" in caught.value.message

        await asyncio.gather(
            client.start_workflow("T" * 3500, id="long type", task_queue="elsewhere"),
            client.start_workflow("T", id="listed", task_queue="elsewhere"),
            client.start_workflow(Parent.run, "", id="long queue", task_queue="q" * 2200),
            client.start_workflow(Parent.run, "c" * 3000, id="long child", task_queue="q"),
        )
        async with worker(client, "q"):
            await eventually(lambda: dropped() == {"long type", "long queue", "long child"})
            await client.execute_workflow(Parent.run, "", id="bystander", task_queue="q")
        assert (await client.count_workflows("WorkflowId = 'listed'")).count == 1
        assert not [record for record in caplog.records if "fail" in record.message]
        assert "2200 bytes" in await termination_of(client, "long queue")
        assert "3000 bytes" in await termination_of(client, "long child")
        # It is missing from lists, but waits for nothing that was dropped.
        assert (await client.get_workflow_handle("long type").describe()).status.name == "RUNNING"


async def refuse_a_timer(url, refusals, caplog, monkeypatch):
    """Start a delayed workflow, refuse its next commits, and return why it was terminated."""
    commit, attempts = Lease.commit, []

    async def refuse(lease, change, *hints):
        if change.runs and change.spent_timers:
            attempts.append(change)
            if len(attempts) <= refusals:
                raise InvalidRequest("too large")
        await commit(lease, change, *hints)

    with monkeypatch.context() as patch:
        patch.setattr(Lease, "commit", refuse)
        async with Server(url) as server:
            client, delay = await Client.connect(server.address), timedelta(milliseconds=50)
            await client.start_workflow(Parent.run, "", id="w", task_queue="q", start_delay=delay)
            await eventually(lambda: "refuses" in caplog.text or len(attempts) > 2)
            reason = await termination_of(client, "w")
    assert len(attempts) == 2 and "failed" not in caplog.text
    return reason


async def test_a_workflow_whose_timer_is_refused_is_terminated(sql_url, caplog, monkeypatch):
    assert "too large" in await refuse_a_timer(sql_url, 1, caplog, monkeypatch)
    assert await reports(sql_url) == []


async def test_a_repair_restores_a_timer_if_the_termination_is_refused_too(
    sql_url, caplog, monkeypatch
):
    assert not await refuse_a_timer(sql_url, 2, caplog, monkeypatch)
    assert [each.outcome for each in await reports(sql_url, repair=True)] == ["repaired"]
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        async with worker(client, "q"):
            await client.get_workflow_handle("w").result()


async def test_a_repair_restores_a_task_if_the_termination_is_refused_too(
    sql_url, caplog, monkeypatch
):
    commit = Lease.commit

    async def refuse(lease, change, *hints):
        if change.key.workflow_id == "child" or not all(run.is_open for run in change.runs):
            raise InvalidRequest("too large")
        await commit(lease, change, *hints)

    with monkeypatch.context() as patch:
        patch.setattr(Lease, "commit", refuse)
        async with Server(sql_url) as server:
            client = await Client.connect(server.address)
            await client.start_workflow(Parent.run, "child", id="w", task_queue="q")
            async with worker(client, "q"):
                await eventually(lambda: "dropped a task" in caplog.text)
    assert [each.outcome for each in await reports(sql_url, repair=True)] == ["repaired"]
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        async with worker(client, "q"):
            await client.get_workflow_handle("w").result()


async def test_work_outlasts_postgres_running_out_of_transaction_ids(postgres_url, caplog):
    """Postgres then refuses every write, with the code that it also gives to oversized values."""
    refuse_child = """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE program_limit_exceeded USING MESSAGE = 'database is not accepting commands';
        END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON tt_runs
        FOR EACH ROW WHEN (NEW.workflow_id = 'child') EXECUTE FUNCTION refuse()"""
    async with Server(postgres_url) as server:
        await asyncio.to_thread(run_raw, postgres_url, refuse_child)
        client = await Client.connect(server.address)
        async with worker(client, "q"):
            parent = await client.start_workflow(Parent.run, "child", id="w", task_queue="q")
            await eventually(lambda: "keeps failing" in caplog.text or "dropped" in caplog.text)
            await asyncio.to_thread(run_raw, postgres_url, "DROP FUNCTION refuse CASCADE")
            await asyncio.wait_for(parent.result(), 20)
