"""The query language's grammar, and messages for text that does not follow it."""

import functools
import re
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from tt_persist.visibility.query import BadQuery

MAX_CHARACTERS = 200_000
MAX_TOKENS = 10_000
"""The maximum number of names, values and signs in a query. An IN list of nearly 5,000 fits."""
MAX_PARENTHESIS_DEPTH = 100

# Word processors and chat programs turn straight quotes into these.
_CURLY_SINGLE = "\u2018\u2019"
_CURLY_DOUBLE = "\u201c\u201d\u201e"

_GRAMMAR = rf"""
start: [select] [_WHERE? any] [group_by] [order_by] [limit] _SEMICOLON*
     | [select] [_WHERE? any] order_by group_by [limit] _SEMICOLON* -> count_of_sorted_list
select: SELECT column (_COMMA column)* _FROM name
?column: STAR | name | count
count: name _OPEN STAR _CLOSE
group_by: GROUP _BY name (_COMMA name)*
order_by: ORDER _BY order (_COMMA order)*
order: name [ASC | DESC]
limit: LIMIT NUMBER

?any: all ((_OR | _BARS) all)*
?all: term ((_AND | _AMPERSANDS) term)*
?term: negation | _OPEN any _CLOSE | comparison | membership | between | prefix | null
negation: NOT+ (_OPEN any _CLOSE | comparison | membership | between | prefix | null)
comparison: name OPERATOR value
membership: name [NOT] IN _OPEN value (_COMMA value)* _CLOSE
between: name [NOT] BETWEEN value _AND value
prefix: name [NOT] STARTS_WITH value
null: name IS [NOT] NULL
?name: WORD | BACKTICKED
?value: STRING | NUMBER | WORD | NULL

SELECT: "select"i
_FROM: "from"i
_WHERE: "where"i
GROUP: "group"i
ORDER: "order"i
_BY: "by"i
ASC: "asc"i
DESC: "desc"i
LIMIT: "limit"i
_AND: "and"i
_OR: "or"i
_AMPERSANDS: "&&"
_BARS: "||"
NOT: "not"i
IN: "in"i
BETWEEN: "between"i
STARTS_WITH: "starts_with"i
IS: "is"i
NULL: "null"i
OPERATOR: /<=|>=|<>|!=|==?|<|>/
_OPEN: "("
_CLOSE: ")"
_COMMA: ","
_SEMICOLON: ";"
STAR: "*"
WORD: /[^\W\d]\w*(?:\.\w+)*/
BACKTICKED: /`(?:[^`]|``)*`/
NUMBER: /[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
STRING: /'(?:[^'\\]|\\[\s\S]|'')*'/
      | /"(?:[^"\\]|\\[\s\S]|"")*"/
      | /[{_CURLY_SINGLE}][^{_CURLY_SINGLE}]*[{_CURLY_SINGLE}]/
      | /[{_CURLY_DOUBLE}][^{_CURLY_DOUBLE}]*[{_CURLY_DOUBLE}]/
%ignore /[\s\ufeff\u200b]+/
%ignore /--[ \t].*/
%ignore /\/\*[\s\S]*?\*\//
"""

_TERMINAL_NAMES = {
    "WORD": "an attribute name",
    "BACKTICKED": "an attribute name",
    "STRING": "a quoted string",
    "NUMBER": "a number",
    "OPERATOR": "a comparison (=, !=, <, <=, >, >=)",
    "GROUP": "GROUP BY",
    "ORDER": "ORDER BY",
    "_OPEN": "'('",
    "_CLOSE": "')'",
    "_COMMA": "','",
    "STAR": "'*'",
    "$END": "the end of the query",
}
_HINTS = {
    "like": "LIKE is not supported: use STARTS_WITH, or = on a Text attribute",
    "ilike": "ILIKE is not supported: use STARTS_WITH, or = on a Text attribute",
    "starts": "write STARTS_WITH as one word",
    "startswith": "write STARTS_WITH",
    "&": "write AND",
    "|": "write OR",
    "!": "write NOT or !=",
    "[": "write a list in parentheses",
    "-": "put a name with a hyphen in `backticks`, and a value in quotes",
}
_CLAUSES = ("SELECT", "_WHERE", "GROUP", "ORDER", "LIMIT")
_UNQUOTED_HINT = "put a value in quotes, and a name with unusual characters in `backticks`"
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}


def read_tree(text: str) -> Tree[Token]:
    if len(text) > MAX_CHARACTERS:
        raise BadQuery(f"the query has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    if stray := re.search("[\ud800-\udfff]", text):
        raise _fault(stray.start(), "the query is not valid UTF-8")
    parser: Any = _parser().parse_interactive(text)
    previous = None
    depth = 0
    try:
        for count, token in enumerate(parser.lexer_thread.lex(parser.parser_state), 1):
            depth += (token.type == "_OPEN") - (token.type == "_CLOSE")
            if depth > MAX_PARENTHESIS_DEPTH:
                raise fault(token, f"parentheses are nested more than {MAX_PARENTHESIS_DEPTH} deep")
            if count > MAX_TOKENS:
                raise fault(token, f"a query has at most {MAX_TOKENS:,} words, values and signs")
            parser.feed_token(token)
            previous = token
        tree: Tree[Token] = parser.feed_eof()
    except UnexpectedCharacters as error:
        raise _fault(error.pos_in_stream, _stray_character(error.char)) from None
    except UnexpectedToken as error:
        raise _misplaced(error.token, previous, parser.accepts(), len(text)) from None
    return tree


def fault(token: Token, cause: str) -> BadQuery:
    return _fault(token.start_pos, cause)


def shown(text: str) -> str:
    """Return a piece of the query, made short and printable enough for a message."""
    return repr(str(text[:60]) + ("..." if len(text) > 60 else ""))


def unquote(token: Token) -> str:
    """Return the name or string that a token spells."""
    quote, inner = token[0], token[1:-1]
    if token.type == "BACKTICKED":
        return inner.replace("``", "`")
    if token.type != "STRING":
        return str(token)
    if quote not in "'\"":
        return inner
    escape = re.compile(rf"\\(.)|{quote}{quote}", re.DOTALL)
    return escape.sub(lambda found: _ESCAPES.get(found[1], found[1]) if found[1] else quote, inner)


@functools.cache
def _parser() -> Lark:
    # The contextual lexer would read "origin" as OR followed by "igin" where no name can stand.
    return Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _fault(index: int | None, cause: str) -> BadQuery:
    return BadQuery(f"{cause} (at position {(index or 0) + 1})")


def _stray_character(character: str) -> str:
    if character in f"'\"`{_CURLY_SINGLE}{_CURLY_DOUBLE}":
        return f"the quote {character} is never closed"
    return f"unexpected character {character!r}; {_HINTS.get(character, _UNQUOTED_HINT)}"


def _misplaced(token: Token, previous: Token | None, accepted: set[str], length: int) -> BadQuery:
    if "STRING" in accepted:
        expected = "a value"
    else:
        unsaid = {"_SEMICOLON", "_WHERE", "SELECT", "LIMIT", "_AMPERSANDS", "_BARS"}
        names = sorted({_TERMINAL_NAMES.get(name, name.lstrip("_")) for name in accepted - unsaid})
        expected = " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    if token.type == "$END":
        return _fault(length, f"the query ends too soon: expected {expected}")
    cause = f"unexpected {shown(token)}: expected {expected}"
    if hint := _HINTS.get(token.lower()):
        cause += f"; {hint}"
    elif "BACKTICKED" in accepted and token.isidentifier():
        cause += f"; an attribute called {token} needs `backticks`"
    elif previous and previous.type in _CLAUSES and token.type == "OPERATOR":
        cause += f"; an attribute called {previous} needs `backticks`"
    elif previous and previous.type in ("WORD", "NUMBER") and previous.end_pos == token.start_pos:
        cause += "; functions are not supported" if token == "(" else f"; {_UNQUOTED_HINT}"
    return fault(token, cause)
