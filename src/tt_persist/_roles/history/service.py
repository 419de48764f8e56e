"""One History host, which serves the RPCs of whatever kinds of run it is given."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from tt_persist._api.tokens import decode_task_token
from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Handler, Method, Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.base.rpcs import Rpc
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.engine import HistoryEngine


class HistoryService(HistoryEngine):
    """The History role: `handlers` answers internal calls for the shards that it is assigned."""

    def __init__(self, deps: HistoryDependencies, kinds: Mapping[int, KindSpec[Any]]) -> None:
        super().__init__(deps, kinds)
        self.handlers: dict[Method[Any, Any], Handler] = {methods.PURGE_RUN: self._purge}
        for kind in kinds.values():
            for rpc in kind.rpcs:
                if rpc.transition is not None:
                    self.handlers[rpc] = _transition_handler(self, kind.run_type, rpc)
            for method, serve in kind.handlers:
                self.handlers[method] = partial(serve, self)

    async def _purge(self, target: Target, request: RunReference) -> Empty:
        kind = self.kinds[request.kind]
        async with self.open(kind.run_type, target) as session:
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
            token = decode_task_token(token_type, request.task_token)
            arguments, run_id = [token, request], token.run_id
        async with engine.open(run_type, target) as session:
            response = await session.apply(await session.load(run_id), transition, *arguments)
        return rpc.response_type() if response is None else response

    return serve
