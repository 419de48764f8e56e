"""A wire tap: internal calls as readable proto3 JSON between named hosts."""

import asyncio
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from google.protobuf.json_format import Error, MessageToDict
from google.protobuf.message import Message
from temporalio.api.enums.v1 import TaskQueueType

from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.matching_pb2 import VersionDirective
from tt_persist._cluster.nexus_pb2 import EndpointTable
from tt_persist._cluster.reservations import Reservation, Reserver
from tt_persist._cluster.transport import Transport, TransportWrapper


class Frame(NamedTuple):
    """One step of an internal call to History or Matching, as a `tap` function is given it.

    `source` is always the caller. `target` has the `namespace_id` and the `name` that routed it.
    """

    call_id: int
    kind: Literal["request", "response", "error", "cancel"]
    source: str
    destination: str
    method: str
    target: Target
    body: dict[str, Any]

    def __str__(self) -> str:
        arrow = "->" if self.kind in ("request", "cancel") else "<-"
        return (
            f"#{self.call_id} {self.source} {arrow} {self.destination} {self.method} "
            f"{json.dumps(self.target.name)} {self.kind} {json.dumps(self.body)}"
        )


class TappedTransport(TransportWrapper):
    """A transport that shows every step of every call to a callback."""

    def __init__(self, inner: Transport, tap: Callable[[Frame], None]) -> None:
        super().__init__(inner)
        self._tap = tap
        self._call_ids = itertools.count(1)

    def link(self, source: str, host: Reserver) -> Reserver:
        return _TappedReserver(source, super().link(source, host), self._tap, self._call_ids)

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        body = _as_json(request)
        sent = Frame(next(self._call_ids), "request", source, address, method.name, target, body)
        self._tap(sent)
        try:
            response = await super().send(source, address, method, target, request)
        except asyncio.CancelledError:
            self._tap(sent._replace(kind="cancel", body={}))
            raise
        except Exception as error:
            body = {"error": type(error).__name__, "message": str(error)}
            self._tap(sent._replace(kind="error", body=body))
            raise
        self._tap(sent._replace(kind="response", body=_as_json(response)))
        return response


class _TappedReserver:
    """A Matching host that shows each reservation which it grants as a call."""

    def __init__(
        self, source: str, host: Reserver, tap: Callable[[Frame], None], call_ids: Iterator[int]
    ) -> None:
        self._source, self._host, self._tap, self._call_ids = source, host, tap, call_ids
        self.address = host.address

    def reserve(
        self,
        queue: Target,
        task_type: int,
        priority: int,
        *,
        sticky: bool,
        workflow_id: str,
        directive: VersionDirective,
    ) -> Reservation | None:
        reservation = self._host.reserve(
            queue, task_type, priority, sticky=sticky, workflow_id=workflow_id, directive=directive
        )
        if reservation is not None:
            body = {"taskType": TaskQueueType.Name(task_type), "priority": priority}  # type: ignore[arg-type]
            hosts = self._source, self.address
            sent = Frame(next(self._call_ids), "request", *hosts, "ReservePoller", queue, body)
            self._tap(sent)
            self._tap(sent._replace(kind="response", body=_as_json(reservation.start)))
        return reservation


def _as_json(message: Message) -> dict[str, Any]:
    """Convert a message without ever failing its call: some valid ones have no JSON form."""
    try:
        body = MessageToDict(message)
    except (Error, TypeError, ValueError) as error:
        return {"unprintable": str(error)}
    if isinstance(message, EndpointTable):
        body.pop("signingKey", None)
    return body
