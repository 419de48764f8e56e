"""Completion callbacks come through a restart, a copy, a reshard and a check."""

from tests.operations import specimen
from tests.operations.support import KEPT_FILES, move, open_kept, reports
from tests.operations.workload import finish, working
from tests.scenarios import commands as c
from tests.scenarios.by_hand import played, start, start_call, start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.raw.callbacks import ATTACH, SYSTEM, reach
from tests.scenarios.receiver import LOOPBACK, receiving
from tests.scenarios.server import staged
from tests.scenarios.stage import Stage, eventually
from tt_persist import Server
from tt_persist._kinds.workflow.effects import delivery


def serving(url, allowed=(LOOPBACK,)):
    return staged("called-back", Server(url, allow_outbound=allowed))


async def test_callbacks_are_moved_whole_and_wait_for_their_host_to_be_allowed(sql_url, tmp_path):
    source = f"sqlite:///{tmp_path}/source.db"
    async with receiving() as receiver:
        async with serving(source) as stage:
            await start(stage, completion_callbacks=[receiver.callback("closed")])
            await start(stage, workflow_id="open")
            attached = [receiver.callback("open", header={"large": "x" * 1000})]
            await start_call(stage, workflow_id="open", completion_callbacks=attached, **ATTACH)
        async with serving(source, allowed=()) as stage:
            run = played(stage.run())
            await run.step(c.complete(c.payloads(1)))
            await run.described(lambda found: found.callbacks[0].attempt)
            [info] = (await run.describe()).callbacks
            assert "does not allow" in info.last_attempt_failure.message
        assert receiver.is_idle()

        await move(source, sql_url, shards=3)

        async with serving(sql_url) as stage:
            await played(stage.run("open")).step(c.complete(c.payloads(2)))
            assert [(await receiver.next(path)).body for path in ("closed", "open")] == [1, 2]
            await reach(stage.run(), "SUCCEEDED")
    assert await reports(sql_url) == []


async def test_a_lost_task_of_an_internal_callback_is_found_and_restored(sql_url, monkeypatch):
    async def drop(*_):
        pass

    with monkeypatch.context() as patch:
        patch.setitem(delivery._DELIVERIES, "call_back", drop)
        async with serving(sql_url) as stage:
            await start_idle(stage, c.complete(), completion_callbacks=[SYSTEM])
            await eventually(lambda: reports(sql_url))
    [report] = await reports(sql_url, repair=True)
    assert (report.damage.detail, report.outcome) == (
        "no task is stored for: call_back: 0",
        "repaired",
    )
    async with serving(sql_url) as stage:
        await reach(stage.run(), "FAILED")  # It has no token.
    assert await reports(sql_url) == []


async def test_a_workflow_of_the_first_release_takes_a_callback(tmp_path):
    url = await open_kept(KEPT_FILES[0], tmp_path)
    workflow_id = next(name for name, mode in specimen.RUNNING.items() if mode == "waiting")
    async with (
        receiving() as receiver,
        Server(url, allow_outbound=[LOOPBACK]) as server,
        working(server) as client,
        connect(server.address) as connection,
    ):
        fields = ATTACH | {"workflow_id": workflow_id, "request_id": "attach"}
        call = start_call(
            Stage("", connection), completion_callbacks=[receiver.callback()], **fields
        )
        assert not (await call).started
        await finish(client, workflow_id, "waiting")
        assert (await receiver.next()).body == await client.get_workflow_handle(
            workflow_id
        ).result()
    assert await reports(url) == []
