"""Durations that are written as amounts with units, such as `1h30m`."""

import re
from decimal import Decimal
from fractions import Fraction

UNITS_NS = {
    "ns": 1,
    "us": 1000,
    "\N{MICRO SIGN}s": 1000,
    "\N{GREEK SMALL LETTER MU}s": 1000,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86_400 * 10**9,
}


class DurationFormat:
    """One dialect of durations. Signs, bounds and error messages are left to its user.

    `number`, `unit` and `space` are regular expressions without capturing groups. `space` is what
    may follow a number or a unit.
    """

    def __init__(self, *, number: str, unit: str = "|".join(UNITS_NS), space: str = "") -> None:
        self._amount = re.compile(f"({number}){space}({unit}){space}")

    def parse_ns(self, text: str) -> Fraction | None:
        """Return the exact sum of the amounts, or None if the text is not in this format."""
        if not text or self._amount.sub("", text):
            return None
        amounts = self._amount.findall(text)
        # By way of `Decimal`, because `Fraction` refuses a string of over 4,300 digits.
        return Fraction(sum(Fraction(Decimal(number)) * UNITS_NS[unit] for number, unit in amounts))
