"""Recording the requests that the SDK's client builds, instead of sending them."""

import os
import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client, Interceptor
from temporalio.converter import DataConverter
from temporalio.service import ConnectConfig, ServiceClient

from tt_persist._api.limits import MIB
from tt_persist._api.outbox import addressee
from tt_persist._api.outbox_pb2 import OutboxRequest
from tt_persist.outbox import target_of

MAX_REQUEST_BYTES = 4 * MIB


class NewRow(NamedTuple):
    """A request to insert into the outbox, under the target that keeps it in order."""

    target: bytes
    request: bytes


class Recorder:
    """A stand-in for the client's connection to a server, which keeps each request as a row."""

    def __init__(
        self, namespace: str, data_converter: DataConverter, interceptors: Sequence[Interceptor]
    ) -> None:
        self.rows: list[NewRow] = []
        self.workflow_service = self
        self.config = ConnectConfig("", identity=f"{os.getpid()}@{socket.gethostname()}")
        self.client = Client(
            cast(ServiceClient, self),
            namespace=namespace,
            data_converter=data_converter,
            interceptors=interceptors,
        )

    async def start_workflow_execution(
        self, request: api.StartWorkflowExecutionRequest, **_: Any
    ) -> api.StartWorkflowExecutionResponse:
        self._keep(OutboxRequest(start=request))
        return api.StartWorkflowExecutionResponse()

    async def signal_workflow_execution(
        self, request: api.SignalWorkflowExecutionRequest, **_: Any
    ) -> api.SignalWorkflowExecutionResponse:
        self._keep(OutboxRequest(signal=request))
        return api.SignalWorkflowExecutionResponse()

    async def signal_with_start_workflow_execution(
        self, request: api.SignalWithStartWorkflowExecutionRequest, **_: Any
    ) -> api.SignalWithStartWorkflowExecutionResponse:
        self._keep(OutboxRequest(signal_with_start=request))
        return api.SignalWithStartWorkflowExecutionResponse()

    def _keep(self, request: OutboxRequest) -> None:
        namespace, workflow_id = addressee(request)
        if not workflow_id:
            raise ValueError("the workflow ID is empty")
        request.made_at_ns = time.time_ns()
        data = request.SerializeToString()
        if (size := len(data)) > MAX_REQUEST_BYTES:
            raise ValueError(f"a request of {size} bytes is over the limit of {MAX_REQUEST_BYTES}")
        self.rows.append(NewRow(target_of(namespace, workflow_id), data))
