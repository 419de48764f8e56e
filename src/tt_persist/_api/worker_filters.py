"""The query of `ListWorkers` and `CountWorkers`: a list filter on the fields of a heartbeat."""

from collections.abc import Callable, Collection
from operator import attrgetter

from lark import Token
from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.text import camel_case
from tt_persist._api.times import timestamp_ns
from tt_persist.namespaces import AttributeType
from tt_persist.visibility.evaluation import items_between_pauses, predicate
from tt_persist.visibility.fields import Field
from tt_persist.visibility.parsing import FieldSet, read_filter
from tt_persist.visibility.query import EVERYTHING, BadQuery, Condition, Scalar

_STATUS_NAMES = {
    number: camel_case(name, "WORKER_STATUS_") for name, number in WorkerStatus.items()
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
_FIELDS = FieldSet(
    [
        *(Field(name, AttributeType.KEYWORD) for name in _KEYWORDS),
        *(Field(name, AttributeType.DATETIME) for name in _TIMES),
    ],
    aliases={"Status": "WorkerStatus"},
)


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
    if (where := read_filter(query)) is None:
        return EVERYTHING
    # Every worker has each text, so that `!=` finds those in which it is empty. Those are "null".
    for test in where.find_data("null"):
        name, _, is_not, _ = test.children
        if isinstance(name, Token) and _FIELDS.resolve(name).type is AttributeType.KEYWORD:
            sign = Token("OPERATOR", "!=" if is_not else "=")
            test.set("comparison", [name, sign, Token("STRING", "''")])
    return _FIELDS.condition(where)


def _values_of(worker: WorkerHeartbeat, field: Field) -> Collection[Scalar]:
    if read := _KEYWORDS.get(field.name):
        return (read(worker),)
    name = _TIMES[field.name]
    return (timestamp_ns(getattr(worker, name)),) if name in worker else ()
