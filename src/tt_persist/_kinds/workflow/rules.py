"""A namespace's workflow rules: their stored form, and which activities they match."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from google.protobuf import json_format
from temporalio.api.rules.v1 import WorkflowRule, WorkflowRuleSpec

from tt_persist._api.times import SECOND_NS, timestamp_ns
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.rules_pb2 import StoredRule
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility import BadQuery, VisibilityRecord
from tt_persist.visibility.evaluation import predicate
from tt_persist.visibility.fields import Field
from tt_persist.visibility.parsing import FieldSet, parse_query, read_filter
from tt_persist.visibility.query import In, Scalar, tests_in
from tt_persist.visibility.values import values_of

_REMEMBERED_RULES = 1024
_STATE = Field("ActivityState", AttributeType.KEYWORD)
_STATES = ("Scheduled", "Started")


def _backoff_seconds(activity: PendingActivity) -> int | None:
    if activity.attempt == 1:
        return None
    return (activity.attempt_scheduled_at_ns - activity.last_attempt_ended_at_ns) // SECOND_NS


_ACTIVITY_FIELDS: Mapping[Field, Callable[[PendingActivity], Scalar | None]] = {
    Field("ActivityId", AttributeType.KEYWORD): lambda each: each.activity_id,
    Field("ActivityType", AttributeType.KEYWORD): lambda each: each.activity_type,
    _STATE: lambda each: "Started" if each.started_at_ns else "Scheduled",
    Field("Attempts", AttributeType.INT): lambda each: each.attempt,
    Field("BackoffInterval", AttributeType.INT): _backoff_seconds,
    Field("LastFailure", AttributeType.KEYWORD): lambda each: each.last_failure.message or None,
    Field("StartedTime", AttributeType.DATETIME): lambda each: each.started_at_ns or None,
    Field("TaskQueue", AttributeType.KEYWORD): lambda each: each.task_queue,
}
"""What a predicate can name, and how each is read."""
# The aliases are the names in the API's own documentation, which Temporal's server does not know.
_PREDICATE_FIELDS = FieldSet(
    _ACTIVITY_FIELDS, aliases={"ActivityAttempt": "Attempts", "ActivityStatus": "ActivityState"}
)


class Matcher(NamedTuple):
    """A rule's two filters, ready to be applied."""

    spec: WorkflowRuleSpec
    matches_activity: Callable[[PendingActivity], bool]
    matches_workflow: Callable[[VisibilityRecord], bool] | None
    """None if the rule is for every workflow."""


def encode(stored: StoredRule) -> str:
    return json_format.MessageToJson(stored, indent=None, ensure_ascii=False)


@functools.lru_cache(_REMEMBERED_RULES)
def decode(text: str) -> StoredRule:
    """Return the rule, which is shared and must not be changed. Raises `ParseError`."""
    return json_format.Parse(text, StoredRule(), ignore_unknown_fields=True)


def unreadable(namespace: Namespace) -> Iterator[str]:
    """Yield the ID of each rule whose text is damaged."""
    for rule_id, text in namespace.workflow_rules.items():
        try:
            decode(text)
        except json_format.ParseError:
            yield rule_id


def find(namespace: Namespace, rule_id: str) -> WorkflowRule | None:
    """Return the rule with this ID, unless there is none or it is damaged."""
    try:
        return decode(namespace.workflow_rules[rule_id]).rule
    except (KeyError, json_format.ParseError):
        return None


def has_expired(spec: WorkflowRuleSpec, now_ns: int) -> bool:
    return spec.HasField("expiration_time") and timestamp_ns(spec.expiration_time) < now_ns


def in_force(namespace: Namespace, now_ns: int) -> Iterator[Matcher]:
    """Yield the matchers of the rules that have not expired, in the order of their IDs."""
    attributes = tuple(namespace.search_attributes.items())
    for _, text in sorted(namespace.workflow_rules.items()):
        matcher = _stored_matcher(text, attributes)
        if matcher is not None and not has_expired(matcher.spec, now_ns):
            yield matcher


@functools.lru_cache(_REMEMBERED_RULES)
def _stored_matcher(text: str, attributes: tuple[tuple[str, AttributeType], ...]) -> Matcher | None:
    namespace = Namespace("", "", 0, search_attributes=dict(attributes))
    try:
        return matcher_of(decode(text).rule.spec, namespace)
    except BadQuery:
        return None  # A search attribute in its query has been removed since it was created.
    except json_format.ParseError:
        return None  # `db check` reports it. It must not stop every activity of the namespace.


def matcher_of(spec: WorkflowRuleSpec, namespace: Namespace) -> Matcher:
    """Read the rule's predicate and its query. Raises `BadQuery`, which says which is wrong."""
    try:
        matches_activity = _read_predicate(spec.activity_start.predicate)
    except BadQuery as error:
        raise BadQuery(f"invalid predicate: {error}") from None
    try:
        return Matcher(spec, matches_activity, _read_query(spec.visibility_query, namespace))
    except BadQuery as error:
        raise BadQuery(f"invalid query: {error}") from None


def _read_predicate(text: str) -> Callable[[PendingActivity], bool]:
    if (where := read_filter(text)) is None:
        raise BadQuery("the filter is empty")
    condition = _PREDICATE_FIELDS.condition(where)
    for test in tests_in(condition):
        if isinstance(test, In) and test.field == _STATE and set(test.values) - set(_STATES):
            raise BadQuery(f"a rule sees only the states {' and '.join(_STATES)}")
    return predicate(condition, _activity_values)


def _activity_values(activity: PendingActivity, field: Field) -> Collection[Scalar]:
    value = _ACTIVITY_FIELDS[field](activity)
    return () if value is None else (value,)


def _read_query(text: str, namespace: Namespace) -> Callable[[VisibilityRecord], bool] | None:
    if not text.strip():
        return None
    query = parse_query(text, namespace)
    if query.group_by or query.order_by:
        raise BadQuery("a rule takes no GROUP BY or ORDER BY")
    return predicate(query.where, values_of)
