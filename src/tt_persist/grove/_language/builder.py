"""Builds the syntax tree: each rule of the grammar becomes a node as the parser finishes it."""

import json
import re
from datetime import timedelta
from decimal import Decimal

from lark import Token, Transformer, v_args

from tt_persist._runtime.durations import UNITS_NS, DurationFormat
from tt_persist.grove._language import syntax
from tt_persist.grove._language.syntax import Block, Entry, Node, Reference

MAX_EXPRESSION_DEPTH = 64
MAX_DURATION_DAYS = 36_500

_DURATION = DurationFormat(number=r"[0-9]+(?:\.[0-9]+)?", unit="ms|s|m|h|d")
_VERSION = re.compile(r"v[1-9][0-9]{0,8}")


class Misread(Exception):
    """A syntax error at a token. The parser adds the file that it is in."""

    def __init__(self, at: Token, message: str) -> None:
        super().__init__(message)
        self.at = at


def version_of(word: str) -> int | None:
    return int(word[1:]) if _VERSION.fullmatch(word) else None


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, syntax.children(node)), default=0)


def _shallow(node: Node) -> Node:
    # Each operator is checked as it is built, so that no deep tree is ever walked.
    if _depth(node) > MAX_EXPRESSION_DEPTH:
        limit = f"the limit of {MAX_EXPRESSION_DEPTH} levels"
        raise Misread(node.at, f"this expression is nested or chained beyond {limit}")
    return node


@v_args(inline=True)
class Builder(Transformer[Token, tuple[Node, ...]]):
    """The parser's callbacks, each named after the rule of grammar.lark that it builds."""

    def start(self, *declarations: Node) -> tuple[Node, ...]:
        return declarations

    def header(self, keyword: Token, name: Token) -> Node:
        return syntax.Header(keyword, name)

    def type_definition(self, name: Token, record: syntax.RecordType) -> Node:
        return Block(name, "type", record.fields)

    def signal(self, name: Token, *members: Node) -> Node:
        return Block(name, "signal", members)

    def activity(self, name: Token, version: int, *members: Node) -> Node:
        return Block(name, "activity", members, version)

    def service(self, name: Token, *members: Node) -> Node:
        return Block(name, "service", members)

    def operation(self, name: Token, *members: Node) -> Node:
        return Block(name, "operation", members)

    def workflow(self, name: Token, version: int, *members: Node) -> Node:
        return Block(name, "workflow", members, version)

    def retry_policy(self, keyword: Token, *members: Node) -> Node:
        return Block(keyword, str(keyword), members)

    search = retry_policy

    def version(self, word: Token) -> int:
        if (version := version_of(word)) is None:
            raise Misread(word, f"expected a version such as v1, found '{word}'")
        return version

    def entry(self, key: Token, value: Node) -> Node:
        return Entry(key, value)

    setting = field = when = compensate = entry

    def dotted(self, head: Reference, *names: Token) -> Node:
        return syntax.Dotted(head.at, head, names)

    def reference(self, *parts: Token) -> Node:
        return Reference(parts[0], parts)

    def optional_type(self, item: Node) -> Node:
        return syntax.OptionalType(item.at, item)

    def list_type(self, bracket: Token, item: Node) -> Node:
        return syntax.ListType(bracket, item)

    def record_type(self, brace: Token, *fields: Entry) -> Node:
        return syntax.RecordType(brace, fields)

    def result(self, keyword: Token, value: Node) -> Node:
        return syntax.Result(keyword, value)

    def step(self, name: Token, action: Node, *clauses: Entry | tuple[Token, ...]) -> Node:
        after = tuple(name for clause in clauses if isinstance(clause, tuple) for name in clause)
        others = tuple(clause for clause in clauses if isinstance(clause, Entry))
        return syntax.Step(name, action, after, others)

    def after(self, *names: Token) -> tuple[Token, ...]:
        return names

    def call(self, activity: Reference, argument: Node | None) -> Node:
        return syntax.Call(activity.at, activity, argument)

    def fetch(self, service: Reference, operation: Token, argument: Node | None) -> Node:
        return syntax.Fetch(service.at, service, operation, argument)

    def send(self, signal: Reference, argument: Node | None, target: Node) -> Node:
        return syntax.Send(signal.at, signal, argument, target)

    def sleep(self, length_or_end: Node) -> Node:
        return syntax.Sleep(length_or_end.at, length_or_end)

    def wait(self, signal: Reference, timeout: syntax.Duration | None) -> Node:
        return syntax.Wait(signal.at, signal, timeout)

    def fail(self, message: Node) -> Node:
        return syntax.Fail(message.at, message)

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return _shallow(syntax.Operation(operator, (left, right)))

    def unary(self, operator: Token, operand: Node) -> Node:
        return _shallow(syntax.Operation(operator, (operand,)))

    def path(self, root: Token, *fields: Token) -> Node:
        return syntax.Path(root, fields)

    def record(self, brace: Token, *entries: Entry) -> Node:
        return syntax.Record(brace, entries)

    def sequence(self, bracket: Token, *items: Node) -> Node:
        return syntax.Sequence(bracket, items)

    strings = sequence

    def word(self, word: Token) -> Node:
        return syntax.Constant(word, {"true": True, "false": False, "null": None}[word])

    def number(self, minus: Token | None, digits: Token) -> Node:
        text = f"{minus or ''}{digits}"
        if "." in text:
            return syntax.Constant(minus or digits, Decimal(text))
        if not -(2**63) <= int(text) < 2**63:
            raise Misread(digits, f"an Int has 64 bits; for a Decimal, write {text}.0")
        return syntax.Constant(minus or digits, int(text))

    def string(self, quoted: Token) -> Node:
        try:
            text: str = json.loads(quoted, strict=False)
            text.encode()
        except json.JSONDecodeError:
            known = r"\" \\ \n \r \t and \uXXXX"
            raise Misread(
                quoted, f"this string has a bad escape; the escapes are {known}"
            ) from None
        except UnicodeEncodeError:
            raise Misread(quoted, "this string holds half of a surrogate pair") from None
        return syntax.Constant(quoted, text)

    def duration(self, word: Token) -> Node:
        if (length_ns := _DURATION.parse_ns(word)) is None:
            raise Misread(word, f"'{word}' is not a duration; the units are ms, s, m, h and d")
        milliseconds = length_ns / UNITS_NS["ms"]
        if milliseconds < 1 or length_ns > MAX_DURATION_DAYS * UNITS_NS["d"]:
            raise Misread(word, f"a duration must be from 1ms to {MAX_DURATION_DAYS}d")
        if milliseconds % 1:
            raise Misread(word, "a duration must be a whole number of milliseconds")
        return syntax.Duration(word, timedelta(milliseconds=int(milliseconds)))
