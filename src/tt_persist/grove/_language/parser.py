"""Parses the text of a file into a syntax tree, or reports its first syntax error."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.parsers.lalr_interactive_parser import InteractiveParser

from tt_persist.grove._language.builder import Builder, Misread, version_of
from tt_persist.grove._language.source import Source, SourceError
from tt_persist.grove._language.syntax import Node

MAX_NESTING = 32
MAX_WORD_LENGTH = 100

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
_CONTINUATIONS = {"OR", "AND", "COMPARE", "FALLBACK", "PLUS", "MINUS", "TIMES"}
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


@cache
def _grammar() -> Lark:
    return Lark.open("grammar.lark", __file__, parser="lalr", lexer="basic", transformer=Builder())


def parse(source: Source) -> tuple[Node, ...]:
    """Return the declarations of a file, or raise `SourceError` with its first syntax error."""
    try:
        return _parse(source)
    except Misread as error:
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
            raise Misread(token, f"a name or number has at most {MAX_WORD_LENGTH} characters")
        if token.isidentifier():
            token.type = _role_of(token, following, parser)
        if token.type == "KEY" and len(open_brackets) <= 1:
            block_as_key = token if token in ("retry_policy", "search") else None
        _feed(parser, token, previous, block_as_key)
        if token in _CLOSER_OF:
            open_brackets.append(token)
            if len(open_brackets) > MAX_NESTING:
                raise Misread(token, f"brackets are nested beyond the limit of {MAX_NESTING}")
        elif token in _CLOSER_OF.values():
            open_brackets.pop()
            block_as_key = None
        previous = token
    if open_brackets:
        raise Misread(bracket := open_brackets[-1], f"this '{bracket}' is never closed")
    end = Token(_END, "", line=previous.end_line, column=previous.end_column)
    declarations = _feed(parser, end, previous)
    assert isinstance(declarations, tuple)
    return declarations


def _role_of(word: Token, following: Token, parser: InteractiveParser) -> str:
    """Return a word's terminal. It is a keyword only where the grammar allows that keyword."""
    if word.startswith("__"):
        raise Misread(word, "a name cannot start with two underscores")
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
    raise Misread(token, f"{message}; {advice}" if advice else message)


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
