"""A cluster with a client, and workflow tasks answered by hand."""

import contextlib
import uuid

import pytest
from temporalio.api.testservice.v1 import SleepRequest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.service import RPCError

from tests.cluster.wired import WiredCluster
from tests.scenarios import commands
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.execution import shard_of
from tt_persist.streams import StreamClient


def command(*bodies, quiet=True, **fields):
    name = feed_signals.as_json(wire.StreamCommand(quiet=quiet, **fields))
    arguments = commands.payloads(*bodies)
    return commands.signal_external(feed_signals.ADDRESS, signal_name=name, input=arguments)


def append(stream, *bodies, **fields):
    return command(*bodies, append_stream_records={"stream_name": stream, **fields})


def subscribe(stream, **fields):
    return command(subscribe_stream={"stream_name_or_id": stream, **fields})


def listen(channel, **fields):
    return command(subscribe_notification_channel={"channel": channel, **fields})


def stop_listening(channel):
    return command(unsubscribe_notification_channel={"channel": channel})


def stream_events(events, field):
    found = filter(None, map(feed_signals.stream_event_of, events))
    return [getattr(each, field) for each in found if each.HasField(field)]


def task_failures(events):
    field = "workflow_task_failed_event_attributes"
    return [getattr(event, field) for event in events if event.HasField(field)]


def records(*texts):
    return [{"body": commands.payload(text)} for text in texts]


async def send(stage, texts, **fields):
    fields = {"stream": "s", "producer_id": "p", "attempt": 1} | fields
    return await stage.call("AppendStream", records=records(*texts), **fields)


async def values(records):
    return [record.value async for record in records]


async def refusal(call):
    with pytest.raises(RPCError) as caught:
        await call
    return caught.value.status.name, caught.value.message


class Stage:
    def __init__(self, cluster, client, streams):
        self.cluster, self.client, self.streams = cluster, client, streams
        self.service = client.workflow_service

    async def call(self, method, **fields):
        """An RPC of the stream service, as any language would make it."""
        rpc = wire.DESCRIPTOR.services_by_name["StreamService"].methods_by_name[method]
        request, response = (getattr(wire, each.name) for each in (rpc.input_type, rpc.output_type))
        return await self.streams._connection.call(request(**fields), response)

    async def start(self, name, *first_commands):
        """A workflow, on a queue of its own name, whose first task issues these commands."""
        handle = await self.client.start_workflow("ByHand", id=name, task_queue=name)
        await self.answer(await self.poll(name), *first_commands)
        return handle

    async def poll(self, name):
        return await self.service.poll_workflow_task_queue(
            api.PollWorkflowTaskQueueRequest(namespace="default", task_queue={"name": name})
        )

    async def answer(self, task, *issued, **fields):
        return await self.service.respond_workflow_task_completed(
            api.RespondWorkflowTaskCompletedRequest(
                namespace="default", task_token=task.task_token, commands=issued, **fields
            )
        )

    async def events(self, name):
        return (await self.client.get_workflow_handle(name).fetch_history()).events

    async def has_task(self, name):
        described = await self.client.get_workflow_handle(name).describe()
        return described.raw_description.HasField("pending_workflow_task")

    async def reset(self, name, event_id, run_id=""):
        await self.service.reset_workflow_execution(
            api.ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution={"workflow_id": name, "run_id": run_id},
                workflow_task_finish_event_id=event_id,
                request_id=str(uuid.uuid4()),
            )
        )

    async def skip(self, duration):
        request = SleepRequest(duration=duration)
        await self.client.test_service.unlock_time_skipping_with_sleep(request)

    def shard_id(self, name):
        return shard_of(self.cluster.namespace.id, name, self.cluster.stores.executions.shard_count)

    async def stored_ranges(self, holder_id, stream_uid):
        executions, everything = self.cluster.stores.executions, 1 << 60
        rows = await executions.read_stream(
            self.shard_id(holder_id), stream_uid, 0, everything, everything
        )
        return [row[:2] for row in rows]


@contextlib.asynccontextmanager
async def running(database="memory://", *, converter=DataConverter.default, **options):
    async with WiredCluster(database, shards=4, **options) as cluster:
        client = await Client.connect(cluster.address, data_converter=converter)
        async with StreamClient(client) as streams:
            yield Stage(cluster, client, streams)
