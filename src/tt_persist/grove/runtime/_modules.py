"""A compiled module, and the worker that serves its task queue."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice import v1 as operator
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker, WorkerDeploymentConfig

from tt_persist.grove._language.source import GroveError
from tt_persist.grove.runtime._activities import Activity, Relay
from tt_persist.grove.runtime._attempts import HEARTBEAT_INTERVAL, HeartbeatDetailsKeeper
from tt_persist.grove.runtime._checkpoint import has_another_type
from tt_persist.grove.runtime._flow import Workflow

MAX_CONCURRENT_ACTIVITIES = 100
DEFAULT_ADDRESS = "127.0.0.1:7233"
_SHUTDOWN_GRACE = timedelta(seconds=10)


@dataclass(frozen=True, kw_only=True)
class Module:
    """A compiled Grove module, which a generated file defines as `MODULE`.

    `workflows` and `activities` map the SDK's workflow classes and activity functions to their
    declarations. `operations` has the services' operations, by `service.operation`.
    """

    task_queue: str
    workflows: Mapping[type, Workflow[Any]] = field(default_factory=dict)
    activities: Mapping[Callable[..., Any], Activity[Any, Any]] = field(default_factory=dict)
    operations: Mapping[str, Activity[Any, Any]] = field(default_factory=dict)
    search_attributes: Sequence[SearchAttributeKey[Any]] = ()

    def workflow(self, name: str) -> Workflow[Any]:
        """Return the declaration of the workflow that has this Temporal type."""
        return next(each for each in self.workflows.values() if each.name == name)

    async def worker(
        self, client: Client, *, deployment_config: WorkerDeploymentConfig | None = None
    ) -> Worker:
        """Import the functions, register the search attributes, and return a worker to run.

        `deployment_config` is the SDK's, and makes it a versioned worker.
        Raises `GroveError` if a function is missing or an attribute cannot be registered.
        """
        for activity in self.activities.values():
            if activity.function:
                activity.find_function()
        try:
            for key in self.search_attributes:
                await _register(client, key)
        except RPCError as error:
            raise GroveError(f"cannot register search attributes: {error.message}") from error
        relays = not all(activity.function for activity in self.activities.values())
        return Worker(
            client,
            task_queue=self.task_queue,
            workflows=[*self.workflows, Relay] if relays else list(self.workflows),
            activities=[*self.activities, has_another_type],
            no_remote_activities=not self.activities,
            interceptors=[HeartbeatDetailsKeeper()],
            max_concurrent_activities=MAX_CONCURRENT_ACTIVITIES,
            max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL,
            graceful_shutdown_timeout=_SHUTDOWN_GRACE,
            deployment_config=deployment_config,
        )

    def main(self) -> None:
        """Serve the module until SIGINT or SIGTERM, at the server that `TEMPORAL_ADDRESS` names."""

        async def run() -> None:
            await serve([await self.worker(await connect())])

        logging.basicConfig()
        try:
            asyncio.run(run())
        except GroveError as error:
            sys.exit(f"Error: {error}")


async def _register(client: Client, key: SearchAttributeKey[Any]) -> None:
    wanted = IndexedValueType.ValueType(key.indexed_value_type.value)
    service = client.operator_service
    request = operator.ListSearchAttributesRequest(namespace=client.namespace)
    known = (await service.list_search_attributes(request)).custom_attributes
    if key.name not in known:
        adding = operator.AddSearchAttributesRequest(
            namespace=client.namespace, search_attributes={key.name: wanted}
        )
        try:
            await service.add_search_attributes(adding)
        except RPCError as error:
            if error.status != RPCStatusCode.ALREADY_EXISTS:  # Another worker may be starting.
                raise
        known = (await service.list_search_attributes(request)).custom_attributes
    if known.get(key.name, wanted) != wanted:
        theirs, ours = (
            IndexedValueType.Name(each).removeprefix("INDEXED_VALUE_TYPE_").title()
            for each in (known[key.name], wanted)
        )
        raise GroveError(f"search attribute '{key.name}' is {theirs} on the server, not {ours}")


async def connect(address: str | None = None, namespace: str | None = None) -> Client:
    """Connect to a server. What is not given comes from Temporal's own environment settings."""
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address or config.get("target_host") or DEFAULT_ADDRESS
        config["namespace"] = namespace or config.get("namespace") or "default"
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        raise GroveError(f"cannot connect to {address or 'the server'}: {error}") from error


async def serve(workers: Sequence[Worker]) -> None:
    """Run the workers until SIGINT or SIGTERM, or until one of them fails."""
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels this task instead.
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runs = [asyncio.create_task(worker.run()) for worker in workers]
    for run in runs:
        run.add_done_callback(lambda _: stopping.set())
    try:
        await stopping.wait()
    finally:
        live = [worker for worker, run in zip(workers, runs, strict=True) if not run.done()]
        await asyncio.gather(*(worker.shutdown() for worker in live))
    try:
        await asyncio.gather(*runs)
    except RuntimeError as error:
        raise GroveError(f"a worker stopped: {error}") from error
