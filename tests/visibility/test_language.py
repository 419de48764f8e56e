"""Queries as people type them: each means what the clean one does, or is told what is wrong."""

import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tt_persist.backends.memory.visibility import MemoryVisibilityStore
from tt_persist.execution import Kind
from tt_persist.namespaces import AttributeType
from tt_persist.testing.contract.samples import uuid_of
from tt_persist.testing.contract.visibility import NAMESPACE, record
from tt_persist.visibility import BadQuery, parse_query, read_page
from tt_persist.visibility.fields import DURATION, START_TIME, WORKFLOW_ID, Field
from tt_persist.visibility.parsing import parse_statement
from tt_persist.visibility.query import In, conjuncts

ODD_NAMES = dataclasses.replace(
    NAMESPACE,
    search_attributes=dict.fromkeys(
        ("order", "origin", "my-key", "größe", "Key", "KEY", "a.b"), AttributeType.INT
    ),
)


def first_test(text, namespace=NAMESPACE):
    return conjuncts(parse_query(text, namespace).where)[0]


SAME = {
    "WorkflowId = 'a' AND int > 1": [
        'WorkflowId="a"and int>1',
        "workflowid == 'a' And INT >= 2;",
        "WHERE (`WorkflowId` = \u2018a\u2019)\r\n\tAND\u00a0(int > 1.5) ; ",
        "\ufeffworkflow_id = \u201ca\u201d AND NOT NOT int > '1'",
        "WorkflowId = 'a' /* one */ && -- two\n int > 1",
        "WorkflowId IN ('a', 'a') AND ((int > +1e0))",
    ],
    "ExecutionStatus = 'TimedOut'": [
        "ExecutionStatus = 7",
        "ExecutionStatus = 'timed out'",
        "ExecutionStatus = 'WORKFLOW_EXECUTION_STATUS_TIMED_OUT'",
    ],
    "ExecutionStatus = 'Canceled'": ["ExecutionStatus = 'cancelled'"],
    "word != 'a'": ["word <> 'a'", "NOT word = 'a'", "word NOT IN ('a')"],
    "word IN ('a', 'b')": ["word = 'a' OR word = 'b'", "word = 'a' || word = 'b'"],
    "word = '42'": ["word = 42", "word IN (42, '42')"],
    "WorkflowId STARTS_WITH '007'": ["WorkflowId STARTS_WITH 007"],
    "words = '-1.50' AND text = '7'": ["words = -1.50 AND text = 7"],
    "int = 1 GROUP BY ExecutionStatus": [
        "int = 1 order by StartTime desc, word GROUP BY ExecutionStatus"
    ],
    "GROUP BY ExecutionStatus": ["ORDER BY CloseTime GROUP BY ExecutionStatus;"],
    "flag = true": ["flag = TRUE", "flag = 'True'"],
    "TemporalScheduledById = 'a'": ["ScheduledById = 'a'"],
    "ORDER BY StartTime ASC": ["order  by starttime", "ORDER BY StartTime, StartTime DESC"],
    "": ["  ", ";"],
}


@pytest.mark.parametrize(("clean", "typed"), [(k, v) for k, all_ in SAME.items() for v in all_])
def test_spellings_mean_the_same(clean, typed):
    assert parse_query(typed, NAMESPACE) == parse_query(clean, NAMESPACE)


@pytest.mark.parametrize(
    ("text", "time_ns"),
    [
        ("'2024-03-05T07:08:09.123456789Z'", 1_709_622_489_123_456_789),
        ("'2024-03-05t07:08:09,5z'", 1_709_622_489_500_000_000),
        ("'2024-03-05T08:38:09+01:30'", 1_709_622_489 * 10**9),
        ("'2024-03-05 02:08:09 -0500'", 1_709_622_489 * 10**9),
        ("'2024-03-05 07:08:09 +0000 UTC'", 1_709_622_489 * 10**9),
        ("'2024/3/5 7:08'", 1_709_622_480 * 10**9),
        ("'2024-03-05'", 1_709_596_800 * 10**9),
        ("'1969-12-31T23:59:59.5Z'", -500_000_000),
        ("1709622489123456789", 1_709_622_489_123_456_789),
    ],
)
def test_times(text, time_ns):
    assert first_test(f"StartTime = {text}") == In(START_TIME, (time_ns,))


@pytest.mark.parametrize(
    ("text", "duration_ns"),
    [
        ("5", 5),
        ("'5'", 5),
        ("'300ms'", 300_000_000),
        ("'2m 1\u00b5s'", 120_000_001_000),
        ("'-1.5h'", -5400 * 10**9),
        ("'1D2H'", 26 * 3600 * 10**9),
        ("'100:01:02'", 360_062 * 10**9),
    ],
)
def test_durations(text, duration_ns):
    assert first_test(f"ExecutionDuration = {text}") == In(DURATION, (duration_ns,))


@pytest.mark.parametrize(
    ("text", "value"),
    [("'it''s'", "it's"), (r"'it\'s'", "it's"), ('"a""b\'\'"', "a\"b''"), (r"'a\\n\n'", "a\\n\n")],
)
def test_escapes(text, value):
    assert first_test(f"WorkflowId = {text}") == In(WORKFLOW_ID, (value,))


@pytest.mark.parametrize("name", ["`order`", "origin", "`my-key`", "größe", "Key", "KEY", "a.b"])
def test_unusual_names(name):
    field = Field(name.strip("`"), AttributeType.INT)
    assert first_test(f"{name} = 1", ODD_NAMES) == In(field, (1,))


def test_schedule_id_names_a_schedule():
    query = parse_query("ScheduleId = 'a'", NAMESPACE, Kind.SCHEDULE)
    assert (query.kind, query.where) == (Kind.SCHEDULE, In(WORKFLOW_ID, ("a",)))


@pytest.mark.parametrize(
    ("text", "cause", "position"),
    [
        ("wrod = 'a'", "did you mean word?", 1),
        ("int = 1 AND Status = 'Running'", "did you mean ExecutionStatus?", 13),
        ("word = 'a", "quote ' is never closed", 8),
        ("word = a", "missing quotes", 8),
        ("word = NULL", "IS NULL", 8),
        ("word LIKE 'a%'", "use STARTS_WITH", 6),
        ("word IN ['a']", "in parentheses", 9),
        ("word IN ()", "expected a value", 10),
        ("word =", "ends too soon", 7),
        ("(int = 1", "expected ')'", 9),
        ("int = 1 & int = 2", "write AND", 9),
        ("int = 1 origin = 2", "unexpected 'origin'", 9),
        ("int = 'one'", "write a number", 7),
        ("int = 1e999999999", "write a number", 7),
        ("flag = 1", "true or false", 8),
        ("words > 'a'", "> cannot be used on words (KeywordList)", 7),
        ("text IN ('a')", "IN cannot be used on text (Text)", 6),
        ("text = '?'", "no letters or digits", 8),
        ("words STARTS_WITH 'a'", "cannot be used on words (KeywordList)", 7),
        ("StartTime > '03/05/2024'", "year first", 13),
        ("StartTime > '2024-02-30'", "day", 13),
        ("StartTime > '2025-03-31-05'", "year first", 13),
        ("StartTime > '2025-03-31-05:00'", "year first", 13),
        ("StartTime > '2025-03-31T10:00:00+02:00Z'", "either the offset +02:00 or Z", 13),
        ("StartTime > '2025-03-31 10:00 -05 UTC'", "either the offset -05 or UTC", 13),
        ("StartTime > '2025-03-31 10:00+02:75'", "year first", 13),
        ("StartTime > 2024-03-05", "in quotes", 17),
        ("StartTime > now()", "functions are not supported", 16),
        ("ExecutionDuration > '5 weeks'", "write a duration", 21),
        ("ExecutionStatus = 'Done'", "Running, Completed", 19),
        ("order = 1", "needs `backticks`", 7),
        ("desc = 1", "needs `backticks`", 1),
        ("my-key = 1", "`backticks`", 3),
        ("ORDER BY text", "cannot be used on text (Text)", 10),
        ("GROUP BY word, int", "one attribute", 16),
        ("GROUP BY word ORDER BY word", "cannot be used with GROUP BY", 15),
        ("ORDER BY wrod GROUP BY word", "did you mean word?", 10),
        ("int = 1 LIMIT 5", "page size", 9),
        ("SELECT * FROM executions", "only the filter", 1),
        ("word = '\udc80'", "not valid UTF-8", 9),
        pytest.param("(" * 5000, "nested more than 100", 101, id="parentheses"),
    ],
)
def test_a_bad_query_gets_its_cause_and_position(text, cause, position):
    with pytest.raises(BadQuery) as raised:
        parse_query(text, NAMESPACE)
    assert cause in str(raised.value)
    assert str(raised.value).endswith(f"(at position {position})")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" " * 200_001, "limit is 200,000"),
        ("NOT " * 10_001, "at most 10,000"),
        (" AND ".join(f"int > {n}" for n in range(251)), "at most 250 conditions"),
        (f"text = '{' '.join(f'w{n}' for n in range(5001))}'", "at most 5,000 values"),
        ("int > 1 AND (int > 2 OR (" * 9 + "int > 3" + "))" * 9, "more than 16 deep"),
        (f"StartTime > '2024-01-01{' ' * 190_000}x'", "year first"),
        (f"ExecutionDuration > '{'1s' * 90_000}'", "at most 100 characters"),
        ("ORDER BY word, int, double, flag, time, RunId", "at most 5"),
    ],
    ids=lambda value: value[-20:],
)
def test_limits(text, cause):
    with pytest.raises(BadQuery, match=cause):
        parse_query(text, NAMESPACE)


def test_a_name_that_could_be_two_is_refused():
    with pytest.raises(BadQuery, match="did you mean Key or KEY"):
        parse_query("key = 1", ODD_NAMES)


_PIECES = [
    *("word", "words", "text", "int", "double", "flag", "time", "ExecutionDuration", "x", "`"),
    *("ExecutionStatus", "=", "<", "(", ")", ",", ";", "*", "'", "''", "'a'", "'1h'", "1e400"),
    *("-.5", "NULL", "IS", "NOT", "IN", "AND", "OR", "BETWEEN", "STARTS_WITH", "ORDER BY"),
    *("GROUP BY", "LIMIT", "SELECT", "COUNT(*)", "FROM executions", "WHERE", "DESC", "\0"),
]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=6).map(" ".join))
def test_any_text_is_read_or_refused(text):
    try:
        statement = parse_statement(text, NAMESPACE)
    except BadQuery as error:
        assert "at position" in str(error)
    else:
        assert statement.query.namespace_id == NAMESPACE.id


async def test_a_damaged_or_foreign_page_token_is_refused():
    store = MemoryVisibilityStore()
    await store.write([record(1, int=1), record(2, int=2)])
    query = parse_query("ORDER BY int", NAMESPACE)
    _, token = await read_page(store, query, 1)
    _, default_token = await read_page(store, parse_query("", NAMESPACE), 1)
    mark = json.loads(token)[0]
    damaged = [
        [mark, None, "1", uuid_of(1)],
        [mark, None, 2**90, uuid_of(1)],
        [mark, None, 1, "x"],
        [mark, 5, 1, uuid_of(1)],
        [mark, None, uuid_of(1)],
    ]
    tokens = [default_token, token[:-1], b"\xff", b"[" * 99_999]
    for bad in tokens + [json.dumps(parts).encode() for parts in damaged]:
        with pytest.raises(BadQuery, match="page token"):
            await read_page(store, query, 1, bad)
