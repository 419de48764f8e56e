import asyncio
from datetime import timedelta

from temporalio import activity, exceptions, workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, RetryState, TimeoutType

from tests.scenarios.stock import (
    HOUR,
    MINUTE,
    MOMENT,
    SECOND,
    failure_of,
    forever,
    rpc_error,
    sdk_scenario,
    shout,
    start,
    start_idle,
)


@activity.defn
async def flaky(failures: int) -> int:
    attempt = activity.info().attempt
    if attempt <= failures:
        raise ApplicationError(f"attempt {attempt}", attempt, type="Flaky")
    return attempt


@activity.defn
async def fatal(_: int) -> None:
    raise ApplicationError("no use", type="Fatal", non_retryable=True)


@activity.defn
async def impatient(_: int) -> int:
    if activity.info().attempt == 1:
        raise ApplicationError("again, soon", next_retry_delay=MOMENT)
    return activity.info().attempt


@activity.defn
async def resume(_: int) -> list[str]:
    if details := activity.info().heartbeat_details:
        return list(details)
    activity.heartbeat("half", "way")
    raise ApplicationError("interrupted")


@activity.defn
async def vanish(beats: int) -> None:
    """Neither ends nor answers."""
    if beats:
        activity.heartbeat("last words")
    activity.raise_complete_async()


@activity.defn
async def beat_until_cancelled(_: int) -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(0.1)


@activity.defn
async def report(_: int) -> list:
    info = activity.info()
    timeouts = [info.schedule_to_close_timeout, info.start_to_close_timeout, info.heartbeat_timeout]
    return [info.activity_id, info.priority.priority_key, *(t.total_seconds() for t in timeouts)]


ACTIVITIES = [flaky, fatal, impatient, resume, vanish, beat_until_cancelled, report]
QUICKLY = RetryPolicy(initial_interval=MOMENT)
ONCE = RetryPolicy(maximum_attempts=1)
OPTIONS = {
    "retried": {"retry_policy": QUICKLY},
    "three attempts": {"retry_policy": RetryPolicy(MOMENT, 1.5, SECOND, 3)},
    "listed": {"retry_policy": RetryPolicy(non_retryable_error_types=["Flaky"])},
    "slow retry": {"retry_policy": RetryPolicy(initial_interval=HOUR)},
    "late retry": {"retry_policy": RetryPolicy(HOUR), "schedule_to_close_timeout": MINUTE},
    "start to close": {"start_to_close_timeout": SECOND, "retry_policy": ONCE},
    "schedule to start": {"schedule_to_start_timeout": MOMENT, "task_queue": "nobody"},
    "schedule to close": {"schedule_to_close_timeout": MOMENT, "task_queue": "nobody"},
    "heartbeat": {"heartbeat_timeout": 3 * SECOND, "retry_policy": ONCE},
    "described": {
        "activity_id": "chosen",
        "schedule_to_close_timeout": 2 * MINUTE,
        "heartbeat_timeout": HOUR,
        "summary": "one line",
        "priority": Priority(priority_key=2),
    },
    "plain": {},
}


@workflow.defn
class One:
    @workflow.run
    async def run(self, name: str, argument: int, options: str):
        chosen = {"start_to_close_timeout": MINUTE} | OPTIONS[options]
        return await workflow.execute_activity(name, argument, **chosen)


@workflow.defn
class Sequence:
    @workflow.run
    async def run(self, words: list[str]) -> list[str]:
        return [
            await workflow.execute_activity(shout, word, start_to_close_timeout=MINUTE)
            for word in words
        ]


@workflow.defn
class Canceller:
    def __init__(self):
        self.told = False

    @workflow.run
    async def run(self, name: str, task_queue: str | None) -> str:
        running = workflow.start_activity(
            name,
            0,
            task_queue=task_queue,
            start_to_close_timeout=MINUTE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: self.told)
        running.cancel()
        try:
            await running
        except ActivityError as error:
            return type(error.cause).__name__
        return "completed"

    @workflow.signal
    def cancel(self):
        self.told = True


@workflow.defn
class Local:
    @workflow.run
    async def run(self, failures: int) -> int:
        return await workflow.execute_local_activity(
            flaky,
            failures,
            start_to_close_timeout=MINUTE,
            retry_policy=RetryPolicy(2 * MOMENT, maximum_attempts=2),
            local_retry_threshold=MOMENT,
        )


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self) -> None:
        for number in range(3):
            workflow.start_activity(
                shout, str(number), task_queue="nobody", schedule_to_close_timeout=HOUR
            )
        await forever()


scenario = sdk_scenario(
    One,
    Sequence,
    Canceller,
    Local,
    FanOut,
    activities=ACTIVITIES,
    default_heartbeat_throttle_interval=timedelta(milliseconds=100),
)


async def _fails(stage, name, argument, options, retry_state):
    handle, run = await start(stage, One, name, argument, options)
    error = await failure_of(handle)
    assert error.retry_state == retry_state
    return error.cause, run


async def _running(stage, definition, *args):
    handle, run = await start_idle(stage, definition, *args)
    await run.described(lambda found: found.pending_activities[0].HasField("last_started_time"))
    return handle, run


@scenario
async def sequence(stage):
    handle, run = await start(stage, Sequence, ["a", "b"])
    assert await handle.result() == ["A", "B"]
    step = "ActivityScheduled ActivityStarted ActivityCompleted Task"
    await run.shows(f"Started Task {step} {step} Completed")


@sdk_scenario(Sequence, disable_eager_activity_execution=True, max_cached_workflows=0)
async def sequence_without_eagerness_or_cache(stage):
    handle, _ = await start(stage, Sequence, ["a", "b", "c"])
    assert await handle.result() == ["A", "B", "C"]


@scenario
async def options_reach_the_activity(stage):
    handle, _ = await start(stage, One, "report", 0, "described")
    assert await handle.result() == ["chosen", 2, 120, 60, 60]


@scenario
async def retries_leave_one_started_event(stage):
    handle, run = await start(stage, One, "flaky", 2, "retried")
    assert await handle.result() == 3
    [started] = await run.find("ActivityStarted")
    assert (started.attempt, started.last_failure.message) == (3, "attempt 2")


@scenario
async def attempts_run_out(stage):
    cause, _ = await _fails(
        stage, "flaky", 9, "three attempts", RetryState.MAXIMUM_ATTEMPTS_REACHED
    )
    assert cause.details == (3,)


@scenario
async def non_retryable_failure(stage):
    cause, _ = await _fails(stage, "fatal", 0, "retried", RetryState.NON_RETRYABLE_FAILURE)
    assert cause.type == "Fatal"


@scenario
async def non_retryable_type(stage):
    cause, _ = await _fails(stage, "flaky", 9, "listed", RetryState.NON_RETRYABLE_FAILURE)
    assert cause.message == "attempt 1"


@scenario
async def retry_would_pass_the_deadline(stage):
    cause, _ = await _fails(stage, "flaky", 9, "late retry", RetryState.TIMEOUT)
    assert cause.type == "Flaky"


@scenario
async def next_retry_delay(stage):
    handle, _ = await start(stage, One, "impatient", 0, "slow retry")
    assert await handle.result() == 2


@scenario
async def backoff_is_described(stage):
    _, run = await start_idle(stage, One, "flaky", 9, "slow retry")
    await run.described(lambda found: found.pending_activities[0].attempt == 2)
    [pending] = (await run.describe()).pending_activities
    assert pending.last_failure.message == "attempt 1"
    assert pending.current_retry_interval.seconds == 3600


@scenario
async def heartbeat_details_reach_the_next_attempt(stage):
    handle, _ = await start(stage, One, "resume", 0, "retried")
    assert await handle.result() == ["half", "way"]


@scenario
async def start_to_close_timeout(stage):
    cause, _ = await _fails(
        stage, "vanish", 0, "start to close", RetryState.MAXIMUM_ATTEMPTS_REACHED
    )
    assert cause.type == TimeoutType.START_TO_CLOSE


@scenario
async def schedule_to_start_timeout(stage):
    cause, run = await _fails(stage, "shout", 0, "schedule to start", RetryState.TIMEOUT)
    assert cause.type == TimeoutType.SCHEDULE_TO_START
    await run.shows("Started Task ActivityScheduled ActivityTimedOut Task Failed")


@scenario
async def schedule_to_close_timeout(stage):
    cause, _ = await _fails(stage, "shout", 0, "schedule to close", RetryState.TIMEOUT)
    assert isinstance(cause, exceptions.TimeoutError)


@scenario
async def heartbeat_timeout(stage):
    cause, _ = await _fails(stage, "vanish", 1, "heartbeat", RetryState.MAXIMUM_ATTEMPTS_REACHED)
    assert cause.type == TimeoutType.HEARTBEAT
    assert list(cause.last_heartbeat_details) == ["last words"]


@scenario
async def cancelled_through_a_heartbeat(stage):
    handle, run = await _running(stage, Canceller, "beat_until_cancelled", None)
    await handle.signal(Canceller.cancel)
    assert await handle.result() == "CancelledError"
    await run.ends_with("ActivityCancelRequested ActivityStarted ActivityCanceled Task Completed")


@scenario
async def cancelled_before_it_starts(stage):
    handle, run = await start_idle(stage, Canceller, "shout", "nobody")
    await handle.signal(Canceller.cancel)
    assert await handle.result() == "CancelledError"
    await run.ends_with("ActivityCancelRequested ActivityCanceled Task Completed")


@scenario
async def completed_by_id(stage):
    handle, run = await _running(stage, One, "vanish", 0, "plain")
    remote = stage.client.get_async_activity_handle(
        workflow_id=run.workflow_id, run_id=None, activity_id="1"
    )
    await remote.heartbeat("nearly")
    assert (await run.describe()).pending_activities[0].heartbeat_details.payloads
    await remote.complete("from afar")
    assert await handle.result() == "from afar"
    with rpc_error(stage, "NOT_FOUND"):
        await remote.complete("twice")


@scenario
async def failed_by_id(stage):
    handle, run = await _running(stage, One, "vanish", 0, "plain")
    remote = stage.client.get_async_activity_handle(**run.execution, activity_id="1")
    await remote.fail(ApplicationError("from afar", non_retryable=True))
    assert (await failure_of(handle)).cause.message == "from afar"


@scenario
async def cancelled_by_id(stage):
    handle, run = await _running(stage, Canceller, "vanish", None)
    await handle.signal(Canceller.cancel)
    await run.until("ActivityCancelRequested")
    remote = stage.client.get_async_activity_handle(**run.execution, activity_id="1")
    await remote.report_cancellation("tidied up")
    assert await handle.result() == "CancelledError"


@scenario
async def local_activity(stage):
    handle, run = await start(stage, Local, 0)
    assert await handle.result() == 1
    await run.shows("Started Task MarkerRecorded Completed")


@scenario
async def local_activity_backs_off_with_a_timer(stage):
    handle, run = await start(stage, Local, 1)
    assert await handle.result() == 2
    await run.shows(
        "Started Task MarkerRecorded TimerStarted TimerFired Task MarkerRecorded Completed"
    )


@scenario
async def pending_activities_outlive_termination(stage):
    handle, run = await start_idle(stage, FanOut)
    assert len((await run.describe()).pending_activities) == 3
    await handle.terminate()
    await run.ends_with("ActivityScheduled Terminated")
