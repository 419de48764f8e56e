"""How an RPC of the public API is declared."""

import enum
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from operator import attrgetter
from types import ModuleType
from typing import Any, Protocol, TypeVar, get_args

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from temporalio.api.operatorservice.v1 import service_pb2 as operator_service_pb2
from temporalio.api.workflowservice.v1 import service_pb2 as workflow_service_pb2

from tt_persist._api.checks import check_execution
from tt_persist._api.fields import Fields
from tt_persist._api.streams import STREAM_SERVICE
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target
from tt_persist._cluster.dependencies import Dependencies
from tt_persist._cluster.history import SERVICE as HISTORY
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.visibility import VisibilityReader

WORKFLOW_SERVICE = workflow_service_pb2.DESCRIPTOR.services_by_name["WorkflowService"]
OPERATOR_SERVICE = operator_service_pb2.DESCRIPTOR.services_by_name["OperatorService"]

_SERVICES_BY_PACKAGE = {
    each.file.package: each for each in (WORKFLOW_SERVICE, OPERATOR_SERVICE, STREAM_SERVICE)
}
_DeclaredT = TypeVar("_DeclaredT")


class Permission(enum.IntEnum):
    """The levels of access that Temporal calls roles. Each includes those below it."""

    NONE = 0
    """The level that any authenticated caller has."""
    WORKER = 1
    """A level that is enough for no RPC, as in Temporal. Workers need `WRITER`."""
    READER = 2
    WRITER = 3
    ADMIN = 4


class Scope(enum.Enum):
    """Where the caller of an RPC needs its permission."""

    NAMESPACE = enum.auto()
    """The namespace that the request or its task token names, which must exist."""
    NAME = enum.auto()
    """The name in `request.namespace`, whose namespace need not exist."""
    CLUSTER = enum.auto()
    """The cluster as a whole, which means every namespace."""


@dataclass(slots=True, kw_only=True)
class FrontendDependencies(Dependencies):
    """What the frontend can reach. Of the stores, it reads only namespaces and visibility."""

    namespaces: NamespaceRegistry
    visibility: VisibilityReader
    cluster_id: str
    shard_count: int
    store_name: str = ""
    registers_on_first_use: bool = False
    """Any namespace name is valid, as on Temporal's time-skipping test server."""
    is_serving: bool = False
    """What the health check answers. Calls are served either way."""


class CallContext(Protocol):
    """What a transport knows about a call."""

    def invocation_metadata(self) -> Iterable[tuple[str, Any]] | None:
        """Return the call's headers, with their names in lower case."""

    @property
    def expires_at(self) -> float | None:
        """The caller's deadline in the event loop's time, if it has one."""


class Call:
    """One request's context in the frontend, once it is authenticated, authorised and admitted."""

    __slots__ = ("context", "deps", "is_repeat", "limits", "namespace", "token")

    namespace: Namespace
    """The request's namespace, which the dispatcher sets only in `Scope.NAMESPACE`."""
    token: Any
    """The decoded task token, which is set only for an RPC with a `token_type`."""

    def __init__(
        self,
        deps: FrontendDependencies,
        context: CallContext | None = None,
        is_repeat: bool = False,
    ) -> None:
        self.deps, self.limits, self.context = deps, deps.limits, context
        self.is_repeat = is_repeat
        """This very request has been served before, so its fields need no second check."""

    def forward(self, rpc: "Rpc[RequestT, ResponseT]", request: RequestT) -> Awaitable[ResponseT]:
        """Send a checked request to the History host that owns its routing key."""
        name = rpc.key_of(request if rpc.token_type is None else self.token)
        return self.deps.history.call(rpc, Target(self.namespace.id, name), request)


@dataclass(eq=False)
class Rpc(Method[RequestT, ResponseT]):
    """The declaration of one RPC, from which the frontend and History both serve it.

    The frontend requires the `permission`, refuses the fields that are not built, calls `check`,
    and forwards the request by its `routing_key`. History then applies the `transition`, or calls
    the function that is marked with `handles`. Inside the server, an `Rpc` is the `Method` by which
    anyone calls that handler. An RPC that the frontend answers itself is declared with `serves`.
    """

    service: str = field(default=HISTORY, init=False)
    _: KW_ONLY
    name: str = ""
    """The RPC's name in its service. By default it is the request's, without "Request"."""
    public_service: ServiceDescriptor | None = None
    """The RPC's service. By default it is the one in the request's package."""
    permission: Permission
    scope: Scope = Scope.NAMESPACE
    also_acts_in: Callable[[RequestT], Iterable[str]] | None = None
    """Finds other namespaces in a request, where the caller needs the same permission."""
    calls_endpoints: Callable[[RequestT], Iterable[str]] | None = None
    """Finds the Nexus endpoints in a request, which the caller must be allowed to call."""
    read: str = ""
    """The fields that are read, besides the namespace, token and `execution`. See `Fields`."""
    harmless: str = ""
    refused: Mapping[str, str] | None = None
    allow_empty: bool = False
    token_type: type[Message] | None = None
    """The message in `request.task_token`, which then holds the routing key."""
    routing_key: str | Callable[[RequestT], str] = ""
    """The ID by which History finds the shard and locks the run: its dotted path, or a getter."""
    run_id: str | Callable[[RequestT], str] = ""
    """The path or getter of the run's ID. Without one, the token's or the current run is loaded."""
    execution: str = ""
    """The request's `WorkflowExecution` field. It is checked, and gives the two IDs above."""
    check: Callable[[Call, RequestT], object] | None = None
    """Refuses a request that is wrong whatever the run's state, and fills in its defaults."""
    serve: Callable[[Call, RequestT], Awaitable[ResponseT]] | None = None
    """Answers in the frontend, for an RPC that is more than one call to History."""
    transition: (
        Callable[[Any, RequestT], ResponseT | None]
        | Callable[[Any, Any, RequestT], ResponseT | None]
        | None
    ) = None
    """A function of the run, any token, and the request. It returns None for an empty response."""
    long_poll: bool | Callable[[RequestT], bool] = False
    """A long poll counts towards a limit of its own, and is ended when the server stops."""
    on_stop: Callable[[], ResponseT] | None = None
    """Makes the reply to a long poll that is ended. Without it the status is UNAVAILABLE."""
    is_repeated: bool = False
    """Clients send the same bytes again and again, so later calls share a request that succeeded.

    `serve` may fill in its defaults, and must change nothing else. See `Call.is_repeat`.
    """

    def __post_init__(self) -> None:
        self.name = self.name or self.request_type.__name__.removesuffix("Request")
        package = self.request_type.DESCRIPTOR.file.package
        service = self.public_service or _SERVICES_BY_PACKAGE[package]
        self.descriptor = service.methods_by_name[self.name]
        self.path = f"/{service.full_name}/{self.name}"
        read = f"{self.execution} {self.read}"
        self.fields = Fields(read, self.harmless, self.refused, allow_empty=self.allow_empty)
        if self.execution:
            self.routing_key = f"{self.execution}.workflow_id"
            self.run_id = self.run_id or f"{self.execution}.run_id"
        key = self.routing_key
        self.key_of: Callable[[Any], str] = attrgetter(key) if isinstance(key, str) else key
        assert self.routing_key or self.serve, f"nothing answers {self.name}"

    def validate(self, call: Call, request: RequestT) -> None:
        """Refuse the fields that are not built, then check the `execution`, then call `check`."""
        if self.refused:
            self.fields.check(request)
        if self.execution:
            check_execution(request, self.execution, call.limits)
        if self.check is not None:
            self.check(call, request)


AnyRpc = Rpc[Any, Any]


def serves(
    permission: Permission, **options: Any
) -> Callable[[Callable[[Call, RequestT], Awaitable[ResponseT]]], Rpc[RequestT, ResponseT]]:
    """Turn `serve(call, request)` into the `Rpc` for the message types in its annotations.

    One that ends by calling another role returns that call's `Awaitable` instead of awaiting it,
    so that it is not resumed each time the call is.
    """

    def declare(serve: Callable[[Call, Any], Awaitable[Any]]) -> AnyRpc:
        _, request_type, returned = serve.__annotations__.values()
        (response_type,) = get_args(returned) or (returned,)
        return Rpc(request_type, response_type, permission=permission, serve=serve, **options)

    return declare


def declared_in(sort: type[_DeclaredT], *modules: ModuleType) -> list[_DeclaredT]:
    """Collect the modules' `Rpc`s or `KindHandler`s, so that adding one needs no second edit."""
    return [each for module in modules for each in vars(module).values() if isinstance(each, sort)]
