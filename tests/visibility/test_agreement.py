"""Random writes and queries: the three backends give the answers of a plain model of SQL."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import operator
import uuid
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tt_persist.backends.opening import open_stores
from tt_persist.backends.sql.visibility import store as sql_store
from tt_persist.testing.contract.visibility import NAMESPACE, record
from tt_persist.visibility import VisibilityDelete, parse_query, read_page
from tt_persist.visibility.literals import write_time

RUN_IDS = [str(uuid.UUID(int=n)) for n in (0, 9, 10, 2**64, 2**127 - 1, 2**127, 2**128 - 1, 77)]
STRINGS = st.text("\0aA'\\%\x7f\xe9\ud7ff\ue000\U0001f600\U0010ffff", max_size=2)
INTS = st.sampled_from([-(2**63), -256, -1, 0, 1, 255, 2**53, 2**53 + 1, 2**63 - 1])
DOUBLES = st.sampled_from([-1.7976931348623157e308, -1.5, -5e-324, -0.0, 0.0, 5e-324, 0.1, 2.0**53])
TIMES = st.sampled_from([0, 1, 999, 1_700_000_000_123_456_789, 1_700_000_000_123_456_790])
FAR_TIMES = TIMES | st.sampled_from([-62_135_596_800 * 10**9, -1, 2**63 - 1, 2**63, 2**67])
WORDS = st.lists(st.sampled_from(["red", "green", "7"]), min_size=1, max_size=2)


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def spelt(values, spell):
    return values.map(lambda value: (spell(value), value))


STRING_LITERALS = spelt(STRINGS, quoted)
TIME_LITERALS = spelt(FAR_TIMES, lambda ns: quoted(write_time(ns))) | spelt(FAR_TIMES, str)
INT_LITERALS = spelt(INTS | st.sampled_from([2**63, -(2**80)]), str) | st.sampled_from(
    [(text, Fraction(text)) for text in ("0.5", "-0.5", "1.0", "9007199254740992.5", "1e30")]
)
RUN_ID_LITERALS = spelt(st.sampled_from([*RUN_IDS, "", "0", "8", "7fffffff-", "g"]), quoted)


def attribute(name):
    return lambda run: next((a.value for a in run.attributes if a.name == name), None)


# How to read each single-valued field from a record, and what to compare it with.
SCALARS = {
    "word": (attribute("word"), STRING_LITERALS),
    "int": (attribute("int"), INT_LITERALS),
    "double": (attribute("double"), spelt(DOUBLES, repr)),
    "time": (attribute("time"), TIME_LITERALS),
    "flag": (attribute("flag"), spelt(st.booleans(), str)),
    "WorkflowId": (lambda run: run.workflow_id, STRING_LITERALS),
    "ParentWorkflowId": (lambda run: run.parent_workflow_id, STRING_LITERALS),
    "RunId": (lambda run: run.run_id, RUN_ID_LITERALS),
    "RootRunId": (lambda run: run.root_run_id, RUN_ID_LITERALS),
    "StartTime": (lambda run: run.start_time_ns, TIME_LITERALS),
    "CloseTime": (lambda run: run.close_time_ns, TIME_LITERALS),
    "ExecutionDuration": (lambda run: run.duration_ns, INT_LITERALS),
    "HistoryLength": (lambda run: run.history_length, INT_LITERALS),
    "ExecutionStatus": (lambda run: run.status, spelt(st.integers(1, 3), str)),
}
KEYWORDS = ("word", "WorkflowId", "ParentWorkflowId", "RunId", "RootRunId")
SIGNS = {"=": operator.eq, "!=": operator.ne}
SIGNS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@st.composite
def scalar_tests(draw):
    """A test's text, and a function that gives True, False or SQL's unknown."""
    name = draw(st.sampled_from(list(SCALARS)))
    read, literals = SCALARS[name]
    (text, value), (other_text, other) = draw(literals), draw(literals)
    tests = {f"{sign} {text}": lambda v, op=op: op(v, value) for sign, op in SIGNS.items()}
    tests[f"IN ({text}, {other_text})"] = lambda v: v in (value, other)
    tests[f"NOT IN ({text})"] = lambda v: v != value
    tests[f"BETWEEN {text} AND {other_text}"] = lambda v: value <= v <= other
    if name in KEYWORDS:
        tests[f"STARTS_WITH {text}"] = lambda v: v.startswith(value)
    rest = draw(st.sampled_from([*tests, "IS NULL"]))
    if rest == "IS NULL":
        return f"{name} IS NULL", lambda run: read(run) is None
    return f"{name} {rest}", lambda run: None if read(run) is None else tests[rest](read(run))


def has_item(wanted):
    text = f"words IN ({', '.join(map(quoted, wanted))})"
    return text, lambda run: any(item in wanted for item in attribute("words")(run) or ())


def has_word(wanted):
    text = f"text = '{' '.join(wanted).upper()}'"
    return text, lambda run: any(word in wanted for word in (attribute("text")(run) or "").split())


def negation(test):
    text, holds = test
    return f"NOT ({text})", lambda run: None if holds(run) is None else not holds(run)


def junction(word, tests):
    decisive = word == "OR"

    def holds(run):
        answers = [each(run) for _, each in tests]
        return decisive if decisive in answers else None if None in answers else not decisive

    return f" {word} ".join(f"({text})" for text, _ in tests), holds


FILTERS = st.recursive(
    st.one_of(
        scalar_tests(),
        scalar_tests(),
        st.lists(STRINGS, min_size=1, max_size=3).map(has_item) | WORDS.map(has_word),
    ),
    lambda inner: (
        inner.map(negation)
        | st.builds(junction, st.sampled_from(["AND", "OR"]), st.lists(inner, min_size=2))
    ),
    max_leaves=4,
)
ORDERS = st.dictionaries(st.sampled_from(list(SCALARS)), st.booleans(), max_size=2)
SEARCHES = st.tuples(FILTERS | st.just(("", lambda run: True)), ORDERS, st.integers(1, 4))
RECORDS = st.fixed_dictionaries(
    {
        "workflow_id": STRINGS,
        "start_time_ns": TIMES,
        "execution_time_ns": TIMES,
        "close_time_ns": st.none() | TIMES,
        "status": st.integers(1, 3),
    },
    optional={
        "parent_workflow_id": STRINGS,
        "root_run_id": st.sampled_from(RUN_IDS),
        "history_length": st.integers(0, 2),
        "word": STRINGS,
        "words": st.lists(STRINGS, max_size=3).map(tuple),
        "text": WORDS.map(" ".join),
        "int": INTS,
        "double": DOUBLES,
        "flag": st.booleans(),
        "time": FAR_TIMES,
    },
)
REWRITES = st.tuples(st.sampled_from(RUN_IDS), st.integers(0, 2), st.none() | RECORDS)


def survivors(changes):
    latest = {}
    for change in changes:
        rank = change.version, isinstance(change, VisibilityDelete)
        if change.run_id not in latest or rank >= latest[change.run_id][0]:
            latest[change.run_id] = rank, change
    return [change for (_, is_delete), change in latest.values() if not is_delete]


def in_order(runs, orders):
    runs = sorted(runs, key=lambda run: run.run_id, reverse=True)
    if not orders:
        close = lambda run: 2**64 if run.close_time_ns is None else run.close_time_ns  # noqa: E731
        return sorted(runs, key=lambda run: (close(run), run.start_time_ns), reverse=True)
    for name, descending in reversed(orders.items()):
        read = SCALARS[name][0]
        present = sorted((r for r in runs if read(r) is not None), key=read, reverse=descending)
        runs = present + [run for run in runs if read(run) is None]
    return runs


async def check(store, namespace, changes, searches):
    await store.write(changes[: len(RUN_IDS) + 1])
    await store.write(changes[len(RUN_IDS) + 1 :])
    for (text, holds), orders, page_size in searches:
        expected = in_order([run for run in survivors(changes) if holds(run)], orders)
        terms = [f"{name} {'DESC' if down else 'ASC'}" for name, down in orders.items()]
        query = parse_query(f"{text} ORDER BY {', '.join(terms)}" if terms else text, namespace)
        found, token = await read_page(store, query, page_size)
        while token:
            more, token = await read_page(store, query, page_size, token)
            found += more
        assert found == expected, (type(store).__name__, text, orders)
        if not orders:
            assert await store.count(query) == len(expected), (type(store).__name__, text)
            continue
        name = next(iter(orders))
        counts = Counter(SCALARS[name][0](run) for run in in_order(expected, {name: False}))
        groups = await store.count_groups(parse_query(f"{text} GROUP BY {name}", namespace), 99)
        assert groups == list(counts.items()), (type(store).__name__, text, name)


@pytest.mark.timeout(600)
def test_backends_agree_with_a_model(sqlite_url, postgres_url, monkeypatch):
    # Low enough that both ways of planning a search are taken.
    monkeypatch.setattr(sql_store, "_FEW_MATCHES", 3)
    namespace_numbers = itertools.count(1)

    @settings(
        max_examples=40,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.tuples(*[RECORDS] * len(RUN_IDS)),
        st.lists(REWRITES, max_size=5),
        st.lists(SEARCHES, min_size=5, max_size=5),
    )
    def agree(records, rewrites, searches):
        namespace = dataclasses.replace(NAMESPACE, id=str(uuid.UUID(int=next(namespace_numbers))))
        make = functools.partial(record, 0, namespace_id=namespace.id)
        changes = [
            VisibilityDelete(namespace.id, run_id, version)
            if fields is None
            else make(run_id=run_id, version=version, **fields)
            for run_id, version, fields in [*zip(RUN_IDS, itertools.repeat(1), records), *rewrites]
        ]
        for stores in backends:
            runner.run(check(stores.visibility, namespace, changes, searches))

    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        try:
            backends = [
                runner.run(stack.enter_async_context(open_stores(url)))
                for url in ("memory://", sqlite_url, postgres_url)
            ]
            agree()
        finally:
            runner.run(stack.aclose())
