"""The IDs of runs, namespaces and requests."""

import os
import time

_NOISE_BYTES = 11
_VARIANT_DIGITS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)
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
    text = bytearray(os.urandom(_NOISE_BYTES * _IDS_PER_READ).hex(" ", _NOISE_BYTES), "ascii")
    # Each word of random digits becomes 7xxx-Vxxx-xxxxxxxxxxxx, a column at a time.
    width = 2 * _NOISE_BYTES + 1
    text[0::width] = b"7" * _IDS_PER_READ
    text[4::width] = text[9::width] = b"-" * _IDS_PER_READ
    text[5::width] = text[5::width].translate(_VARIANT_DIGITS)
    return text.decode().split()
