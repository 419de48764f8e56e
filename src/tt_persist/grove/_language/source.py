"""Source files, and the problems and errors that point into them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

MAX_SOURCE_BYTES = 1024 * 1024
_SHOWN_COLUMNS = 120


@dataclass(frozen=True)
class Problem:
    """An error or a warning at one place in a source file.

    Lines and columns count characters from 1. `str()` gives `path:line:column: message`, then the
    line with a caret under the column.
    """

    path: Path
    line: int
    column: int
    message: str
    text: str
    """The text of the line that holds the problem."""

    def __str__(self) -> str:
        start = 0 if self.column <= _SHOWN_COLUMNS else self.column - _SHOWN_COLUMNS // 2
        before = _shown(self.text[start : self.column - 1])
        line = _shown(self.text[start : start + _SHOWN_COLUMNS])
        heading = _shown(f"{self.path}:{self.line}:{self.column}: {self.message}")
        return f"{heading}\n    {line}\n    {' ' * len(before)}^"


def _shown(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text.expandtabs(4))


class GroveError(Exception):
    """The base of the errors in what was given to Grove. The message is written for its user."""


class SourceError(GroveError):
    """The source files have errors. `problems` holds a `Problem` for each, up to 100."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class Source:
    """The text of one file, with no byte order mark and with `\\n` at the end of each line."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.lines = self.text.split("\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_SOURCE_BYTES + 1)
        except OSError as error:
            raise GroveError(f"cannot read {path}: {error.strerror}") from error
        if len(data) > MAX_SOURCE_BYTES:
            message = f"the file is over the limit of {MAX_SOURCE_BYTES:,} bytes; split it"
            raise SourceError([Problem(path, 1, 1, message, "")])
        try:
            return cls(path, data.decode())
        except UnicodeDecodeError as error:
            before = cls(path, data[: error.start].decode()).lines
            line, column = len(before), len(before[-1]) + 1
            message = "this is not UTF-8 text; save the file as UTF-8"
            problem = cls(path, data.decode(errors="replace")).problem(line, column, message)
            raise SourceError([problem]) from None

    def problem(self, line: int, column: int, message: str) -> Problem:
        return Problem(self.path, line, column, message, self.lines[line - 1])
