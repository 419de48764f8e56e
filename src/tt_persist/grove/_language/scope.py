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
from tt_persist.grove._language.datatypes import BUILT_IN, Type
from tt_persist.grove._language.parser import MAX_WORD_LENGTH, version_of
from tt_persist.grove._language.source import Problem, Source, SourceError

MAX_PROBLEMS = 100
MAX_FIELDS_PASSED = 200_000
_MAX_SUGGESTION_CANDIDATES = 500
_SUGGESTION_SHORTLIST = 5

_N = TypeVar("_N", bound=syntax.Node)
_K = TypeVar("_K")
_Versions = dict[int | None, "Declared"]


@dataclass(frozen=True, eq=False)
class Declared:
    """A declaration, with the scope of its file and every version of its name."""

    block: syntax.Block
    scope: Scope
    versions: _Versions


@dataclass
class Symbols:
    """The declarations and the problems found so far in all the files."""

    modules: dict[tuple[str, str], program.Module] = field(default_factory=dict)
    declared: dict[program.Module, dict[tuple[str, str], _Versions]] = field(default_factory=dict)
    """Each module's declarations, by kind and name."""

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

    def __init__(self, source: Source, nodes: Iterable[syntax.Node], symbols: Symbols) -> None:
        self._source = source
        self.symbols = symbols
        self.retry_policy: program.RetryPolicy | None = None
        path = source.path.resolve()
        headers = self.unique(each for each in nodes if isinstance(each, syntax.Header))
        project = self._header(headers, "project", path.parent.name)
        key = (project, self._header(headers, "module", path.stem))
        self.module = symbols.modules.setdefault(key, program.Module(*key))
        self._declared = symbols.declared.setdefault(self.module, {})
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
        versions = self._declared.setdefault((block.kind, str(block.at)), {})
        declared = Declared(block, self, versions)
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
        *others, last = reference.parts
        version = version_of(last) if kind == "activity" and others else None
        *qualifiers, name = others if version else reference.parts
        if not (module := self._module_named(qualifiers)):
            return None
        versions = self.symbols.declared[module].get((kind, name), {})
        if version in versions:
            return versions[version]
        known = [f"v{number}" for number in sorted(filter(None, versions))]
        if not versions:
            self.report(name, f"unknown {kind} '{name}'{self._hint(kind, name, module)}")
        elif version:
            self.report(last, f"'{name}' has no v{version}; it has {', '.join(known)}")
        else:
            self.report(name, f"name the version to call, as in {reference}::{known[-1]}")
        return None

    def _module_named(self, qualifiers: list[Token]) -> program.Module | None:
        if not qualifiers:
            return self.module
        if len(qualifiers) > 2:
            self.report(qualifiers[0], "too many '::'; a full name is project::module::name")
            return None
        project = qualifiers[0] if len(qualifiers) == 2 else self.module.project
        module = self.symbols.modules.get((project, qualifiers[-1]))
        if module is None:
            siblings = (name for each, name in self.symbols.modules if each == project)
            hint = suggestion(qualifiers[-1], siblings) or "; is its file among those given?"
            self.report(qualifiers[0], f"unknown module '{project}::{qualifiers[-1]}'{hint}")
        return module

    def _hint(self, kind: str, name: Token, module: program.Module) -> str:
        """Return what may have been meant by a name that the module does not declare."""
        for other, declared in self.symbols.declared.items():
            if (kind, name) in declared:
                return f"; did you mean '{other.name}::{name}'?"
        known = [each for its_kind, each in self.symbols.declared[module] if its_kind == kind]
        if kind != "type":
            return suggestion(name, known)
        built_in = f"; the built-in types are {', '.join(BUILT_IN)}"
        return suggestion(name, [*BUILT_IN, *known]) or built_in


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
