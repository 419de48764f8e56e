"""The IDs of runs, namespaces and requests."""

import os
import time

_NOISE_BYTES = 10
_IDS_PER_READ = 128
_noise: list[str] = []
"""Random digits for the next IDs. Each read of them is a system call, and gives up the GIL."""
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_noise.clear)


def new_id() -> str:
    """Make a version 7 UUID. These are ordered by time, so new rows land together in an index."""
    try:
        noise = _noise.pop()
    except IndexError:
        noise, *spare = os.urandom(_NOISE_BYTES * _IDS_PER_READ).hex(" ", _NOISE_BYTES).split()
        _noise.extend(spare)
    millis = f"{time.time_ns() // 1_000_000:012x}"
    variant = "89ab"[int(noise[3], 16) & 3]
    return f"{millis[:8]}-{millis[8:]}-7{noise[:3]}-{variant}{noise[4:7]}-{noise[7:19]}"
