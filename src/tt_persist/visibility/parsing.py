"""Turns a query's text into a `Query`, with its names resolved against a namespace."""

import difflib
from typing import Any, NamedTuple

from lark import Token, Tree

from tt_persist.execution import Kind
from tt_persist.namespaces import Namespace
from tt_persist.visibility.comparisons import MANY_VALUED, read_comparison
from tt_persist.visibility.fields import (
    DIVISION,
    RECORD_FIELDS,
    TYPE_NAMES,
    WORKFLOW_ID,
    Field,
    known_fields,
)
from tt_persist.visibility.query import (
    EVERYTHING,
    And,
    BadQuery,
    Condition,
    In,
    Not,
    Or,
    Order,
    Query,
    Range,
    all_of,
    any_of,
    tests_in,
)
from tt_persist.visibility.syntax import fault, read_tree, shown, unquote

# These keep a query within SQLite's limits: a parser stack of 100, expressions 1,000 deep, and
# 32,766 parameters.
MAX_LOGIC_DEPTH = 16
MAX_CONDITIONS = 250
MAX_VALUES = 5000
MAX_ORDERS = 5

_TABLES = ("executions", "workflows")


class Statement(NamedTuple):
    """A query with what `SELECT ... FROM executions` adds to it. `columns` is empty for `*`."""

    query: Query
    columns: tuple[Field, ...] = ()
    counts: bool = False
    limit: int | None = None


def parse_query(text: str, namespace: Namespace, kind: int = Kind.WORKFLOW) -> Query:
    """Read a list filter, with its GROUP BY or ORDER BY. Raises `BadQuery`."""
    tree = read_tree(text)
    select, *_, limit = tree.children
    if isinstance(select, Tree):
        raise fault(_tokens(select)[0], "give only the filter, without SELECT ... FROM")
    if isinstance(limit, Tree):
        raise fault(_tokens(limit)[0], "LIMIT is not supported here: set the page size instead")
    return _Reader(namespace, kind).query(tree)


def parse_statement(text: str, namespace: Namespace) -> Statement:
    """Read a SELECT statement or a bare filter, either with a LIMIT. Raises `BadQuery`."""
    tree = read_tree(text)
    select, *_, limit = tree.children
    reader = _Reader(namespace, Kind.WORKFLOW)
    query = reader.query(tree)
    statement = Statement(query, counts=query.group_by is not None)
    if isinstance(limit, Tree):
        number = _tokens(limit)[1]
        if not number.isdecimal() or len(number) > 18:
            raise fault(number, "LIMIT takes a whole number of rows")
        statement = statement._replace(limit=int(number))
    return reader.with_columns(statement, select) if isinstance(select, Tree) else statement


class _Reader:
    def __init__(self, namespace: Namespace, kind: int) -> None:
        self._namespace = namespace
        self._kind = kind
        self._fields = known_fields(namespace.search_attributes)
        self._resolved: dict[str, Field] = {}

    def query(self, tree: Any) -> Query:
        order_by: Any
        if tree.data == "count_of_sorted_list":
            # The web UI appends GROUP BY to its list's query, whose order changes no count.
            _, where, list_order, group_by, _ = tree.children
            self._orders(list_order)
            order_by = None
        else:
            _, where, group_by, order_by, _ = tree.children
        condition = self._condition(where, negated=False) if where else EVERYTHING
        _check_size(condition)
        group = self._group(group_by) if group_by else None
        orders = self._orders(order_by) if order_by else ()
        if group and orders:
            raise fault(_tokens(order_by)[0], "ORDER BY cannot be used with GROUP BY")
        if self._kind == Kind.WORKFLOW and DIVISION not in self._resolved.values():
            condition = all_of(condition, Not(Range(DIVISION)))
        return Query(self._namespace.id, condition, orders, group, self._kind)

    def with_columns(self, statement: Statement, select: Tree[Token]) -> Statement:
        _, *columns, table = select.children
        assert isinstance(table, Token)
        if unquote(table).lower() not in _TABLES:
            raise fault(table, f"there is no table {shown(table)}: select FROM executions")
        functions = [_tokens(column)[0] for column in columns if isinstance(column, Tree)]
        for function in functions:
            if function.lower() != "count":
                raise fault(function, "the only function is COUNT(*)")
        counts = statement.counts or bool(functions)
        fields: list[Field] = []
        for column in columns:
            if not isinstance(column, Token):
                continue
            if column.type == "STAR":
                if len(columns) > 1:
                    raise fault(column, "* cannot be selected with other columns")
                continue
            fields.append(self._field(column))
            if counts and fields[-1] != statement.query.group_by:
                raise fault(column, f"to count by {fields[-1].name}, it must be in GROUP BY")
        return statement._replace(columns=tuple(dict.fromkeys(fields)), counts=counts)

    def _condition(self, node: Any, negated: bool) -> Condition:
        # NOT is carried down to the comparisons, which know what it means for a missing value.
        if node.data == "negation":
            *nots, inner = node.children
            return self._condition(inner, negated ^ (len(nots) % 2 == 1))
        if node.data in ("all", "any"):
            combine = all_of if (node.data == "all") != negated else any_of
            return combine(*[self._condition(child, negated) for child in node.children])
        comparison = read_comparison(self._field(node.children[0]), node, negated)
        _check_size(comparison)
        return comparison

    def _group(self, node: Tree[Token]) -> Field:
        _, name, *others = _tokens(node)
        if others:
            raise fault(others[0], "GROUP BY takes one attribute")
        return self._single_valued(name, "GROUP BY")

    def _orders(self, node: Any) -> tuple[Order, ...]:
        orders: dict[Field, Order] = {}
        for name, direction in (order.children for order in node.children[1:]):
            field = self._single_valued(name, "ORDER BY")
            orders.setdefault(field, Order(field, bool(direction) and direction.type == "DESC"))
            if len(orders) > MAX_ORDERS:
                raise fault(name, f"ORDER BY takes at most {MAX_ORDERS} attributes")
        return tuple(orders.values())

    def _single_valued(self, name: Token, clause: str) -> Field:
        field = self._field(name)
        if field.type in MANY_VALUED:
            raise fault(name, f"{clause} cannot be used on {field.name} ({TYPE_NAMES[field.type]})")
        return field

    def _field(self, token: Token) -> Field:
        name = unquote(token)
        if name not in self._resolved:
            self._resolved[name] = self._fields.get(name) or self._match_loosely(name, token)
        return self._resolved[name]

    def _match_loosely(self, name: str, token: Token) -> Field:
        """Find the one field that a name can mean, in another case or without Temporal's prefix."""
        near = [field for field in self._fields.values() if field.name.lower() == name.lower()]
        if not near:
            bare = _bare(name)
            near = [
                field
                for field in self._fields.values()
                if field.name not in self._namespace.search_attributes and _bare(field.name) == bare
            ]
            if bare == "scheduleid" and self._kind == Kind.SCHEDULE:
                near = [WORKFLOW_ID]
        if len(near) == 1:
            return near[0]
        names = [field.name for field in near] or self._similar(name)
        advice = f"; did you mean {' or '.join(names)}?" if names else ""
        raise fault(
            token,
            f"{shown(name)} is not a valid search attribute "
            f"in namespace {self._namespace.name}{advice}",
        )

    def _similar(self, name: str) -> list[str]:
        by_bare = {_bare(known): known for known in self._fields}
        bare = _bare(name[:100])
        close = difflib.get_close_matches(bare, by_bare, n=1, cutoff=0.7)
        ending = [field.name for field in RECORD_FIELDS if field.name.lower().endswith(bare)]
        return [by_bare[found] for found in close] or (ending[:1] if bare else [])


def _bare(name: str) -> str:
    return name.lower().replace("_", "").removeprefix("temporal")


def _tokens(node: Tree[Token]) -> list[Token]:
    return [child for child in node.children if isinstance(child, Token)]


def _check_size(condition: Condition) -> None:
    if _depth(condition) > MAX_LOGIC_DEPTH:
        raise BadQuery(f"AND and OR are nested within each other more than {MAX_LOGIC_DEPTH} deep")
    every_test = list(tests_in(condition))
    # The test for presence that comes with a negation is not one that the user wrote.
    tests = [test for test in every_test if test != Range(test.field)]
    if len(tests) > MAX_CONDITIONS or len(every_test) > 2 * MAX_CONDITIONS:
        raise BadQuery(f"a query has at most {MAX_CONDITIONS} conditions; IN (...) counts as one")
    if sum(len(test.values) for test in tests if isinstance(test, In)) > MAX_VALUES:
        raise BadQuery(f"a query has at most {MAX_VALUES:,} values")


def _depth(condition: Condition) -> int:
    if not isinstance(condition, And | Or):
        return 0
    return 1 + max(map(_depth, condition.conditions), default=0)
