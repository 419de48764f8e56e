"""Completion callbacks: when they are called, with what, and what is described of them."""

import functools
import json

from aiohttp import web
from temporalio.api.enums.v1 import CallbackState

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    played,
    raw_scenario,
    start,
    start_call,
    start_idle,
    start_request,
    tracked,
    update_request,
)
from tests.scenarios.receiver import receiving
from tests.scenarios.stage import NAMESPACE

ATTACH = {
    "workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING",
    "on_conflict_options": {"attach_request_id": True, "attach_completion_callbacks": True},
}
SYSTEM = {"nexus": {"url": "temporal://system"}}
_FRAMING = {"connection", "content-length", "transfer-encoding"}
_OF_THE_CLIENT = {"host", "user-agent", "accept", "accept-encoding", *_FRAMING}


def with_receiver(script):
    @functools.wraps(script)
    async def play(stage):
        async with receiving() as receiver:
            await script(stage, receiver)
            assert receiver.is_idle()

    return raw_scenario(play)


async def received(stage, receiver, path="a"):
    """Waits for the path's next request, which enters the transcript."""
    request = await receiver.next(path)
    headers = {name: name.endswith("-time") or value for name, value in request.headers.items()}
    stage.note("headers", [(name, headers[name]) for name in sorted({*headers} - _OF_THE_CLIENT)])
    if request.state != "succeeded":
        request.body["details"].pop("cause", None)  # Temporal has it both here and beside them.
    stage.note("body", json.dumps(request.body, sort_keys=True))
    return request


def _states(description):
    names = (CallbackState.Name(each.state) for each in description.callbacks)
    return sorted(name.removeprefix("CALLBACK_STATE_") for name in names)


async def reach(run, states):
    await run.described(lambda description: _states(description) == states.split())
    return (await run.describe()).callbacks


def link(name):
    return {"workflow_event": {"namespace": NAMESPACE, "workflow_id": name, "run_id": name}}


def handler_error(status, error_type, **details):
    body = {"message": "no", "metadata": {"type": "nexus.HandlerError"}}
    return web.json_response(body | {"details": {"type": error_type, **details}}, status=status)


@with_receiver
async def completion_sends_the_result_and_a_link(stage, receiver):
    callback = receiver.callback(header={"X-Secret": "s"}) | {"links": [link("shared")]}
    run = await start(stage, completion_callbacks=[callback], links=[link("shared"), link("own")])
    [info] = await reach(run, "STANDBY")
    assert dict(info.callback.nexus.header) == {"x-secret": "s"}
    assert [each.workflow_event.run_id for each in (await run.events())[0].links] == ["own"]
    await run.step(c.complete(c.payloads("first", "second")))
    request = await received(stage, receiver)
    assert (request.state, request.body, request.headers["x-secret"]) == ("succeeded", "first", "s")
    assert f"/{run.run_id}/history?eventID=1&" in request.headers["nexus-link"]
    [info] = await reach(run, "SUCCEEDED")
    assert info.attempt == 1


@with_receiver
async def every_close_has_its_outcome(stage, receiver):
    async def closed(name, *commands, **fields):
        fields |= {"workflow_id": f"{stage.name}-{name}"}
        run = await start(stage, completion_callbacks=[receiver.callback(name)], **fields)
        if commands:
            await run.step(*commands)
        elif name == "terminated":
            await run.terminate(reason="a private reason")
        request = await received(stage, receiver, name)
        await reach(run, "SUCCEEDED")
        return request.state, request.body and request.body["message"]

    cause = c.failure("outer") | {"cause": c.failure("inner"), "stack_trace": "here"}
    assert await closed("empty", c.complete()) == ("succeeded", None)
    assert await closed("failed", c.fail(cause)) == ("failed", "outer")
    assert await closed("canceled", c.cancel(c.payloads(1))) == ("canceled", "operation canceled")
    assert await closed("terminated") == ("failed", "operation terminated")
    timed_out = await closed("timed-out", workflow_run_timeout=c.duration(0.2))
    assert timed_out == ("failed", "operation exceeded internal timeout")


@with_receiver
async def attaching_is_recorded_once_even_while_a_task_runs(stage, receiver):
    run = await start(stage)
    task = await run.task()
    attach = ATTACH | {"completion_callbacks": [receiver.callback()], "request_id": "attach"}
    for _ in range(2):
        await start_call(stage, **attach)
    await start_call(stage, **attach | {"request_id": "plain", "on_conflict_options": None})
    await reach(run, "STANDBY")
    await task.complete()
    await run.terminate()
    request = await received(stage, receiver)
    assert "referenceType=RequestIdReference&requestID=attach" in request.headers["nexus-link"]
    await reach(run, "SUCCEEDED")


@with_receiver
async def continuing_and_retrying_carry_them(stage, receiver):
    first = await start(stage, completion_callbacks=[receiver.callback("a")])
    await start_call(stage, completion_callbacks=[receiver.callback("b")], **ATTACH)
    await first.step(c.continue_as_new(retry_policy={"initial_interval": c.HOUR}))
    second = await first.successor("ContinuedAsNew")
    await second.until("TaskScheduled")
    await start_call(stage, completion_callbacks=[receiver.callback("c")], **ATTACH)
    await second.step(c.fail())
    third = await second.successor("Failed")
    assert len((await third.until("Started")).completion_callbacks) == 3
    await third.terminate()
    for path in "abc":
        assert third.run_id in (await received(stage, receiver, path)).headers["nexus-link"]
    await reach(first, "STANDBY STANDBY")
    await reach(second, "STANDBY STANDBY STANDBY")
    await reach(third, "SUCCEEDED SUCCEEDED SUCCEEDED")


@with_receiver
async def cron_calls_back_after_its_first_run_only(stage, receiver):
    fields = {"cron_schedule": "@every 1s", "completion_callbacks": [receiver.callback()]}
    # It is not tracked, since how far the next run gets is a matter of timing.
    first = played(stage.run(run_id=(await start_call(stage, **fields)).run_id))
    await first.step(c.complete(c.payloads(1)))
    assert (await received(stage, receiver)).body == 1
    second = await first.successor("Completed")
    assert not (await second.until("Started")).completion_callbacks
    await second.terminate()


@with_receiver
async def reset_hands_them_to_the_new_run(stage, receiver):
    base = await start_idle(stage, completion_callbacks=[receiver.callback("a")])
    await start_call(stage, completion_callbacks=[receiver.callback("b")], **ATTACH)
    run = await base.reset(4)
    await run.step(c.complete(c.payloads(1)))
    for path in "ab":
        assert (await received(stage, receiver, path)).body == 1
    await reach(base, "STANDBY STANDBY")
    await reach(run, "SUCCEEDED SUCCEEDED")

    again = await run.reset(4)
    await again.step(c.complete(c.payloads(2)))
    for path in "ab":
        assert (await received(stage, receiver, path)).body == 2
    await reach(again, "SUCCEEDED SUCCEEDED")


@with_receiver
async def reset_of_an_earlier_run_terminates_the_current_one(stage, receiver):
    first = await start_idle(stage, c.continue_as_new(), completion_callbacks=[receiver.callback()])
    second = await first.successor("ContinuedAsNew")
    await second.step()
    run = await first.reset(4)
    assert (await received(stage, receiver)).body["message"] == "operation terminated"
    await reach(second, "SUCCEEDED")
    await reach(run, "STANDBY")


@with_receiver
async def replacing_a_run_calls_back_for_it_alone(stage, receiver):
    first = await start(stage, completion_callbacks=[receiver.callback()])
    policy = "WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING"
    second = tracked(stage, (await start_call(stage, workflow_id_conflict_policy=policy)).run_id)
    assert (await received(stage, receiver)).state == "failed"
    await reach(first, "SUCCEEDED")
    await reach(second, "")


@with_receiver
async def update_with_start_takes_them(stage, receiver):
    starting = start_request(stage, completion_callbacks=[receiver.callback()])
    updating = update_request() | {"namespace": NAMESPACE}
    updating["workflow_execution"] = {"workflow_id": stage.name}
    operations = [{"start_workflow": starting}, {"update_workflow": updating}]
    call = stage.call("ExecuteMultiOperation", operations=operations)
    run = tracked(stage, "")
    task = await run.task()
    await task.complete(messages=[c.reject(task.polled.messages[0])])
    await call
    await run.terminate()
    await received(stage, receiver)
    await reach(run, "SUCCEEDED")


@with_receiver
async def a_failed_attempt_is_retried_after_a_backoff(stage, receiver):
    receiver.replies["a"] = [handler_error(500, "INTERNAL")]
    run = await start_idle(stage, c.complete(), completion_callbacks=[receiver.callback()])
    await received(stage, receiver)
    await received(stage, receiver)
    [info] = await reach(run, "SUCCEEDED")
    assert info.attempt == 2
    assert not info.HasField("last_attempt_failure")


@with_receiver
async def some_refusals_are_final(stage, receiver):
    receiver.replies["a"] = [handler_error(400, "BAD_REQUEST")]
    receiver.replies["b"] = [handler_error(500, "INTERNAL", retryableOverride=False)]
    receiver.replies["c"] = [web.Response(status=404)]
    callbacks = [*map(receiver.callback, "abc"), SYSTEM]
    run = await start_idle(stage, c.complete(), completion_callbacks=callbacks)
    for path in "abc":
        await receiver.next(path)
    infos = await reach(run, "FAILED FAILED FAILED FAILED")
    assert sorted(info.last_attempt_failure.message for info in infos) == [
        "handler error (BAD_REQUEST): invalid callback token",
        "handler error (BAD_REQUEST): no",
        "handler error (INTERNAL): no",
        "handler error (NOT_FOUND)",
    ]


@raw_scenario
async def bad_callbacks_are_refused(stage):
    def nexus(url, **fields):
        return [{"nexus": {"url": url, **fields}}]

    for callbacks, text in (
        (nexus("invalid"), "invalid url: unknown scheme"),
        (nexus("temporal://system/more"), "invalid url: unknown scheme"),
        (nexus("http://"), "invalid url: missing host"),
        (nexus("https://unlisted.test"), "invalid url: "),
        (nexus("http://127.0.0.1:1/" + "x" * 1000), "max length allowed of 1000"),
        (nexus("temporal://system", header={"a": "x" * 8192}), "max allowed size of 8192"),
        ([SYSTEM] * 33, "cannot attach more than 32 callbacks"),
        ([SYSTEM | {"links": [link("a")] * 6}] * 2, "more than 10 links"),
        ([SYSTEM | {"links": [link("")]}], "must not have an empty"),
    ):
        await start_call(stage, completion_callbacks=callbacks).refused("INVALID_ARGUMENT", text)
    await start_call(stage, completion_callbacks=[{}]).refused("UNIMPLEMENTED", "unknown callback")


@raw_scenario
async def a_run_has_room_for_32(stage):
    await start(stage, completion_callbacks=[SYSTEM] * 31)
    call = start_call(stage, completion_callbacks=[SYSTEM] * 2, **ATTACH)
    await call.refused("FAILED_PRECONDITION", "(31 callbacks already attached)")
    await start_call(stage, completion_callbacks=[SYSTEM], **ATTACH)
