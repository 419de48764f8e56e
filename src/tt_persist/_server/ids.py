"""The IDs of runs, namespaces and requests."""

import os
import time


def new_id() -> str:
    """Make a version 7 UUID. These are ordered by time, so new rows land together in an index."""
    millis = f"{time.time_ns() // 1_000_000:012x}"
    noise = os.urandom(10).hex()
    variant = "89ab"[int(noise[3], 16) & 3]
    return f"{millis[:8]}-{millis[8:]}-7{noise[:3]}-{variant}{noise[4:7]}-{noise[7:19]}"
