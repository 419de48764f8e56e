"""Temporal's own command line, run against tt-persist, and a workflow to use it on."""

import asyncio
import json
import os
import re
import subprocess
from datetime import timedelta

from temporalio import workflow
from temporalio.runtime import Runtime, TelemetryConfig

from differential.peer import temporal_cli
from tests.rpc.waiting import eventually

QUEUE = "tills"
TAB = ("--type", "Tab", "--task-queue", QUEUE)
# A worker may skip its first heartbeat, and by default the next is a minute later.
RUNTIME = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=1))


@workflow.defn
class Tab:
    def __init__(self):
        self._total = 0
        self._closed = False

    @workflow.run
    async def run(self):
        await workflow.wait_condition(lambda: self._closed)
        return self._total

    @workflow.update
    def add(self, amount):
        self._total += amount
        return self._total

    @workflow.signal
    def close(self):
        self._closed = True

    @workflow.query
    def total(self):
        return self._total


class Temporal:
    def __init__(self, client, home):
        self.client = client
        # None of the user's own profiles or settings.
        self._environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TZ": "UTC"}

    async def run(self, command, *arguments):
        """`command` is split at spaces; `arguments` are passed as they are."""
        address = self.client.service_client.config.target_host
        return await asyncio.to_thread(
            subprocess.run,
            [temporal_cli(), *command.split(), *arguments, "--address", address],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )

    async def text(self, command, *arguments, status=0):
        done = await self.run(command, *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    async def json(self, command, *arguments):
        return json.loads(await self.text(command, *arguments, "--output=json"))

    async def counted(self, query, count):
        """Waits for search to catch up."""

        async def is_reached():
            return (await self.client.count_workflows(query)).count == count

        await eventually(is_reached)

    async def open_tabs(self, *ids):
        for workflow_id in ids:
            await self.client.start_workflow(Tab.run, id=workflow_id, task_queue=QUEUE)
        await self.counted(f"WorkflowId IN ({','.join(map(repr, ids))})", len(ids))

    async def batch(self, command, query):
        started = await self.text(command, "--query", query, "--reason=closing time", "--yes")
        return re.search(r"Started batch for job ID: (\S+)", started)[1]
