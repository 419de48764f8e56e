"""Parses the text of a file into a syntax tree, or reports its first syntax error."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, pairwise

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args
from lark.parsers.lalr_interactive_parser import InteractiveParser

from tt_persist._runtime.durations import UNITS_NS, DurationFormat
from tt_persist.grove._language import syntax
from tt_persist.grove._language.source import Source, SourceError
from tt_persist.grove._language.syntax import Block, Entry, Node, Reference

MAX_NESTING = 32
MAX_WORD_LENGTH = 100
MAX_EXPRESSION_DEPTH = 64
MAX_DURATION_DAYS = 36_500

_DURATION = DurationFormat(number=r"[0-9]+(?:\.[0-9]+)?", unit="ms|s|m|h|d")
_VERSION = re.compile(r"v[1-9][0-9]{0,8}")
_CLOSER_OF = {"{": "}", "[": "]", "(": ")"}
_END = "$END"
_DESCRIPTIONS = {
    "NAME": "a name",
    "KEY": "a name followed by ':'",
    "VERSION": "a version such as v1",
    "STRING": "a string",
    "NUMBER": "a number",
    "DURATION": "a duration such as 30s",
    "COMPARE": "an operator",
    _END: "the end of the file",
}
_VALUE_STARTS = {"NAME", "STRING", "NUMBER", "MINUS", "TRUE", "FALSE", "NULL", "NOT", "LPAR"}
_VALUE_STARTS |= {"LEFT_BRACE", "LEFT_BRACKET", "DURATION"}
# These can continue an expression or a name, but are seldom the token that was meant.
_CONTINUATIONS = {"OR", "AND", "COMPARE", "FALLBACK", "PLUS", "MINUS", "STAR"}
_CONTINUATIONS |= {"DOT", "_SCOPE", "QMARK", "COMMA"}
_HINTS = {
    '"': "this string does not end on its line",
    "#": "comments start with //",
    ";": "Grove has no semicolons",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
    **dict.fromkeys("'`\u201c\u201d\u2018\u2019", 'strings take straight double quotes: "text"'),
}


class _Misread(Exception):
    """A syntax error at a token. The parser adds the file that it is in."""

    def __init__(self, at: Token, message: str) -> None:
        super().__init__(message)
        self.at = at


def version_of(word: str) -> int | None:
    return int(word[1:]) if _VERSION.fullmatch(word) else None


@cache
def _grammar() -> Lark:
    return Lark.open("grammar.lark", __file__, parser="lalr", lexer="basic", transformer=_Builder())


def parse(source: Source) -> tuple[Node, ...]:
    """Return the declarations of a file, or raise `SourceError` with its first syntax error."""
    try:
        return _parse(source)
    except _Misread as error:
        assert error.at.line and error.at.column
        problem = source.problem(error.at.line, error.at.column, str(error))
    except UnexpectedCharacters as error:
        found = f"'{error.char}'" if error.char.isprintable() else f"U+{ord(error.char):04X}"
        hint = _HINTS.get(error.char, "it can stand only in a string or a comment")
        if source.text.startswith("/*", error.pos_in_stream):
            hint = "this comment has no closing */"
        message = hint if error.char == '"' else f"unexpected character {found}; {hint}"
        problem = source.problem(error.line, error.column, message)
    raise SourceError([problem])


def _parse(source: Source) -> tuple[Node, ...]:
    parser = _grammar().parse_interactive(source.text)
    lexed: Iterator[Token] = parser.lexer_thread.lex(None)  # type: ignore[no-untyped-call]
    open_brackets: list[Token] = []
    # `retry_policy: {` reads as a record type until its first value.
    block_as_key: Token | None = None
    previous = Token(_END, "", line=1, column=1, end_line=1, end_column=1)
    for token, following in pairwise(chain(lexed, [previous])):
        if token.type != "STRING" and len(token) > MAX_WORD_LENGTH:
            raise _Misread(token, f"a name or number has at most {MAX_WORD_LENGTH} characters")
        if token.isidentifier():
            token.type = _role_of(token, following, parser)
        if token.type == "KEY" and len(open_brackets) <= 1:
            block_as_key = token if token in ("retry_policy", "search") else None
        _feed(parser, token, previous, block_as_key)
        if token in _CLOSER_OF:
            open_brackets.append(token)
            if len(open_brackets) > MAX_NESTING:
                raise _Misread(token, f"brackets are nested beyond the limit of {MAX_NESTING}")
        elif token in _CLOSER_OF.values():
            open_brackets.pop()
            block_as_key = None
        previous = token
    if open_brackets:
        raise _Misread(bracket := open_brackets[-1], f"this '{bracket}' is never closed")
    end = Token(_END, "", line=previous.end_line, column=previous.end_column)
    declarations = _feed(parser, end, previous)
    assert isinstance(declarations, tuple)
    return declarations


def _role_of(word: Token, following: Token, parser: InteractiveParser) -> str:
    """Return a word's terminal. It is a keyword only where the grammar allows that keyword."""
    if word.startswith("__"):
        raise _Misread(word, "a name cannot start with two underscores")
    if following == ":":
        return "KEY"
    choices = parser.choices()  # type: ignore[no-untyped-call]
    if "VERSION" in choices:
        return "VERSION"
    return word.type if word.type in choices else "NAME"


def _feed(
    parser: InteractiveParser, token: Token, previous: Token, stray_colon: str | None = None
) -> object:
    try:
        return parser.feed_token(token)
    except UnexpectedToken:
        accepted = parser.accepts()  # type: ignore[no-untyped-call]
    found = f"'{token}:'" if token.type == "KEY" else f"'{token}'"
    if token.type in (_END, "STRING"):
        found = _DESCRIPTIONS[token.type]
    advice = _advice(token, previous, accepted, stray_colon)
    message = f"expected {_describe(accepted)}, found {found}"
    raise _Misread(token, f"{message}; {advice}" if advice else message)


def _advice(token: Token, previous: Token, accepted: set[str], stray_colon: str | None) -> str:
    """Return a hint for a mistake that comes from the habits of another language, or nothing."""
    follows_name = previous.type == "NAME" and token.line == previous.line
    if stray_colon:
        return f"'{stray_colon}' takes no ':' before its block"
    if follows_name and (token == "-" or (token == "." and _END in accepted)):
        return "a name has only letters, digits and underscores"
    if follows_name and (token == "." or version_of(token)):
        return "the parts of a name are joined by '::', as in billing::charge::v1"
    if previous.type == "NUMBER" and token.type == "NAME" and token.line == previous.line:
        return "a duration has no space, as in 30s"
    return "a comparison is written '=='" if token == "=" and "COMPARE" in accepted else ""


def _describe(terminals: set[str]) -> str:
    descriptions = set()
    if {"STRING", "NUMBER"} <= terminals:
        terminals = terminals - _VALUE_STARTS
        descriptions.add("a value")
    elif {"NAME", "LEFT_BRACKET"} <= terminals:
        terminals = terminals - _VALUE_STARTS
        descriptions.add("a type")
    likely = terminals - _CONTINUATIONS - {_END}
    if "RSQB" in terminals:
        likely |= terminals & {"COMMA"}
    descriptions |= {
        _DESCRIPTIONS.get(name) or f"'{_grammar().get_terminal(name).pattern.value}'"
        for name in likely or terminals
    }
    *others, last = sorted(descriptions)
    return f"{', '.join(others)} or {last}" if others else last


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, syntax.children(node)), default=0)


def _shallow(node: Node) -> Node:
    # Each operator is checked as it is built, so that no deep tree is ever walked.
    if _depth(node) > MAX_EXPRESSION_DEPTH:
        limit = f"the limit of {MAX_EXPRESSION_DEPTH} levels"
        raise _Misread(node.at, f"this expression is nested or chained beyond {limit}")
    return node


@v_args(inline=True)
class _Builder(Transformer[Token, tuple[Node, ...]]):
    """The parser's callbacks, each named after the rule of grammar.lark that it builds."""

    header = syntax.Header
    list_type = syntax.ListType
    result = syntax.Result
    fail = syntax.Fail
    entry = setting = field = when = compensate = Entry

    def start(self, *declarations: Node) -> tuple[Node, ...]:
        return declarations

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
            raise _Misread(word, f"expected a version such as v1, found '{word}'")
        return version

    def dotted(self, head: Reference, *names: Token) -> Node:
        return syntax.Dotted(head.at, head, names)

    def reference(self, *parts: Token) -> Node:
        return Reference(parts[0], parts)

    def optional_type(self, item: Node) -> Node:
        return syntax.OptionalType(item.at, item)

    def record_type(self, brace: Token, *fields: Entry) -> Node:
        return syntax.RecordType(brace, fields)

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
            raise _Misread(digits, f"an Int has 64 bits; for a Decimal, write {text}.0")
        return syntax.Constant(minus or digits, int(text))

    def string(self, quoted: Token) -> Node:
        try:
            text: str = json.loads(quoted, strict=False)
            text.encode()
        except json.JSONDecodeError:
            message = r"this string has a bad escape; the escapes are \" \\ \n \r \t and \uXXXX"
            raise _Misread(quoted, message) from None
        except UnicodeEncodeError:
            raise _Misread(quoted, "this string holds half of a surrogate pair") from None
        return syntax.Constant(quoted, text)

    def duration(self, word: Token) -> Node:
        if (length_ns := _DURATION.parse_ns(word)) is None:
            raise _Misread(word, f"'{word}' is not a duration; the units are ms, s, m, h and d")
        milliseconds = length_ns / UNITS_NS["ms"]
        if milliseconds < 1 or length_ns > MAX_DURATION_DAYS * UNITS_NS["d"]:
            raise _Misread(word, f"a duration must be from 1ms to {MAX_DURATION_DAYS}d")
        if milliseconds % 1:
            raise _Misread(word, "a duration must be a whole number of milliseconds")
        return syntax.Duration(word, timedelta(milliseconds=int(milliseconds)))
