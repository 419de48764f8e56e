"""One History host, which serves the RPCs of whatever kinds of run it is given."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from tt_persist._api.tokens import decode_token
from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Handler, Method, Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.base.rpcs import Rpc
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.controller import ShardController
from tt_persist.execution import ShardLease


class HistoryService:
    """The History role: `handlers` answers internal calls for the shards that it is assigned."""

    def __init__(self, deps: HistoryDependencies, kinds: Mapping[int, KindSpec[Any]]) -> None:
        self._shards = engine = ShardController(deps, kinds)
        self.handlers: dict[Method[Any, Any], Handler] = {methods.PURGE_RUN: self._purge}
        for kind in kinds.values():
            for rpc in kind.rpcs:
                if rpc.transition is not None:
                    self.handlers[rpc] = _transition_handler(engine, kind.run_type, rpc)
            for method, serve in kind.handlers:
                self.handlers[method] = partial(serve, engine)

    def assign(self, owner_of: Callable[[int], str | None]) -> None:
        """Take and hand over shards, in the background, as membership now says."""
        self._shards.assign(owner_of)

    def observe(self, leases: Sequence[ShardLease]) -> None:
        """Learn of leases that were taken while this host wrote nothing."""
        self._shards.observe(leases)

    async def ready(self) -> None:
        await self._shards.ready()

    async def stop(self) -> None:
        await self._shards.stop()

    async def _purge(self, target: Target, request: RunReference) -> Empty:
        kind = self._shards.kinds[request.kind]
        async with self._shards.open(kind.run_type, target) as session:
            await session.apply(await session.load(request.run_id), kind.delete)
        return Empty()


def _transition_handler(engine: Engine, run_type: type[Run[Any]], rpc: Rpc[Any, Any]) -> Handler:
    """Make the handler of an RPC that is one transition: lock, load, apply, commit."""
    transition: Callable[..., Message | None] | None = rpc.transition
    assert transition is not None
    token_type, named = rpc.token_type, rpc.run_id
    run_id_of = attrgetter(named) if named and isinstance(named, str) else named

    async def serve(target: Target, request: Any) -> Message:
        if token_type is None:
            arguments, run_id = [request], run_id_of(request) if run_id_of else ""
        else:
            token: Any = decode_token(token_type, request.task_token)
            arguments, run_id = [token, request], token.run_id
        async with engine.open(run_type, target) as session:
            response = await session.apply(await session.load(run_id), transition, *arguments)
        return rpc.response_type() if response is None else response

    return serve
