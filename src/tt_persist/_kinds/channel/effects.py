"""History's handlers for the RPCs on a channel, whichever run holds it."""

import copy
from collections.abc import Callable
from typing import Any

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import KindHandler, handles
from tt_persist._kinds.channel import api
from tt_persist._kinds.channel.machine import channels, standalone
from tt_persist._kinds.channel.machine.standalone import ChannelRun
from tt_persist._kinds.feed_base.effects import open_holder, watch
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_Transition = Callable[[Any, Any], Any]


def _applying(rpc: Method[Any, Any], if_alone: _Transition, if_linked: _Transition) -> KindHandler:
    """Make the handler of an RPC that is one transition: `if_linked` in a workflow's run."""

    async def serve(engine: Engine, target: Target, request: Any) -> Any:
        async with open_holder(engine, ChannelRun, target, request.execution) as (session, run):
            if not isinstance(run, WorkflowRun):
                return await session.apply(run, if_alone, request)
            request = copy.deepcopy(request)  # A handler must not change its caller's message.
            request.execution.CopyFrom(on_workflow.as_owner(run))
            return await session.apply(run, if_linked, request)

    return KindHandler(rpc, serve)


notify = _applying(api.NOTIFY, standalone.notify, on_workflow.notify)
register = _applying(api.REGISTER, channels.register, on_workflow.register)
unregister = _applying(api.UNREGISTER, channels.unregister, channels.unregister)
describe = _applying(api.DESCRIBE, channels.describe, channels.describe)


@handles(api.POLL)
async def poll(
    engine: Engine, target: Target, request: wire.PollChannelRequest
) -> wire.PollChannelResponse:
    async with open_holder(engine, ChannelRun, target, request.execution) as (session, first):
        after = await session.apply(first, channels.acknowledge, request)
        async for run in watch(session, first, wait=request.wait):
            response = channels.poll(run, request.channel, after, request.max_notifications)
            if response.notifications:
                break
            if request.wait and isinstance(run, WorkflowRun):
                run.require_open()
        return response


@handles(api.FIND_OWNER_RUN)
async def find_owner_run(engine: Engine, target: Target, request: RunReference) -> RunReference:
    async with engine.open(WorkflowRun, target) as session:
        return RunReference(run_id=(await session.load(request.run_id)).run_id)
