"""History's handlers for the RPCs on a channel, whichever run holds it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.activity.machine import linked as on_activity
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import KindHandler, handles
from tt_persist._kinds.channel import api
from tt_persist._kinds.channel.machine import channels, standalone
from tt_persist._kinds.channel.machine.standalone import ChannelRun
from tt_persist._kinds.feed_base.effects import open_holder, watch
from tt_persist._kinds.workflow.components.streams import requests as on_workflow
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import Kind

_Transition = Callable[[Any, Any], Any]


def _applying(
    rpc: Method[Any, Any], transition: _Transition, if_linked: Mapping[int, _Transition]
) -> KindHandler:
    """Make the handler of an RPC that is one transition, which may differ by the owner's kind."""

    async def serve(engine: Engine, target: Target, request: Any) -> Any:
        async with open_holder(engine, ChannelRun, target, request.execution) as (session, run):
            if not isinstance(run, ChannelRun):
                request = copy.deepcopy(request)  # A handler must not change its caller's message.
                request.execution.run_id = run.run_id
            return await session.apply(run, if_linked.get(run.kind, transition), request)

    return KindHandler(rpc, serve)


notify = _applying(
    api.NOTIFY,
    standalone.notify,
    {Kind.WORKFLOW: on_workflow.notify, Kind.ACTIVITY: on_activity.notify},
)
register = _applying(
    api.REGISTER,
    channels.register,
    {Kind.WORKFLOW: on_workflow.register, Kind.ACTIVITY: on_activity.register},
)
unregister = _applying(api.UNREGISTER, channels.unregister, {})
describe = _applying(api.DESCRIBE, channels.describe, {})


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
            if request.wait and not isinstance(run, ChannelRun):
                run.require_open()
        return response


@handles(api.FIND_OWNER_RUN)
async def find_owner_run(engine: Engine, target: Target, request: RunReference) -> RunReference:
    async with engine.open(WorkflowRun, target) as session:
        return RunReference(run_id=(await session.load(request.run_id)).run_id)
