"""Functions that take their time or return the wrong thing, and that tests can watch."""

import asyncio
import threading
from dataclasses import dataclass

from temporalio import activity
from temporalio.exceptions import ApplicationError

from tests.grove.support import Probe

proceed = threading.Event()


@dataclass
class Receipt:
    id: str


RESULTS = {
    "fitting": {"id": "p1", "amount": "1.50"},
    "float": {"id": "p1", "amount": 1.5},
    "object": Receipt("p1"),
    "text": "p1",
    "odd flags": {"id": "p1", "held": "yes", "inner": {"held": "yes"}},
    "huge": {"id": "p" * 3_000_000},
}


def _end(result):
    if result == "error":
        raise ApplicationError("declined")
    Probe.current.calls.append("charged")
    return RESULTS[result]


def charge(result):
    Probe.current.calls.append("charging")
    assert proceed.wait(120)
    return _end(result)


async def charge_async(result):
    Probe.current.calls.append("charging")
    while not proceed.is_set():
        await asyncio.sleep(0.01)
    return _end(result)


async def charge_in_parts(result):
    info = activity.info()
    Probe.current.calls.append(list(info.heartbeat_details))
    if info.attempt == 1:
        activity.heartbeat("first part")
        await asyncio.sleep(0.6)  # The worker heartbeats meanwhile.
        raise ApplicationError("the second part failed")
    return RESULTS[result]


def refund(id, amount):
    Probe.current.calls.append(f"refund {id}")


def release(flag):
    Probe.current.calls.append(f"release {flag}")
