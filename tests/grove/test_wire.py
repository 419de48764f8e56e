import decimal
from datetime import datetime

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from tt_persist.grove.runtime import DateTime, Decimal, Int
from tt_persist.grove.runtime import _wire as wire


def received(text):
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))


@pytest.mark.parametrize(
    ("hint", "sent", "passed_on"),
    [
        (Decimal, '"19.90"', None),
        (Decimal, '"0.000000000000000000000000000000000001"', None),
        (Decimal, "12345678901234567890.1234567890123", '"12345678901234567890.1234567890123"'),
        (Decimal, "7", '"7"'),
        (Decimal, '"1E+3"', '"1000"'),
        (DateTime, '"2030-01-31T09:00:00Z"', None),
        (DateTime, '"2030-01-31T09:00:00.120Z"', None),
        (DateTime, '"2030-01-31T09:00:00.123456789-03:30"', None),
        (DateTime, '"2030-01-31T09:00:00.0000001Z"', None),
        (DateTime, '"2030-01-31t09:00:00z"', '"2030-01-31T09:00:00Z"'),
        (DateTime, '"1900-01-01 00:19:32+00:19:32"', '"1900-01-01T00:00:00Z"'),
        (Int, "9223372036854775807", None),
        (Int, "9223372036854775807.0", "9223372036854775807"),
        (Int, "-2e3", "-2000"),
        (str, '"é\\u0000"', None),
    ],
)
def test_values_pass_through_without_loss(hint, sent, passed_on):
    value = wire.decode(hint, received(sent), "it")
    assert wire.encode(hint, value, "it").payload.data.decode() == (passed_on or sent)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        *(
            (Decimal, text)
            for text in ('"NaN"', "NaN", "true", '"1,5"', '"1e5000"', "1e99999999999999999999")
        ),
        *((DateTime, text) for text in ('"2030-01-31T09:00:00"', '"31/01/2030"', "1700000000")),
        (DateTime, '"0001-01-01T00:00:00+00:19:32"'),
        *((Int, text) for text in ("9223372036854775808", "1.5", '"1"', "true", "9" * 5000)),
        *((Int, text) for text in ("9223372036854775808.0", "1e999999999", "1e-999999999")),
        (str, "1"),
        (str, "[" * 5000),
        (bool, "null"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_misfits_are_refused_for_good(hint, sent):
    with pytest.raises(wire.TypeMismatch) as caught:
        wire.decode(hint, received(sent), "it")
    assert caught.value.non_retryable


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (Decimal, 0.1, "a float is not exact"),
        (Decimal, decimal.Decimal("Infinity"), "expected a Decimal"),
        (DateTime, datetime(2030, 1, 1), "with a time zone"),
    ],
)
def test_python_values_that_would_lose_something_are_refused(hint, value, message):
    with pytest.raises(wire.TypeMismatch, match=message):
        wire.encode(hint, value, "it")
