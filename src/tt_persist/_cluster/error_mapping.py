"""The one place where an exception becomes an error that a caller may see."""

import logging

from tt_persist import errors as store
from tt_persist._api import errors
from tt_persist._cluster.calls import WrongOwner

logger = logging.getLogger(__name__)

# A conflict that no handler caught says only that the host's view was out of date.
_CONFLICTS = (WrongOwner, store.OwnershipLost, store.VersionConflict, store.AlreadyRunning)


def error_for_caller(error: Exception, **log_fields: str) -> errors.ServiceError:
    """Return the error for a client, or for the role that called, and log what it leaves out.

    Text from a driver or from a bug is never sent, because it may quote a database URL.
    """
    if isinstance(error, errors.ServiceError):
        return error
    extra = {**log_fields, "cause": str(error)}
    if isinstance(error, store.InvalidRequest):
        # This cause describes the request, and the caller needs it to put the request right.
        logger.warning("The store refused a write", extra=extra)
        return errors.refused_by_store(str(error))
    if isinstance(error, store.AlreadyExists):
        return errors.AlreadyExists(str(error))
    if isinstance(error, store.CorruptData):
        logger.error("Stored data is damaged", extra=extra)
        return errors.DataLoss("Stored data is damaged. The server's log says where.")
    if isinstance(error, store.StoreError | WrongOwner):
        logger.warning("A call failed in the store", extra=extra)
        if isinstance(error, _CONFLICTS):
            return errors.Unavailable("The request met a change of ownership. Try again.")
        return errors.Unavailable("The database is unavailable. Try again.")
    logger.error("A handler failed", extra=extra, exc_info=error)
    return errors.Internal("Internal error. The server's log has the cause.")
