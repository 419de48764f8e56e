"""Reading JSON from outside without holding up the event loop."""

import json
import math
from typing import Any

_MAX_VALUES = 50_000


def read_json(data: bytes) -> Any:
    """Return a value that can be written as JSON again, or raise `ValueError`."""
    if has_more_values(text := data.decode(), _MAX_VALUES):
        raise ValueError(f"it has over {_MAX_VALUES} values")
    try:
        return json.loads(text, parse_float=_read_finite, parse_constant=_read_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def has_more_values(text: str, maximum: int) -> bool:
    """Say whether JSON has too many values, without parsing, which takes time for each one."""
    if len(text) <= maximum:
        return False
    # A value brings at most two strings: its name and itself.
    quotes = 4 * maximum
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', quotes + 1)
    between_strings = "".join(pieces[::2])
    return len(pieces) > quotes + 1 or sum(map(between_strings.count, ",[{")) > maximum


def _read_finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number
