"""The vocabulary of internal calls, the same in one process and between many."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from google.protobuf.message import Message

from tt_persist.ownership._errors import WrongOwner as WrongOwner

RequestT = TypeVar("RequestT", bound=Message)
ResponseT = TypeVar("ResponseT", bound=Message)


class Target(NamedTuple):
    """What a call is for: a workflow ID in History, or a task queue partition in Matching."""

    namespace_id: str
    name: str


@dataclass(eq=False)
class Method(Generic[RequestT, ResponseT]):
    """One method that a role serves to the other roles."""

    service: str
    name: str
    request_type: type[RequestT]
    response_type: type[ResponseT]


Handler = Callable[[Target, Any], Awaitable[Any]]
Handlers = Mapping[Method[Any, Any], Handler]


class Caller(Protocol):
    """A client that finds the target's owner.

    In one process messages are not copied: a handler must not change its request, and gives
    its response away. Failures are `ServiceError`s. Cancelling the call cancels the handler.
    """

    async def call(
        self, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT: ...

    async def call_host(
        self, address: str, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT:
        """Call one host, whether or not it owns the target, and make no second attempt."""
