"""No wake-up is lost: no open run rests behind a stream or a channel that it listens to."""

from collections.abc import AsyncIterator
from typing import TypeVar

from simulation.checkers.evidence import Evidence
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.feed_base.machine import FeedRun, Holder
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import subscriptions
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import Kind, WorkflowKey, shard_of

_RunT = TypeVar("_RunT", bound=Holder)


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for recorded in evidence.workflow_runs:
        key = recorded.key
        run = await _current(evidence, key, WorkflowRun) if recorded.is_open else None
        if run is None or not run.state.uses_feeds or run.has_task:
            continue
        for name, reading in subscriptions.TO_STREAMS.of(run).items():
            standalone = WorkflowKey(key.namespace_id, name, Kind.STREAM)
            holder = await _current(evidence, standalone, FeedRun) if reading.ticket else run
            stream = holder and STREAMS.of(holder).get(name)
            if stream and reading.consumed.to_offset < stream.info.to_offset:
                yield f"{key.workflow_id} sleeps at offset {reading.consumed.to_offset} of {name}"
        for _, listening in subscriptions.TO_CHANNELS.of(run).items():
            name = listening.channel
            standalone = WorkflowKey(key.namespace_id, name, Kind.CHANNEL)
            holder = await _current(evidence, standalone, FeedRun) if listening.ticket else run
            channel = holder and CHANNELS.of(holder).get(name)
            if channel and (
                listening.HasField("held") or listening.sequence < channel.state.sequence
            ):
                yield f"{key.workflow_id} sleeps through {channel.state.sequence} of {name}"


async def _current(evidence: Evidence, key: WorkflowKey, run_type: type[_RunT]) -> _RunT | None:
    executions = evidence.stores.executions
    shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
    current = await executions.current_run(shard_id, key)
    stored = current and await executions.load_run(shard_id, key, current.run_id)
    return run_type(key, stored.run_id, stored) if stored else None
