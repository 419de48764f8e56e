"""A run's memo and search attributes."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping

from temporalio.api.command.v1 import (
    ModifyWorkflowPropertiesCommandAttributes,
    UpsertWorkflowSearchAttributesCommandAttributes,
)
from temporalio.api.common.v1 import Memo, Payload, SearchAttributes
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import (
    HistoryEvent,
    StartChildWorkflowExecutionInitiatedEventAttributes,
    WorkflowExecutionContinuedAsNewEventAttributes,
    WorkflowExecutionStartedEventAttributes,
)

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import check_search_attributes, is_empty, with_types
from tt_persist._kinds.workflow.machine import checks
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowProperties
from tt_persist.namespaces import Namespace

_StartAttributes = (
    WorkflowExecutionStartedEventAttributes
    | WorkflowExecutionContinuedAsNewEventAttributes
    | StartChildWorkflowExecutionInitiatedEventAttributes
)


def merge(
    run: WorkflowRun, memo: Mapping[str, Payload], search_attributes: Mapping[str, Payload]
) -> WorkflowProperties:
    """An empty value removes its key."""
    properties = run.properties.edit("") or WorkflowProperties()
    run.properties.put("", properties)
    _merge(properties.memo.fields, memo, _unsets_memo)
    _merge(properties.search_attributes.indexed_fields, search_attributes, is_empty)
    run.visibility_changed = True
    return properties


def drop_empty(attributes: _StartAttributes) -> None:
    """In an event that starts a run, an empty value is no value, and an empty map no map."""
    if attributes.HasField("memo") and not _prune(attributes.memo.fields, _unsets_memo):
        attributes.ClearField("memo")
    if attributes.HasField("search_attributes") and not _prune(
        attributes.search_attributes.indexed_fields, is_empty
    ):
        attributes.ClearField("search_attributes")


def _prune(fields: MutableMapping[str, Payload], is_void: Callable[[Payload], bool]) -> int:
    for name in [name for name, payload in fields.items() if is_void(payload)]:
        del fields[name]
    return len(fields)


def _unsets_memo(payload: Payload) -> bool:
    """JSON's null is a value in a memo, unlike the SDKs' own encoding of nothing."""
    return payload.data in (b"", b"[]") and is_empty(payload)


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


def checked_attributes(
    run: WorkflowRun, attributes: SearchAttributes, namespace: Namespace
) -> SearchAttributes:
    """A command's search attributes, as its event records them."""
    try:
        check_search_attributes(attributes, namespace, run.step.limits)
    except InvalidArgument as error:
        raise checks.blame("BAD_SEARCH_ATTRIBUTES", error) from None
    return with_types(attributes, namespace)


def upsert_search_attributes(
    run: WorkflowRun,
    command: UpsertWorkflowSearchAttributesCommandAttributes,
    completed_event_id: int,
) -> HistoryEvent:
    if not command.search_attributes.indexed_fields:
        raise InvalidArgument("IndexedFields is not set on UpsertWorkflowSearchAttributesCommand.")
    typed = checked_attributes(run, command.search_attributes, run.step.namespace)
    event = run.add_event(types.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES)
    attributes = event.upsert_workflow_search_attributes_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.search_attributes.CopyFrom(typed)
    merged = merge(run, {}, typed.indexed_fields).search_attributes
    if merged.ByteSize() > run.step.limits.search_attributes_bytes:
        raise checks.Oversized("the total size of search attributes exceeds size limit.")
    return event


def _size_of_fields(memo: Memo, names: Iterable[str]) -> int:
    return Memo(
        fields={name: memo.fields[name] for name in names if name in memo.fields}
    ).ByteSize()


def upsert_memo(
    run: WorkflowRun, command: ModifyWorkflowPropertiesCommandAttributes, completed_event_id: int
) -> HistoryEvent:
    if not command.upserted_memo.fields:
        raise InvalidArgument("UpsertedMemo.Fields is not set on ModifyWorkflowPropertiesCommand.")
    checks.check_payload(run, command.upserted_memo, "ModifyWorkflowPropertiesCommandAttributes")
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED)
    attributes = event.workflow_properties_modified_event_attributes
    attributes.workflow_task_completed_event_id = completed_event_id
    attributes.upserted_memo.CopyFrom(command.upserted_memo)
    # Only the named fields are measured, or each of many small upserts would cost the whole memo.
    names, memo = command.upserted_memo.fields, merge(run, {}, {}).memo
    if run.memo_bytes is None:
        run.memo_bytes = memo.ByteSize()
    run.memo_bytes -= _size_of_fields(memo, names)
    _merge(memo.fields, names, _unsets_memo)
    run.memo_bytes += _size_of_fields(memo, names)
    if run.memo_bytes > run.step.limits.memo_bytes:
        raise checks.Oversized(
            "ModifyWorkflowPropertiesCommandAttributes. Memo exceeds size limit."
        )
    return event
