"""The names that a query can use: Temporal's own attributes and a namespace's."""

from collections.abc import Mapping
from typing import NamedTuple

from tt_persist.namespaces import AttributeType


class Field(NamedTuple):
    """A search attribute. A stored value belongs to it only if both name and type agree."""

    name: str
    type: AttributeType


WORKFLOW_ID = Field("WorkflowId", AttributeType.KEYWORD)
RUN_ID = Field("RunId", AttributeType.KEYWORD)
WORKFLOW_TYPE = Field("WorkflowType", AttributeType.KEYWORD)
TASK_QUEUE = Field("TaskQueue", AttributeType.KEYWORD)
STATUS = Field("ExecutionStatus", AttributeType.INT)
"""The status is a number in a `Query`, though it is written by name and shown as a Keyword."""
START_TIME = Field("StartTime", AttributeType.DATETIME)
EXECUTION_TIME = Field("ExecutionTime", AttributeType.DATETIME)
CLOSE_TIME = Field("CloseTime", AttributeType.DATETIME)
DURATION = Field("ExecutionDuration", AttributeType.INT)
PARENT_WORKFLOW_ID = Field("ParentWorkflowId", AttributeType.KEYWORD)
PARENT_RUN_ID = Field("ParentRunId", AttributeType.KEYWORD)
ROOT_RUN_ID = Field("RootRunId", AttributeType.KEYWORD)
DIVISION = Field("TemporalNamespaceDivision", AttributeType.KEYWORD)
"""A workflow that has this attribute is listed only by queries that name it."""
BUILD_IDS = Field("BuildIds", AttributeType.KEYWORD_LIST)
BINARY_CHECKSUMS = Field("BinaryChecksums", AttributeType.KEYWORD_LIST)

RECORD_FIELDS: Mapping[Field, str] = {
    WORKFLOW_ID: "workflow_id",
    RUN_ID: "run_id",
    WORKFLOW_TYPE: "workflow_type",
    TASK_QUEUE: "task_queue",
    STATUS: "status",
    START_TIME: "start_time_ns",
    EXECUTION_TIME: "execution_time_ns",
    CLOSE_TIME: "close_time_ns",
    DURATION: "duration_ns",
    Field("HistoryLength", AttributeType.INT): "history_length",
    Field("HistorySizeBytes", AttributeType.INT): "history_size_bytes",
    Field("StateTransitionCount", AttributeType.INT): "state_transition_count",
    PARENT_WORKFLOW_ID: "parent_workflow_id",
    PARENT_RUN_ID: "parent_run_id",
    Field("RootWorkflowId", AttributeType.KEYWORD): "root_workflow_id",
    ROOT_RUN_ID: "root_run_id",
}
"""Each system field, and where a `VisibilityRecord` holds it."""

ACTIVITY_FIELDS: Mapping[str, Field] = {"ActivityId": WORKFLOW_ID, "ActivityType": WORKFLOW_TYPE}
"""The names that two system fields have in a query for standalone activities."""

SYSTEM = {field.name: field.type for field in RECORD_FIELDS} | {STATUS.name: AttributeType.KEYWORD}
"""The system fields' types, as clients are told them."""

SETTABLE_PREDEFINED: Mapping[str, AttributeType] = {
    "BatcherNamespace": AttributeType.KEYWORD,
    "BatcherUser": AttributeType.KEYWORD,
    BINARY_CHECKSUMS.name: BINARY_CHECKSUMS.type,
    BUILD_IDS.name: BUILD_IDS.type,
    "TemporalChangeVersion": AttributeType.KEYWORD_LIST,
    DIVISION.name: DIVISION.type,
    "TemporalPauseInfo": AttributeType.KEYWORD_LIST,
    "TemporalReportedProblems": AttributeType.KEYWORD_LIST,
    "TemporalSchedulePaused": AttributeType.BOOL,
    "TemporalScheduledById": AttributeType.KEYWORD,
    "TemporalScheduledStartTime": AttributeType.DATETIME,
}
"""The predefined attributes that a client or a workflow may set."""

PREDEFINED: Mapping[str, AttributeType] = {
    **SETTABLE_PREDEFINED,
    "TemporalExternalPayloadCount": AttributeType.INT,
    "TemporalExternalPayloadSizeBytes": AttributeType.INT,
    "TemporalUsedWorkerDeploymentVersions": AttributeType.KEYWORD_LIST,
    "TemporalWorkerDeployment": AttributeType.KEYWORD,
    "TemporalWorkerDeploymentVersion": AttributeType.KEYWORD,
    "TemporalWorkflowVersioningBehavior": AttributeType.KEYWORD,
}
"""The attributes that are stored like custom ones, but are known in every namespace."""

STATUS_NAMES = (
    "Unspecified",
    "Running",
    "Completed",
    "Failed",
    "Canceled",
    "Terminated",
    "ContinuedAsNew",
    "TimedOut",
    "Paused",
)
"""The name of each status, indexed by its number."""

TYPE_NAMES = {type_: type_.name.title().replace("_", "") for type_ in AttributeType}

_RESERVED = {*SYSTEM, *PREDEFINED, "NamespaceId", "Memo", "MemoEncoding", "VisibilityTaskKey"}


def is_reserved(name: str) -> bool:
    """Say whether this name is one that a custom attribute may not have."""
    return name in _RESERVED or name.startswith("Temporal")


def known_fields(custom: Mapping[str, AttributeType]) -> dict[str, Field]:
    """Return every field of a namespace with these custom attributes, by name."""
    attributes = {name: Field(name, type_) for name, type_ in {**custom, **PREDEFINED}.items()}
    return attributes | {field.name: field for field in RECORD_FIELDS}
