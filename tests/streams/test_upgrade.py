"""Streams, producers and subscribers that release 0.1.0 stored."""

import asyncio
import shutil

import sqlalchemy as sa
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from tests.backends.raw import run_raw
from tests.operations.support import KEPT_FILES, of_run, open_kept, reports, run_of
from tests.operations.workload import working
from tests.scenarios import commands
from tests.streams.support import send, values
from tt_persist import Server
from tt_persist.backends.migrations.running import upgrade_schema
from tt_persist.backends.opening import upgrade, with_schema_lock
from tt_persist.streams import StreamClient


def load_released_rows(url, directory):
    """Give the empty database the schema and the rows of the file that 0.1.0 wrote."""

    def load(target):
        upgrade_schema(target, "0004")
        tables = sa.MetaData()
        tables.reflect(target)
        file = shutil.copyfile(KEPT_FILES[0], directory / "released.db")
        with sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).connect() as source:
            for table in tables.sorted_tables:
                target.execute(table.delete())
                if rows := source.execute(table.select()).mappings().all():
                    target.execute(table.insert(), rows)

    with_schema_lock(url, load)


async def test_a_released_subscriber_replays_after_truncation(empty_url, tmp_path):
    await asyncio.to_thread(load_released_rows, empty_url, tmp_path)
    await upgrade(empty_url)
    async with Server(empty_url) as server:
        async with StreamClient(await Client.connect(server.address)) as streams:
            shared = streams.stream("shared", str)
            await shared.truncate(3)
            producer = await shared.producer("specimen")
            assert producer.appended == 3
            await producer.append("three")
            await producer.finish()
            assert await values(shared.read()) == ["three"]
        async with working(server) as client:
            assert await client.get_workflow_handle("subscribed").result() == "one two three 7"
    assert await reports(empty_url) == []


async def test_records_that_the_release_had_removed_are_damage_only_to_an_open_run(tmp_path):
    url = await open_kept(KEPT_FILES[0], tmp_path)
    copies = of_run(url, await run_of(url, "subscribed")).replace("run_id", "stream_uid")
    run_raw(url, f"DELETE FROM tt_stream_records WHERE {copies}")
    assert [each.damage.problem for each in await reports(url)] == ["broken_stream"]
    async with Server(url) as server:
        await (await Client.connect(server.address)).get_workflow_handle("subscribed").terminate()
    assert await reports(url) == []


async def test_an_activity_keeps_the_producer_that_the_release_gave_it_after_a_reset(stage):
    await stage.start("w")
    await stage.reset("w", 4)
    await stage.answer(await stage.poll("w"), commands.activity(task_queue={"name": "w"}))
    poll = api.PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "w"})
    task = await stage.service.poll_activity_task_queue(poll)
    run_id = task.workflow_execution.run_id
    owner = {"type": "EXECUTION_TYPE_WORKFLOW", "business_id": "w", "run_id": run_id}
    released_id = f"{run_id}/{task.activity_id}"
    await send(stage, "ab", sequence=1, producer_id=released_id, execution=owner)
    opened = await stage.call(
        "OpenProducer",
        stream="s",
        execution=owner,
        handle_id="h",
        activity_task_token=task.task_token,
    )
    assert (opened.producer_id, opened.last_sequence, opened.is_retry) == (released_id, 2, True)
