import asyncio

from temporalio import activity, workflow

from tests.scenarios.catalogue import LIMITS
from tests.scenarios.stock import (
    HOUR,
    MINUTE,
    MOMENT,
    SECOND,
    Gate,
    sdk_scenario,
    start,
    start_idle,
)


@workflow.defn
class Sleeper:
    @workflow.run
    async def run(self) -> bool:
        before = workflow.now()
        await workflow.sleep(SECOND, summary="a nap")
        return workflow.now() - before > SECOND - MOMENT


@workflow.defn
class Race:
    @workflow.run
    async def run(self) -> None:
        slow = asyncio.create_task(workflow.sleep(HOUR))
        await workflow.sleep(MOMENT)
        slow.cancel()
        await workflow.sleep(MOMENT)


@workflow.defn
class Patched:
    @workflow.run
    async def run(self) -> bool:
        workflow.deprecate_patch("old")
        patched = workflow.patched("new")
        await workflow.sleep(MOMENT)
        return patched


# Runs that have met their bug. It is outside the workflow, as a deployment that mends one is.
_FAILED_ONCE = set()


@workflow.defn
class Buggy:
    @workflow.run
    async def run(self) -> str:
        if (run_id := workflow.info().run_id) not in _FAILED_ONCE:
            _FAILED_ONCE.add(run_id)
            raise RuntimeError("a bug")
        return "mended"


@workflow.defn
class Grower:
    @workflow.run
    async def run(self, timers_a_task: int) -> int:
        while not workflow.info().is_continue_as_new_suggested():
            for _ in range(timers_a_task):
                self.timer = asyncio.create_task(workflow.sleep(HOUR))
            await workflow.sleep(MOMENT)
        return workflow.info().get_current_history_length()


@activity.defn
async def outlast_the_task() -> None:
    handle = activity.client().get_workflow_handle(activity.info().workflow_id)
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.HasField("workflow_task_completed_event_attributes"):
            await asyncio.sleep(0.5)  # For the worker to take the task that came with the reply.
            return


@workflow.defn
class LongLocal:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_local_activity(outlast_the_task, start_to_close_timeout=MINUTE)


scenario = sdk_scenario(
    Sleeper, Race, Patched, Buggy, Grower, LongLocal, activities=[outlast_the_task]
)


@scenario
async def timer(stage):
    handle, run = await start(stage, Sleeper)
    assert await handle.result()
    await run.shows("Started Task TimerStarted TimerFired Task Completed")


@scenario
async def timer_cancelled(stage):
    handle, run = await start(stage, Race)
    await handle.result()
    assert len(await run.find("TimerCanceled")) == 1


@scenario
async def patches(stage):
    handle, run = await start(stage, Patched)
    assert await handle.result()
    assert len(await run.find("MarkerRecorded")) == 2


@scenario
async def continue_as_new_is_suggested(stage):
    handle, _ = await start(stage, Grower, 70)
    assert 0 <= await handle.result() - LIMITS.suggest_continue_events < 75


@sdk_scenario(Grower, max_cached_workflows=0)
async def history_longer_than_a_page(stage):
    handle, run = await start(stage, Grower, 180)
    assert await handle.result() > LIMITS.history_page_events
    paged = [event async for event in handle.fetch_history_events(page_size=3)]
    assert paged == await run.events()


@scenario
async def local_activity_heartbeats_the_task(stage):
    handle, run = await start(stage, LongLocal, task_timeout=8 * SECOND)
    await handle.result()
    await run.shows("Started Task Task MarkerRecorded Completed")


@scenario
async def sticky_queue_is_reset(stage):
    handle, run = await start_idle(stage, Gate)
    await run.call("ResetStickyTaskQueue")
    await handle.signal(Gate.open, "done")
    assert await handle.result() == "done"
    assert {task.task_queue.name for task in await run.find("TaskScheduled")} == {stage.name}


@scenario
async def failed_task_is_retried(stage):
    handle, run = await start(stage, Buggy)
    assert await handle.result() == "mended"
    await run.shows("Started TaskScheduled TaskStarted TaskFailed Task Completed")


@workflow.defn
class Built(Gate):
    @workflow.run
    async def run(self) -> str:
        return await super().run()

    @workflow.query
    def build_id(self) -> str:
        return workflow.info().get_current_build_id()


@sdk_scenario(Built, max_cached_workflows=0)
async def build_id_is_known_on_replay(stage):
    handle, _ = await start_idle(stage, Built)
    assert await handle.query(Built.build_id) == "build"
