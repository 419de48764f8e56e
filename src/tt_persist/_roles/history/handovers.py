"""The ends of the reservations that a commit has used, however that commit turns out."""

import logging
from typing import Any

from tt_persist._api.errors import ServiceError
from tt_persist._cluster.calls import WrongOwner
from tt_persist._kinds.base.engine import Session
from tt_persist._kinds.base.spec import Handover
from tt_persist.errors import StoreError

_log = logging.getLogger(__name__)


async def hand_over(session: Session[Any], handovers: list[Handover]) -> None:
    """Give each poller its task. No failure here is the caller's, whose request has committed."""
    unanswered = iter(handovers)
    try:
        for reservation, response, complete in unanswered:
            try:
                if complete is not None:
                    await complete(session)
            except BaseException as error:
                reservation.abandon()
                if not isinstance(error, Exception):
                    raise
                bug = None if isinstance(error, StoreError | ServiceError) else error
                extra = {"workflow_id": session.key.workflow_id, "error": str(error)}
                _log.warning("could not read a task for its poller", extra=extra, exc_info=bug)
            else:
                reservation.deliver(response)
    finally:
        for handover in unanswered:
            handover.reservation.abandon()


def withdraw(handovers: list[Handover], error: BaseException) -> None:
    """Free the pollers of a commit that has raised this error."""
    is_refused = isinstance(error, StoreError | WrongOwner)
    for handover in handovers:
        if is_refused:
            handover.reservation.cancel()
        else:
            handover.reservation.abandon()
