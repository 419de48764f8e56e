"""Turns a query's text into a `Query`, with its names resolved against a namespace."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lark import Token, Tree

from tt_persist.execution import Kind
from tt_persist.namespaces import Namespace
from tt_persist.visibility import fields
from tt_persist.visibility.comparisons import MANY_VALUED, described, read_condition
from tt_persist.visibility.fields import DIVISION, Field
from tt_persist.visibility.query import (
    EVERYTHING,
    Condition,
    Not,
    Order,
    Query,
    Range,
    all_of,
    checked,
)
from tt_persist.visibility.syntax import fault, read_tree, shown, unquote

MAX_ORDERS = 5
_TABLES = {"executions": Kind.WORKFLOW, "workflows": Kind.WORKFLOW, "activities": Kind.ACTIVITY}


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
    reader = _Reader(namespace, _kind_in(select) if isinstance(select, Tree) else Kind.WORKFLOW)
    query = reader.query(tree)
    statement = Statement(query, counts=query.group_by is not None)
    if isinstance(limit, Tree):
        number = _tokens(limit)[1]
        if not number.isdecimal() or len(number) > 18:
            raise fault(number, "LIMIT takes a whole number of rows")
        statement = statement._replace(limit=int(number))
    return reader.with_columns(statement, select) if isinstance(select, Tree) else statement


def read_filter(text: str) -> Tree[Token] | None:
    """Return the tree of a bare filter, or None if it is empty. Raises `BadQuery`."""
    select, where, *clauses = read_tree(text).children
    for clause in (select, *clauses):
        if isinstance(clause, Tree):
            raise fault(_tokens(clause)[0], "give only a filter")
    return where if isinstance(where, Tree) else None


class FieldSet:
    """The fields of something other than a run, which a filter may name in any case."""

    def __init__(self, known: Iterable[Field], aliases: Mapping[str, str]) -> None:
        self._by_name = {field.name.lower(): field for field in known}
        self._listed = ", ".join(field.name for field in self._by_name.values())
        for alias, name in aliases.items():
            self._by_name[alias.lower()] = self._by_name[name.lower()]

    def resolve(self, token: Token) -> Field:
        if (field := self._by_name.get(unquote(token).lower())) is None:
            raise fault(token, f"{shown(unquote(token))} is not one of {self._listed}")
        return field

    def condition(self, where: Tree[Token]) -> Condition:
        """Return what the tree from `read_filter` asks of these fields. Raises `BadQuery`."""
        return checked(read_condition(where, self.resolve))


class _Reader:
    def __init__(self, namespace: Namespace, kind: int) -> None:
        self._namespace = namespace
        self._kind = kind
        self._fields = fields.known_fields(namespace.search_attributes)
        if kind == Kind.ACTIVITY:
            self._fields |= fields.ACTIVITY_FIELDS
        self._resolved: dict[str, Field] = {}

    def query(self, tree: Any) -> Query:
        if tree.data == "count_of_sorted_list":
            # The web UI appends GROUP BY to its list's query, whose order changes no count.
            _, where, order_by, group_by, _ = tree.children
            self._orders(order_by)
            order_by = None
        else:
            _, where, group_by, order_by, _ = tree.children
        condition = checked(read_condition(where, self._field)) if where else EVERYTHING
        group = self._group(group_by) if group_by else None
        orders = self._orders(order_by) if order_by else ()
        if group and orders:
            raise fault(_tokens(order_by)[0], "ORDER BY cannot be used with GROUP BY")
        if self._kind == Kind.WORKFLOW and DIVISION not in self._resolved.values():
            condition = all_of(condition, Not(Range(DIVISION)))
        return Query(self._namespace.id, condition, orders, group, self._kind)

    def with_columns(self, statement: Statement, select: Tree[Token]) -> Statement:
        _, *columns, _ = select.children
        functions = [_tokens(column)[0] for column in columns if isinstance(column, Tree)]
        for function in functions:
            if function.lower() != "count":
                raise fault(function, "the only function is COUNT(*)")
        counts = statement.counts or bool(functions)
        selected: list[Field] = []
        for column in _tokens(select)[1:-1]:
            if column.type != "STAR":
                selected.append(field := self._field(column))
                if counts and field != statement.query.group_by:
                    raise fault(column, f"to count by {field.name}, it must be in GROUP BY")
            elif len(columns) > 1:
                raise fault(column, "* cannot be selected with other columns")
        return statement._replace(columns=tuple(dict.fromkeys(selected)), counts=counts)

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
            raise fault(name, f"{clause} cannot be used on {described(field)}")
        return field

    def _field(self, token: Token) -> Field:
        name = unquote(token)
        if name not in self._resolved:
            self._resolved[name] = self._fields.get(name) or self._match_loosely(name, token)
        return self._resolved[name]

    def _match_loosely(self, name: str, token: Token) -> Field:
        """Find the one field that a name can mean, in another case or without Temporal's prefix."""
        near = [known for known in self._fields if known.lower() == name.lower()]
        if not near:
            bare, custom = _bare(name), self._namespace.search_attributes
            near = [known for known in self._fields if known not in custom and _bare(known) == bare]
            if bare == "scheduleid" and self._kind == Kind.SCHEDULE:
                return fields.WORKFLOW_ID
        if len(near) == 1:
            return self._fields[near[0]]
        names = near or self._similar(name)
        advice = f"; did you mean {' or '.join(names)}?" if names else ""
        unknown = f"{shown(name)} is not a valid search attribute"
        raise fault(token, f"{unknown} in namespace {self._namespace.name}{advice}")

    def _similar(self, name: str) -> list[str]:
        by_bare = {_bare(known): known for known in self._fields}
        bare = _bare(name[:100])
        close = difflib.get_close_matches(bare, by_bare, n=1, cutoff=0.7)
        ending = [known for known in fields.SYSTEM if known.lower().endswith(bare)]
        return [by_bare[found] for found in close] or (ending[:1] if bare else [])


def _kind_in(select: Tree[Token]) -> Kind:
    table = _tokens(select)[-1]
    if (kind := _TABLES.get(unquote(table).lower())) is None:
        cause = f"there is no table {shown(table)}: select FROM executions or FROM activities"
        raise fault(table, cause)
    return kind


def _bare(name: str) -> str:
    return name.lower().replace("_", "").removeprefix("temporal")


def _tokens(node: Tree[Token]) -> list[Token]:
    return [child for child in node.children if isinstance(child, Token)]
