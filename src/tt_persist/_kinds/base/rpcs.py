"""How a subject declares the RPCs that it serves.

A subject is a class that is built from `Dependencies` and marks its handlers with `route`. By
the time a handler runs, the call has been authenticated, authorised and admitted, and
`rpc.calls.deadline` is set. The handler owns its request and may change it. It fails by raising
a `ServiceError` or letting a store's error through.
"""

import enum
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from temporalio.api.operatorservice.v1 import service_pb2 as operator_service_pb2
from temporalio.api.workflowservice.v1 import service_pb2 as workflow_service_pb2

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Caller
from tt_persist._runtime.clock import Clock
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.visibility import VisibilityReader

WORKFLOW_SERVICE = workflow_service_pb2.DESCRIPTOR.services_by_name["WorkflowService"]
OPERATOR_SERVICE = operator_service_pb2.DESCRIPTOR.services_by_name["OperatorService"]

RouteHandler = Callable[..., Awaitable[Message]]
_Handler = TypeVar("_Handler", bound=RouteHandler)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dependencies:
    visibility: VisibilityReader
    namespaces: NamespaceRegistry
    history: Caller
    matching: Caller
    clock: Clock
    limits: Limits
    new_id: Callable[[], str]
    cluster_id: str
    shard_count: int
    store_name: str = ""
    registers_on_first_use: bool = False
    """Any namespace name is valid, as on Temporal's time-skipping test server."""


class Role(enum.IntEnum):
    """Temporal's levels of permission. Each includes those below it."""

    NONE = 0
    """Any authenticated caller."""
    WORKER = 1
    """As in Temporal, no RPC settles for this: workers need `WRITER`."""
    READER = 2
    WRITER = 3
    ADMIN = 4


class Scope(enum.Enum):
    """Where the caller needs the role, and what the handler is given."""

    NAMESPACE = enum.auto()
    """`handler(namespace, request)`, for the namespace that `request.namespace` names."""
    TASK = enum.auto()
    """`handler(namespace, token, request)`, for the namespace that issued `request.task_token`."""
    NAME = enum.auto()
    """`handler(request)`: the role is needed in `request.namespace`, which need not exist."""
    CLUSTER = enum.auto()
    """`handler(request)`: the role is needed in every namespace."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    method: MethodDescriptor
    request_type: type[Message]
    handler: RouteHandler
    role: Role
    scope: Scope
    token_type: type[Message] | None = None
    long_poll: bool | Callable[[Any], bool] = False
    on_stop: Callable[[], Message] | None = None
    wants_headers: bool = False
    also_acts_in: Callable[[Any], Iterable[str]] | None = None

    @property
    def path(self) -> str:
        return f"/{self.method.containing_service.full_name}/{self.method.name}"


def route(
    name: str,
    role: Role,
    *,
    service: ServiceDescriptor = WORKFLOW_SERVICE,
    scope: Scope = Scope.NAMESPACE,
    token_type: type[Message] | None = None,
    long_poll: bool | Callable[[Any], bool] = False,
    on_stop: Callable[[], Message] | None = None,
    wants_headers: bool = False,
    also_acts_in: Callable[[Any], Iterable[str]] | None = None,
) -> Callable[[_Handler], _Handler]:
    """Mark a method as the handler of an RPC.

    `token_type` implies `Scope.TASK`. A `long_poll` (which may depend on the request) counts
    towards its own limit, and is ended when the server stops: with the reply that `on_stop`
    makes, or else with UNAVAILABLE. With `wants_headers`, a `Scope.NAMESPACE` handler gets the
    call's metadata as a third argument. `also_acts_in` finds other namespaces in a request,
    where the caller needs the same role.
    """
    method = service.methods_by_name[name]
    options = {
        "method": method,
        "request_type": GetMessageClass(method.input_type),
        "role": role,
        "scope": Scope.TASK if token_type else scope,
        "token_type": token_type,
        "long_poll": long_poll,
        "on_stop": on_stop,
        "wants_headers": wants_headers,
        "also_acts_in": also_acts_in,
    }

    def mark(handler: _Handler) -> _Handler:
        vars(handler).setdefault("routes", []).append(options)
        return handler

    return mark


def routes_of(subject: object) -> Iterator[Route]:
    for _, handler in inspect.getmembers(subject, inspect.ismethod):
        marks: list[dict[str, Any]] = getattr(handler, "routes", [])
        for options in marks:
            yield Route(handler=handler, **options)
