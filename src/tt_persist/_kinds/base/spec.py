"""The specification of a kind of run, which is all that the rest of the server knows of it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from google.protobuf.message import Message

from tt_persist._api.tokens import decode_task_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target
from tt_persist._cluster.reservations import Reservation
from tt_persist._kinds.base.engine import Engine, HistoryDependencies, RunT, Session, Shard
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.rpcs import Rpc
from tt_persist._kinds.base.run import Run
from tt_persist.execution import ExecutionStore, WorkflowKey
from tt_persist.visibility import VisibilityRecord

_Serve = Callable[[Engine, Target, RequestT], Awaitable[ResponseT]]


class KindHandler(NamedTuple):
    """The function with which History serves a method that is more than one transition."""

    method: Method[Any, Any]
    serve: _Serve[Any, Any]


def handles(
    method: Method[RequestT, ResponseT],
) -> Callable[[_Serve[RequestT, ResponseT]], KindHandler]:
    """Mark `serve(engine, target, request)` as History's handler of the method."""
    return lambda serve: KindHandler(method, serve)


def handles_report(
    method: Method[RequestT, ResponseT],
    run_type: type[RunT],
    transition: Callable[[RunT, ActivityTaskToken, RequestT], ResponseT],
) -> KindHandler:
    """Make the handler that applies a report on an activity to the run that its token names."""

    async def serve(engine: Engine, target: Target, request: Any) -> ResponseT:
        token = decode_task_token(ActivityTaskToken, request.task_token)
        async with engine.open(run_type, target) as session:
            return await session.apply(await session.load(token.run_id), transition, token, request)

    return KindHandler(method, serve)


class Handover(NamedTuple):
    """A task that a commit starts for a reserved poller, which gets the response afterwards."""

    reservation: Reservation
    response: Message
    complete: Callable[[Session[Any]], Awaitable[None]] | None = None
    """Adds to the response what can be read only after the commit."""


class OwedTask(NamedTuple):
    """A transfer task that must be stored for `run`, or some pending work would wait for ever."""

    run: Run[Any]
    intent: Message


LabelledBatch = tuple[dict[str, object], bytes]
"""A serialised batch of records, after the fields with which a snapshot says where it belongs."""


class RecordLog(NamedTuple):
    """Records that a run keeps in the store beside its history, under one stream UID."""

    stream_uid: str
    name: str
    """What a finding calls the log, unless this is empty."""
    batch_type: type[Message]
    batches: AsyncIterator[LabelledBatch]
    """The records. Reading them raises `CorruptData` where some are missing or damaged."""
    needs_history: bool = False
    """The batches are found through the history, and so cannot be checked if that is damaged."""


async def _nothing_owed(run: Run[Any], executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    return
    yield


def identity_by_bytes(intent: Message) -> str:
    """Return the `task_identity` of an intent whose work only an equal intent does."""
    return intent.SerializeToString(deterministic=True).hex()


def _remove(run: Run[Any]) -> None:
    run.delete = True


@dataclass(frozen=True, kw_only=True)
class KindSpec(Generic[RunT]):
    """Everything that the frontend, History and `db check` need of one kind of run."""

    run_type: type[RunT]
    collections: Sequence[Collection[Any]] = ()
    rpcs: Sequence[Rpc[Any, Any]] = ()
    handlers: Sequence[KindHandler] = ()

    # Transitions that the engine applies on its own.
    wake: Callable[[RunT], None]
    """Runs when the run's timer fires, and asks for the next one with `wake_by`."""
    finish: Callable[[RunT], None] | None = None
    """Runs at the end of every transition."""
    delete: Callable[[RunT], None] = _remove
    """Removes the run, open or closed, and tells any runs that wait for it."""
    terminate: Callable[[RunT, str], None] | None = None
    """Closes an open run that cannot go on, given the reason."""

    # Effects, which the engine runs outside transitions.
    intent_type: type[Message] | None = None
    deliver: Callable[[Engine, WorkflowKey, str, Any], Awaitable[None]] | None = None
    """Carries out a run's intent. It is repeated until it returns, and sometimes after."""
    start_reserved: Callable[[HistoryDependencies, RunT, list[Handover]], None] | None = None
    """Just before a commit, replaces intents with starts for the pollers that it can reserve."""
    answer: Callable[[Shard, RunT, Hashable], Awaitable[object]] | None = None
    """Finds out what a transition has asked with `step.ask`."""
    visibility_record: Callable[[RunT], VisibilityRecord] | None = None
    """Describes the run to the visibility store. Without it, the kind is not listed."""

    # What `db check` needs to find lost tasks and restore them.
    owed_tasks: Callable[[RunT, ExecutionStore], AsyncIterator[OwedTask]] = _nothing_owed
    """Derives from stored state the transfer tasks on which the run's pending work depends."""
    task_identity: Callable[[Any], str] = identity_by_bytes
    """Gives two intents of one run the same text if either does the other's work."""
    also_serves: Callable[[Any], str] | None = None
    """Names another run, if any, whose owed task this intent can stand in for."""
    record_logs: Callable[[RunT, ExecutionStore, int], Iterable[RecordLog]] = lambda *_: ()
    """Lists, for checks and snapshots, the records that go when the run does. Takes its shard."""

    def __post_init__(self) -> None:
        letters = [collection.letter for collection in self.collections]
        assert len(set(letters)) == len(letters), f"two collections share a letter: {letters}"
