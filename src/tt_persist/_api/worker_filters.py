"""The query of `ListWorkers` and `CountWorkers`: a list filter on the fields of a heartbeat."""

from collections.abc import Callable, Collection
from operator import attrgetter

from lark import Token, Tree
from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import timestamp_ns
from tt_persist.namespaces import AttributeType
from tt_persist.visibility.comparisons import read_condition
from tt_persist.visibility.evaluation import items_between_pauses, predicate
from tt_persist.visibility.fields import Field
from tt_persist.visibility.query import EVERYTHING, BadQuery, Condition, Scalar, checked
from tt_persist.visibility.syntax import fault, read_tree, shown, unquote

_STATUS_NAMES = {
    number: name.removeprefix("WORKER_STATUS_").title().replace("_", "")
    for name, number in WorkerStatus.items()
}
_KEYWORDS: dict[str, Callable[[WorkerHeartbeat], str]] = {
    "WorkerInstanceKey": attrgetter("worker_instance_key"),
    "WorkerIdentity": attrgetter("worker_identity"),
    "HostName": attrgetter("host_info.host_name"),
    "TaskQueue": attrgetter("task_queue"),
    "DeploymentName": attrgetter("deployment_version.deployment_name"),
    "BuildId": attrgetter("deployment_version.build_id"),
    "SdkName": attrgetter("sdk_name"),
    "SdkVersion": attrgetter("sdk_version"),
    "WorkerStatus": lambda worker: _STATUS_NAMES.get(worker.status, str(worker.status)),
}
_TIMES = {"StartTime": "start_time", "HeartbeatTime": "heartbeat_time"}
_FIELDS = {
    **{name.lower(): Field(name, AttributeType.KEYWORD) for name in _KEYWORDS},
    **{name.lower(): Field(name, AttributeType.DATETIME) for name in _TIMES},
    "status": Field("WorkerStatus", AttributeType.KEYWORD),
}


class WorkerFilter:
    """A parsed query. An empty one matches every worker, and a bad one raises `InvalidArgument`."""

    def __init__(self, query: str) -> None:
        try:
            condition = _read(query)
        except BadQuery as error:
            raise InvalidArgument(f"invalid query: {error}") from None
        self.matches = predicate(condition, _values_of)
        self.workers_between_pauses = items_between_pauses(condition)


def _read(query: str) -> Condition:
    select, where, *clauses = read_tree(query).children
    if select or any(clauses):
        raise BadQuery("give only a filter: workers take no SELECT, GROUP BY, ORDER BY or LIMIT")
    if not isinstance(where, Tree):
        return EVERYTHING
    # Every worker has each text, so that `!=` finds those in which it is empty. Those are "null".
    for test in where.find_data("null"):
        name, _, is_not, _ = test.children
        if isinstance(name, Token) and _field(name).type is AttributeType.KEYWORD:
            sign = Token("OPERATOR", "!=" if is_not else "=")
            test.set("comparison", [name, sign, Token("STRING", "''")])
    return checked(read_condition(where, _field))


def _field(token: Token) -> Field:
    name = unquote(token)
    if (field := _FIELDS.get(name.lower())) is None:
        known = ", ".join([*_KEYWORDS, *_TIMES])
        raise fault(token, f"{shown(name)} is not a field of a worker: use one of {known}")
    return field


def _values_of(worker: WorkerHeartbeat, field: Field) -> Collection[Scalar]:
    if read := _KEYWORDS.get(field.name):
        return (read(worker),)
    name = _TIMES[field.name]
    return (timestamp_ns(getattr(worker, name)),) if name in worker else ()
