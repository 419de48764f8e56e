"""A Nexus caller over HTTP and a Nexus worker, both played by hand."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from yarl import URL

from tests.scenarios.stage import NAMESPACE, Stage

WHOLE_FAILURES = {"Temporal-Nexus-Failure-Support": "true"}
_TIMEOUTS = ("request-timeout", "Request-Timeout", "operation-timeout")


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: Any
    """A JSON body is parsed."""


def queue_path(stage, namespace=NAMESPACE):
    return f"/namespaces/{namespace}/task-queues/{quote(stage.name, safe='')}/nexus-services"


async def exchange(url, body=b"", headers=None, method="POST"):
    async with (
        aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session,
        session.request(method, URL(url, encoded=True), data=body, headers=headers) as response,
    ):
        content = await response.read()
    kept = {
        name.lower(): ", ".join(response.headers.getall(name))
        for name in sorted(response.headers, key=str.lower)
        if name.lower() not in ("date", "server", "content-length", "connection", "vary")
    }
    if kept.get("content-type") == "application/json":
        content = json.loads(content, object_hook=_without_repetition)
    return Reply(response.status, kept, content)


def _without_repetition(value):
    """Sorts keys, and drops an empty message and the copy of a cause that Temporal also sends."""
    if isinstance(details := value.get("details"), dict) and "cause" in value:
        details.pop("cause", None)
    return {key: value[key] for key in sorted(value) if (key, value[key]) != ("message", "")}


class Posted:
    """A request in flight. Its reply enters the transcript when it is awaited."""

    def __init__(self, stage, path, *arguments, **options):
        self._stage = stage
        self.unrecorded = asyncio.ensure_future(
            exchange(stage.http_url + path, *arguments, **options)
        )

    def __await__(self):
        reply = yield from self.unrecorded.__await__()
        return self._stage.note("reply", reply)

    async def refused(self, status, error_type, text=""):
        """Compares no more than the status and the type, since we name causes more closely."""
        reply = await self.unrecorded
        assert (reply.status, reply.body["details"]["type"]) == (status, error_type), reply
        assert text in reply.body["message"], reply
        return self._stage.note("refusal", (reply.status, reply.headers, reply.body["details"]))


def post(stage, path="/shop/pay", body=b"", headers=None, **options):
    return Posted(stage, queue_path(stage) + path, body, headers, **options)


@dataclass
class NexusTask:
    stage: Stage
    token: bytes
    request: Any
    timeouts: dict[str, str]

    def complete(self, namespace=NAMESPACE, **response):
        fields = {"namespace": namespace, "task_token": self.token, "response": response}
        return self.stage.call("RespondNexusTaskCompleted", **fields)

    def started(self, **variant):
        return self.complete(start_operation=variant)

    def fail(self, **fields):
        return self.stage.call("RespondNexusTaskFailed", task_token=self.token, **fields)


async def take(stage, **fields):
    poll = stage.call("PollNexusTaskQueue", task_queue={"name": stage.name}, **fields)
    task = await poll.unrecorded
    timeouts = {
        name: task.request.header.pop(name) for name in _TIMEOUTS if name in task.request.header
    }
    stage.note("timeouts", sorted(timeouts))
    return NexusTask(stage, task.task_token, stage.note("task", task.request), timeouts)
