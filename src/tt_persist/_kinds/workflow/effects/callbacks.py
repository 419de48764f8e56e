"""The delivery of completion callbacks, to a URL or to a Nexus operation of this cluster."""

import copy
import logging
from collections.abc import Hashable
from functools import partial

from temporalio.api.common.v1 import Callback
from temporalio.api.failure.v1 import Failure

from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.limits import MIB
from tt_persist._api.nexus import failures
from tt_persist._cluster import nexus_wire
from tt_persist._cluster.nexus import CALLBACK_TOKEN_HEADER, complete_operation
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.workflow.callbacks_pb2 import LastCallbacks
from tt_persist._kinds.workflow.components import callbacks
from tt_persist._kinds.workflow.components.callbacks import Attempt, Setback
from tt_persist._kinds.workflow.effects.applying import apply_if_found
from tt_persist._outbound.client import CallFailed
from tt_persist._outbound.detached import Work
from tt_persist._outbound.urls import parse_url
from tt_persist.execution import WorkflowKey

_TIMEOUT_SECONDS = 10
_MAX_REPLY_BYTES = MIB
_MAX_LOGGED_CHARACTERS = 500
_log = logging.getLogger(__name__)


async def call_back(engine: Engine, key: WorkflowKey, run_id: str, callback_key: int) -> None:
    """Make a callback's scheduled attempt. The transfer task does not wait for a URL."""
    found = await apply_if_found(engine, key, run_id, callbacks.scheduled, callback_key)
    if found is None:
        return
    attempt, callback = found
    work = partial(_make_attempt, engine, key, run_id, attempt)
    await _launch(engine, callback, (run_id, attempt), work)


async def call_back_last(engine: Engine, _: WorkflowKey, run_id: str, last: LastCallbacks) -> None:
    """Call back for a run that is gone. With nowhere to keep a backoff, a URL gets one call."""
    share_bytes = last.ByteSize() // len(last.owed)
    for number, owed in enumerate(last.owed):
        work = partial(_send_last, engine, owed, last.outcome)
        if not await _launch(engine, owed.callback, (run_id, number), work, share_bytes):
            _give_up(owed, "the host had no room for the call")


async def _launch(
    engine: Engine, callback: Callback.Nexus, name: Hashable, work: Work, size_bytes: int = 0
) -> bool:
    """Do an internal callback's work, or leave a URL's to its turn. Say whether it found room."""
    if callbacks.is_internal(callback):
        await work()
        return True
    return engine.deps.detached.start(parse_url(callback.url).origin, name, work, size_bytes)


async def _make_attempt(engine: Engine, key: WorkflowKey, run_id: str, attempt: Attempt) -> None:
    if found := await apply_if_found(engine, key, run_id, callbacks.to_send, attempt):
        setback = await _send(engine, *found)
        await apply_if_found(engine, key, run_id, callbacks.record, attempt, setback)


async def _send_last(
    engine: Engine, owed: LastCallbacks.Owed, outcome: CompleteOperationRequest
) -> None:
    completion = copy.deepcopy(outcome)
    completion.links.append(owed.link)
    setback = await _send(engine, owed.callback, completion)
    if setback is not None and not setback.is_final:
        _give_up(owed, setback.message[:_MAX_LOGGED_CHARACTERS])


def _give_up(owed: LastCallbacks.Owed, reason: str) -> None:
    extra = {"workflow_id": owed.link.workflow_event.workflow_id, "error": reason}
    _log.warning("gave up a callback whose run has been removed", extra=extra)


async def _send(
    engine: Engine, callback: Callback.Nexus, completion: CompleteOperationRequest
) -> Setback | None:
    send = _complete_operation if callbacks.is_internal(callback) else _post
    if (failure := await send(engine, callback, completion)) is None:
        return None
    message = failure.message
    if failure.HasField("nexus_handler_failure_info"):
        error_type = failure.nexus_handler_failure_info.type
        message = f"handler error ({error_type}): {message}".removesuffix(": ")
    return Setback(message, is_final=not failures.is_retryable(failure))


async def _complete_operation(
    engine: Engine, callback: Callback.Nexus, completion: CompleteOperationRequest
) -> Failure | None:
    """Return a final refusal, if there is one. Other errors leave the transfer task queued."""
    completion.callback_token = callback.header.get(CALLBACK_TOKEN_HEADER, "")
    completion.operation_token = callback.header.get(nexus_wire.OPERATION_TOKEN, "")
    try:
        await complete_operation(engine.deps.history, completion)
    except InvalidArgument as error:
        return failures.handler_error("BAD_REQUEST", error.message)
    except NotFound as error:
        return failures.handler_error("NOT_FOUND", error.message)
    return None


async def _post(
    engine: Engine, callback: Callback.Nexus, completion: CompleteOperationRequest
) -> Failure | None:
    request = nexus_wire.write_completion(callback.url, callback.header, completion)
    try:
        reply = await engine.deps.outbound.post(
            request, timeout_seconds=_TIMEOUT_SECONDS, max_reply_bytes=_MAX_REPLY_BYTES
        )
    except CallFailed as error:
        # Even a URL that has left the allow list is tried again: the operator may put it back.
        return failures.call_error(str(error), retryable=True)
    return nexus_wire.read_completion_reply(reply)
