"""Turns the filter in a query's text into a `Condition`, with values typed by their attributes."""

import math
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from lark import Token, Tree

from tt_persist.namespaces import AttributeType
from tt_persist.visibility.fields import DURATION, STATUS, STATUS_NAMES, TYPE_NAMES, Field
from tt_persist.visibility.literals import read_duration_ns, read_status, read_time_ns
from tt_persist.visibility.query import Condition, In, Not, Range, Scalar, all_of, any_of, checked
from tt_persist.visibility.syntax import fault, shown, unquote
from tt_persist.visibility.values import NUMBER_BOUND
from tt_persist.visibility.words import words

MANY_VALUED = (AttributeType.TEXT, AttributeType.KEYWORD_LIST)

_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_MAX_NUMBER_CHARACTERS = 400

# A whole-number attribute may be compared with a fraction, which is kept exact until rounded.
_Value = Scalar | Decimal


def read_condition(node: Any, resolve: Callable[[Token], Field], negate: bool = False) -> Condition:
    # NOT is carried down to the comparisons, which know what it means for a missing value.
    if node.data == "negation":
        *nots, inner = node.children
        return read_condition(inner, resolve, negate ^ (len(nots) % 2 == 1))
    if node.data in ("all", "any"):
        combine = all_of if (node.data == "all") != negate else any_of
        return combine(*[read_condition(child, resolve, negate) for child in node.children])
    return checked(_comparison(resolve(node.children[0]), node, negate))


def _comparison(field: Field, node: Tree[Token], negated: bool) -> Condition:
    """Return the condition for a comparison, or for its negation.

    As in SQL, a run with no value matches neither. Text and KeywordList are the exception, as in
    Temporal: a run with no value lacks every item.
    """
    match node.data, node.children[1:]:
        case "null", [_, is_not, _]:
            return Range(field) if negated != bool(is_not) else Not(Range(field))
        case "comparison", [Token("OPERATOR", "=" | "==" | "!=" | "<>" as sign), Token() as value]:
            negated ^= sign in ("!=", "<>")
            if field.type is AttributeType.TEXT:
                return _has_words(field, value, negated)
            test: In | Range = _one_of(field, [value])
        case "comparison", [Token() as sign, Token() as value]:
            _require_order(field, sign)
            bound = _bound(field, value, above=sign in (">", "<="))
            test = Range(field, low=bound) if sign.startswith(">") else Range(field, high=bound)
        case "membership", [is_not, Token() as keyword, *values]:
            negated ^= bool(is_not)
            if field.type is AttributeType.TEXT:
                raise _unsupported(field, keyword)
            test = _one_of(field, [value for value in values if isinstance(value, Token)])
        case "between", [is_not, Token() as keyword, Token() as low, Token() as high]:
            negated ^= bool(is_not)
            _require_order(field, keyword)
            test = Range(field, _bound(field, low, above=False), _bound(field, high, above=True))
        case "prefix", [is_not, Token() as keyword, Token() as value]:
            negated ^= bool(is_not)
            if field.type is not AttributeType.KEYWORD:
                raise _unsupported(field, keyword)
            prefix = str(_read(field, value))
            test = Range(field, prefix, _after_prefix(prefix))
        case _:
            raise AssertionError(node)
    if not negated:
        return test
    return Not(test) if field.type in MANY_VALUED else all_of(Range(field), Not(test))


def _one_of(field: Field, tokens: list[Token]) -> In:
    values: list[Scalar] = []
    for token in tokens:
        value = _read(field, token)
        if not isinstance(value, Decimal):
            values.append(value)
        elif value == int(value):
            values.append(int(value))
    return In(field, tuple(dict.fromkeys(values)))


def _has_words(field: Field, token: Token, negated: bool) -> Condition:
    """Match any of the space-separated terms. A term like "foo-bar" needs all of its words."""
    terms = [found for term in str(_read(field, token)).split() if (found := words(term))]
    if not terms:
        raise fault(token, f"{field.name} is searched by word, and this has no letters or digits")
    single = In(field, tuple(dict.fromkeys(term[0] for term in terms if len(term) == 1)))
    groups = [[In(field, (word,)) for word in term] for term in terms if len(term) > 1]
    if single.values:
        groups.append([single])
    if negated:
        return all_of(*(any_of(*map(Not, group)) for group in groups))
    return any_of(*(all_of(*group) for group in groups))


def _bound(field: Field, token: Token, *, above: bool) -> Scalar:
    """Return the least value of the field's type that is above this one, or else not below it."""
    value = _read(field, token)
    if isinstance(value, str):
        return value + "\0" if above else value
    if isinstance(value, float):
        return math.nextafter(value, math.inf) if above else value
    return math.floor(value) + 1 if above else math.ceil(value)


def _after_prefix(prefix: str) -> str | None:
    """Return the least string above all that start with this prefix, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    return stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))


def _read(field: Field, token: Token) -> _Value:
    if token.type == "NULL":
        raise fault(token, "compare with NULL through IS NULL or IS NOT NULL")
    if token.type == "WORD" and field.type is not AttributeType.BOOL:
        raise fault(token, f"{shown(token)} is not a value for {field.name}; is it missing quotes?")
    try:
        value = _convert(field, unquote(token), quoted=token.type == "STRING")
    except ValueError as error:
        cause = f"{shown(unquote(token))} is not a value for {described(field)}: {error}"
        raise fault(token, cause) from None
    if type(value) is int or isinstance(value, Decimal):
        return max(-NUMBER_BOUND, min(value, NUMBER_BOUND))
    return value


def _convert(field: Field, text: str, *, quoted: bool) -> _Value:
    if field == STATUS:
        return int(text) if text in map(str, range(len(STATUS_NAMES))) else read_status(text)
    match field.type:
        case AttributeType.BOOL:
            if text.lower() not in ("true", "false"):
                raise ValueError("write true or false")
            return text.lower() == "true"
        case AttributeType.DOUBLE:
            return float(_number(text))
        case AttributeType.INT:
            return read_duration_ns(text) if field == DURATION and quoted else _number(text)
        case AttributeType.DATETIME:
            return read_time_ns(text) if quoted else _number(text)
    # A number without quotes stands for its digits as typed, so 01234 keeps its zero.
    return text


def _number(text: str) -> Decimal:
    if len(text) > _MAX_NUMBER_CHARACTERS or not _NUMBER.fullmatch(text.strip()):
        raise ValueError("write a number like 42, -1.5 or 2e9")
    return Decimal(text)


def _require_order(field: Field, operator: Token) -> None:
    if field.type in MANY_VALUED:
        raise _unsupported(field, operator)


def _unsupported(field: Field, operator: Token) -> Exception:
    return fault(operator, f"{operator.upper()} cannot be used on {described(field)}")


def described(field: Field) -> str:
    return field.name if field in (STATUS, DURATION) else f"{field.name} ({TYPE_NAMES[field.type]})"
