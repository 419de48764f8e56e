"""What a caller learns from an exception, whichever role raised it."""

import pytest

from tt_persist import errors as store
from tt_persist._api import errors
from tt_persist._cluster.calls import WrongOwner
from tt_persist._cluster.error_mapping import error_for_caller
from tt_persist._roles.frontend.status import status_of

CAUSE = "db.internal"


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (WrongOwner(CAUSE), errors.Unavailable),
        (store.OwnershipLost("shard 1", CAUSE), errors.Unavailable),
        (store.VersionConflict(CAUSE), errors.Unavailable),
        (store.AlreadyRunning("order", CAUSE), errors.Unavailable),
        (store.OutcomeUnknown(CAUSE), errors.Unavailable),
        (store.StoreUnavailable(CAUSE), errors.Unavailable),
        (store.CorruptData(CAUSE), errors.DataLoss),
        (KeyError(CAUSE), errors.Internal),
    ],
)
def test_a_cause_inside_the_server_is_logged_and_not_sent(caplog, raised, seen):
    error = error_for_caller(raised, method="Start")
    assert type(error) is seen and CAUSE not in error.message
    (record,) = caplog.records
    assert CAUSE in record.cause and record.method == "Start"


@pytest.mark.parametrize(
    ("raised", "seen", "text"),
    [
        (errors.NotFound("no such run"), errors.NotFound, "no such run"),
        (store.InvalidRequest("too long"), errors.InvalidArgument, "too long"),
        (store.AlreadyExists("is taken"), errors.AlreadyExists, "is taken"),
    ],
)
def test_a_cause_in_the_request_is_sent(raised, seen, text):
    error = error_for_caller(raised)
    assert type(error) is seen and text in error.message


def test_a_timeout_in_the_frontend_itself_is_a_missed_deadline():
    status = status_of(TimeoutError(CAUSE))
    assert status.code == errors.DeadlineExceeded.code and CAUSE not in status.message
