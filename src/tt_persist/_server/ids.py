"""The IDs of runs, namespaces and requests."""

import os
import time

_NOISE_BYTES = 10
_IDS_PER_READ = 128
_tails: list[str] = []
"""The random parts of the next IDs. Each read of noise is a system call, and gives up the GIL."""
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_tails.clear)


def new_id() -> str:
    """Make a version 7 UUID. These are ordered by time, so new rows land together in an index."""
    try:
        tail = _tails.pop()
    except IndexError:
        tail, *spare = _new_tails()
        _tails.extend(spare)
    millis = (time.time_ns() // 1_000_000).to_bytes(6).hex()
    return f"{millis[:8]}-{millis[8:]}-{tail}"


def _new_tails() -> list[str]:
    """Return the last three groups of many UUIDs, with their version and variant."""
    noises = os.urandom(_NOISE_BYTES * _IDS_PER_READ).hex(" ", _NOISE_BYTES).split()
    return [
        f"7{each[:3]}-{'89ab'[int(each[3], 16) & 3]}{each[4:7]}-{each[7:19]}" for each in noises
    ]
