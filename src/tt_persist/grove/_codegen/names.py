"""Chooses Python identifiers for Grove's names."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable

from tt_persist.grove import runtime

IMPORTS = f"""\
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeKey
from typing_extensions import TypedDict

from tt_persist.grove.runtime import {", ".join(runtime.__all__)}
"""
"""The imports of everything that a generated file may use."""

_TAKEN = {
    *keyword.kwlist,
    *vars(builtins),
    *re.findall(r"(?:import|,) (\w+)", IMPORTS),
    *("MODULE", "self", "payload", "flow", "input"),
}


class Names:
    """Hands out identifiers that collide with nothing, each as close as possible to a given name.

    Locals start in lower case and the globals that they use in upper case, so neither hides the
    other.
    """

    def __init__(self, taken: Iterable[str] = _TAKEN) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def lower(self, text: str) -> str:
        return self._claim("_".join(_words(text)).lower())

    def upper(self, text: str) -> str:
        return self._claim("_".join(_words(text)).upper())

    def camel(self, text: str) -> str:
        return self._claim("".join(word[0].upper() + word[1:] for word in _words(text)))

    def _claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            count = self._repeats[wanted]
            name = f"{wanted}_" if count == 1 else f"{wanted}_{count}"
        self._taken.add(name)
        return name


def _words(text: str) -> list[str]:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return words if words and words[0][0].isalpha() else ["n", *words]
