"""Resolves the names that a file uses, and collects its problems."""

from __future__ import annotations

import difflib
import graphlib
import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, pairwise
from typing import TypeVar

from lark import Token

from tt_persist.grove._language import program, syntax
from tt_persist.grove._language.builder import version_of
from tt_persist.grove._language.datatypes import BUILT_IN, Type
from tt_persist.grove._language.parser import MAX_WORD_LENGTH
from tt_persist.grove._language.source import Problem, Source, SourceError

MAX_PROBLEMS = 100
MAX_FIELDS_PASSED = 200_000
_MAX_SUGGESTION_CANDIDATES = 500
_SUGGESTION_SHORTLIST = 5

_N = TypeVar("_N", bound=syntax.Node)
_K = TypeVar("_K")


@dataclass(frozen=True, eq=False)
class Declared:
    """A declaration, with the scope of the file that holds it."""

    block: syntax.Block
    scope: Scope


@dataclass(eq=False)
class ModuleNames:
    """A module and the names that its files declare."""

    module: program.Module
    declared: dict[tuple[str, str], dict[int | None, Declared]] = field(default_factory=dict)
    """The declarations by kind and name, then by version."""


@dataclass
class Symbols:
    """The declarations and the problems found so far in all the files."""

    modules: dict[tuple[str, str], ModuleNames] = field(default_factory=dict)
    problems: dict[Problem, None] = field(default_factory=dict)
    types: dict[Declared, Type] = field(default_factory=dict)
    signals: dict[Declared, program.Signal] = field(default_factory=dict)
    services: dict[Declared, dict[str, program.Endpoint]] = field(default_factory=dict)
    activities: dict[Declared, program.Endpoint] = field(default_factory=dict)
    search_types: dict[str, tuple[Type, str]] = field(default_factory=dict)
    fields_passed: int = 0

    def raise_problems(self) -> None:
        if self.problems:
            raise SourceError(sorted(self.problems, key=lambda p: (p.path, p.line, p.column)))


class Scope:
    """The view from one file: it resolves names, and reports problems at places in the file."""

    def __init__(
        self, source: Source, declarations: Iterable[syntax.Node], symbols: Symbols
    ) -> None:
        self._source = source
        self.symbols = symbols
        self.retry_policy: program.RetryPolicy | None = None
        path = source.path.resolve()
        headers = self.unique(each for each in declarations if isinstance(each, syntax.Header))
        key = (
            self._header(headers, "project", path.parent.name),
            self._header(headers, "module", path.stem),
        )
        self.names = symbols.modules.setdefault(key, ModuleNames(program.Module(*key)))
        self.module = self.names.module
        self.module.paths.append(source.path)

    def _header(self, headers: Mapping[str, syntax.Header], keyword: str, default: str) -> str:
        if keyword in headers:
            return str(headers[keyword].name)
        if not (default.isascii() and 0 < len(default) < MAX_WORD_LENGTH):
            message = f"'{default}' cannot name the {keyword}; add a line: {keyword} NAME"
            self.report(Token("NAME", "", line=1, column=1), message)
        return re.sub(r"\W+|^(?=\d)", "_", default)

    def locate(self, at: Token, message: str) -> Problem:
        assert at.line and at.column
        return self._source.problem(at.line, at.column, message)

    def where(self, at: Token) -> str:
        return f"{self._source.path}:{at.line}:{at.column}"

    def report(self, at: Token, message: str) -> None:
        self.symbols.problems[self.locate(at, message)] = None
        if len(self.symbols.problems) >= MAX_PROBLEMS:
            self.symbols.raise_problems()

    def count_fields(self, at: Token, count: int) -> None:
        """Add to the count of fields passed, and stop the check if that is over its limit.

        A file's size does not bound the work, because `{}` can stand for any number of fields.
        """
        self.symbols.fields_passed += count
        if self.symbols.fields_passed > MAX_FIELDS_PASSED:
            self.report(at, f"the records passed have over {MAX_FIELDS_PASSED:,} fields in all")
            self.symbols.raise_problems()

    def report_unknown(self, at: Token, message: str, known: Iterable[str]) -> None:
        self.report(at, message + suggestion(at, known))

    def unique(self, nodes: Iterable[_N]) -> dict[str, _N]:
        """Return the nodes by name, and report each repeat."""
        found: dict[str, _N] = {}
        for node in nodes:
            first = found.setdefault(str(node.at), node)
            if first is not node:
                self.report(node.at, f"'{node.at}' is given twice; first on line {first.at.line}")
        return found

    def declare(self, block: syntax.Block) -> Declared:
        declared = Declared(block, self)
        versions = self.names.declared.setdefault((block.kind, str(block.at)), {})
        first = versions.setdefault(block.version, declared)
        if first is not declared:
            name = f"{block.at} v{block.version}" if block.version else block.at
            earlier = first.scope.where(first.block.at)
            self.report(block.at, f"duplicate {block.kind} '{name}'; first declared at {earlier}")
        elif block.kind == "type" and block.at in BUILT_IN:
            self.report(block.at, f"'{block.at}' is a built-in type")
        return declared

    def name_of(self, block: syntax.Block) -> program.Name:
        assert block.version
        return program.Name(self.module.project, self.module.name, str(block.at), block.version)

    def find(self, kind: str, reference: syntax.Reference) -> Declared | None:
        """Resolve `[[project::]module::]name`, with `::vN` for an activity, or report why not."""
        parts = list(reference.parts)
        version = version_of(parts[-1]) if kind == "activity" and len(parts) > 1 else None
        if version:
            parts.pop()
        *qualifiers, name = parts
        names = self._module_named(qualifiers)
        if names is None:
            return None
        versions = names.declared.get((kind, name))
        if versions is None:
            self._report_undeclared(kind, name, names)
        elif version in versions:
            return versions[version]
        else:
            numbers = sorted(number for number in versions if number)
            if version:
                known = ", ".join(f"v{number}" for number in numbers)
                self.report(reference.parts[-1], f"'{name}' has no v{version}; it has {known}")
            else:
                self.report(name, f"name the version to call, as in {reference}::v{numbers[-1]}")
        return None

    def _module_named(self, qualifiers: list[Token]) -> ModuleNames | None:
        if not qualifiers:
            return self.names
        if len(qualifiers) > 2:
            self.report(qualifiers[0], "too many '::'; a full name is project::module::name")
            return None
        project = qualifiers[0] if len(qualifiers) == 2 else self.module.project
        names = self.symbols.modules.get((project, qualifiers[-1]))
        if names is None:
            siblings = (module for each, module in self.symbols.modules if each == project)
            hint = suggestion(qualifiers[-1], siblings) or "; is its file among those given?"
            self.report(qualifiers[0], f"unknown module '{project}::{qualifiers[-1]}'{hint}")
        return names

    def _report_undeclared(self, kind: str, name: Token, names: ModuleNames) -> None:
        message = f"unknown {kind} '{name}'"
        for other in self.symbols.modules.values():
            if (kind, name) in other.declared:
                return self.report(name, f"{message}; did you mean '{other.module.name}::{name}'?")
        known = [each for its_kind, each in names.declared if its_kind == kind]
        hint = suggestion(name, [*BUILT_IN, *known] if kind == "type" else known)
        if kind == "type" and not hint:
            hint = f"; the built-in types are {', '.join(BUILT_IN)}"
        return self.report(name, message + hint)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a "did you mean" for the known name that is closest to `word`, or nothing."""
    candidates = {each.lower(): each for each in islice(known, _MAX_SUGGESTION_CANDIDATES)}
    pairs = _letter_pairs(word.lower())

    def likeness(candidate: str) -> float:
        others = _letter_pairs(candidate)
        return len(pairs & others) / (len(pairs) + len(others))

    # difflib takes up to the cube of a name's length, so it sees only the likeliest few.
    shortlist = heapq.nlargest(_SUGGESTION_SHORTLIST, candidates, key=likeness)
    close = difflib.get_close_matches(word.lower(), shortlist, n=1)
    return f"; did you mean '{candidates[close[0]]}'?" if close else ""


@lru_cache(maxsize=2 * _MAX_SUGGESTION_CANDIDATES)
def _letter_pairs(word: str) -> frozenset[str]:
    return frozenset(map("".join, pairwise(f" {word} ")))


def dependency_order(graph: Mapping[_K, Iterable[_K]]) -> tuple[list[_K], list[_K]]:
    """Return an order in which every key follows those that it needs, and a cycle.

    One of the two is empty. A cycle starts and ends with its member that is first in `graph`.
    """
    try:
        return list(graphlib.TopologicalSorter(graph).static_order()), []
    except graphlib.CycleError as error:
        cycle: list[_K] = error.args[1][:0:-1]
        members = set(cycle)
        start = cycle.index(next(key for key in graph if key in members))
        return [], [*cycle[start:], *cycle[: start + 1]]
