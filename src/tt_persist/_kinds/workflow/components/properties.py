"""A run's memo and search attributes, with the one that reports its failing workflow tasks."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping

from temporalio.api.command import v1 as commands
from temporalio.api.common.v1 import Memo, Payload
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import WorkflowExecutionInfo

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import encode_value, is_empty
from tt_persist._api.text import camel_case
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.machine import checks, workflow_task
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle, Scratch
from tt_persist._kinds.workflow.machine.fields import copy_set, enum_name
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowProperties
from tt_persist.namespaces import AttributeType

PROPERTIES = Collection("p", "properties", WorkflowProperties)
"""The run's memo and search attributes, which are one entry under the empty key."""

_MEMO_BYTES = Scratch(dict[str, int])
"""The memo's size, under the empty key, once this transition has measured it."""
_UPSERTED = types.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES
_MEMO_MODIFIED = types.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED
_PROBLEMS = "TemporalReportedProblems"
_REPORTED_AFTER_FAILURES = 5


def _edit(run: WorkflowRun) -> WorkflowProperties:
    properties = PROPERTIES.of(run).edit("") or WorkflowProperties()
    PROPERTIES.of(run).put("", properties)
    run.visibility_changed = True
    return properties


def set_keywords(run: WorkflowRun, name: str, keywords: tuple[str, ...]) -> None:
    """Set one of the server's own search attributes, or remove it if there are no keywords."""
    value = encode_value(keywords, AttributeType.KEYWORD_LIST)
    _merge(_edit(run).search_attributes.indexed_fields, {name: value}, is_empty)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    started = event.workflow_execution_started_event_attributes
    if started.HasField("memo") or started.HasField("search_attributes"):
        properties = _edit(run)
        _merge(properties.memo.fields, started.memo.fields, checks.unsets_memo)
        fields = properties.search_attributes.indexed_fields
        _merge(fields, started.search_attributes.indexed_fields, is_empty)


def _apply_search_attributes(run: WorkflowRun, event: HistoryEvent) -> None:
    upserted = event.upsert_workflow_search_attributes_event_attributes.search_attributes
    _merge(_edit(run).search_attributes.indexed_fields, upserted.indexed_fields, is_empty)


def _apply_memo(run: WorkflowRun, event: HistoryEvent) -> None:
    upserted = event.workflow_properties_modified_event_attributes.upserted_memo
    _merge(_edit(run).memo.fields, upserted.fields, checks.unsets_memo)


def _merge(
    fields: MutableMapping[str, Payload],
    changes: Mapping[str, Payload],
    unsets: Callable[[Payload], bool],
) -> None:
    for name, payload in changes.items():
        if not unsets(payload):
            fields[name].CopyFrom(payload)
        elif name in fields:
            del fields[name]


@on_command("UPSERT_WORKFLOW_SEARCH_ATTRIBUTES", "search_attributes", cause="BAD_SEARCH_ATTRIBUTES")
def _upsert_search_attributes(
    run: WorkflowRun, command: commands.UpsertWorkflowSearchAttributesCommandAttributes
) -> HistoryEvent:
    if not command.search_attributes.indexed_fields:
        raise InvalidArgument("IndexedFields is not set on UpsertWorkflowSearchAttributesCommand.")
    typed = checks.typed_search_attributes(run, command.search_attributes, run.step.namespace)
    event = run.add_event(_UPSERTED)
    event.upsert_workflow_search_attributes_event_attributes.search_attributes.CopyFrom(typed)
    run.apply(event)
    if _edit(run).search_attributes.ByteSize() > run.step.limits.search_attributes_bytes:
        raise checks.Oversized("the total size of search attributes exceeds size limit.")
    return event


def _size_of_fields(memo: Memo, names: Iterable[str]) -> int:
    fields = {name: memo.fields[name] for name in names if name in memo.fields}
    return Memo(fields=fields).ByteSize()


@on_command("MODIFY_WORKFLOW_PROPERTIES", read="upserted_memo")
def _upsert_memo(
    run: WorkflowRun, command: commands.ModifyWorkflowPropertiesCommandAttributes
) -> HistoryEvent:
    if not command.upserted_memo.fields:
        raise InvalidArgument("UpsertedMemo.Fields is not set on ModifyWorkflowPropertiesCommand.")
    checks.check_payload(run, command.upserted_memo, "ModifyWorkflowPropertiesCommandAttributes")
    event = run.add_event(_MEMO_MODIFIED)
    attributes = event.workflow_properties_modified_event_attributes
    attributes.upserted_memo.CopyFrom(command.upserted_memo)
    # Only the named fields are measured, or each of many small upserts would cost the whole memo.
    names, memo, sizes = command.upserted_memo.fields, _edit(run).memo, _MEMO_BYTES.of(run)
    others_bytes = (sizes.get("") or memo.ByteSize()) - _size_of_fields(memo, names)
    run.apply(event)
    sizes[""] = others_bytes + _size_of_fields(memo, names)
    if sizes[""] > run.step.limits.memo_bytes:
        raise checks.Oversized(
            "ModifyWorkflowPropertiesCommandAttributes. Memo exceeds size limit."
        )
    return event


def _apply_task_failed(run: WorkflowRun, event: HistoryEvent) -> None:
    if workflow_task.is_reset(event):
        _clear_problem(run, event)
    name = enum_name(WorkflowTaskFailedCause, event.workflow_task_failed_event_attributes.cause)
    cause_name = name.removeprefix("WORKFLOW_TASK_FAILED_CAUSE_")
    _count_problem(run, event, "WorkflowTaskFailed", cause_name)


def _apply_task_timed_out(run: WorkflowRun, event: HistoryEvent) -> None:
    if event.workflow_task_timed_out_event_attributes.started_event_id:
        _count_problem(run, event, "WorkflowTaskTimedOut", "START_TO_CLOSE")


def _count_problem(run: WorkflowRun, event: HistoryEvent, category: str, cause_name: str) -> None:
    state = run.state
    # The report names the last failure that is in the history, which a transient task's is not.
    if event.event_id:
        cause = camel_case(cause_name)
        state.task_problem[:] = [f"category={category}", f"cause={category}Cause{cause}"]
    # The workflow task has applied the event already, and does not count a sticky task's failure.
    if state.task_failures or workflow_task.is_reset(event):
        state.failures_since_success += 1
        if state.failures_since_success >= _REPORTED_AFTER_FAILURES:
            set_keywords(run, _PROBLEMS, tuple(state.task_problem))


def _clear_problem(run: WorkflowRun, event: HistoryEvent) -> None:
    state = run.state
    if state.task_problem:
        if state.failures_since_success >= _REPORTED_AFTER_FAILURES:
            set_keywords(run, _PROBLEMS, ())
        state.failures_since_success = 0
        state.ClearField("task_problem")


def _summarize(run: WorkflowRun, info: WorkflowExecutionInfo) -> None:
    if (properties := PROPERTIES.of(run).get("")) is not None:
        copy_set(info, properties, "memo", "search_attributes")


COMPONENT = Component(
    collections=[PROPERTIES],
    lifecycle=Lifecycle("run's properties", {NONE: {_UPSERTED: NONE, _MEMO_MODIFIED: NONE}}),
    commands=[_upsert_search_attributes, _upsert_memo],
    events={
        types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: _apply_started,
        _UPSERTED: _apply_search_attributes,
        _MEMO_MODIFIED: _apply_memo,
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: _apply_task_failed,
        types.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT: _apply_task_timed_out,
        types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED: _clear_problem,
    },
    summarize=_summarize,
)
