"""The RPCs that create, describe, list and delete a namespace's workflow rules."""

import dataclasses
from collections.abc import Callable

from google.protobuf.json_format import SerializeToJsonError
from temporalio.api.rules.v1 import WorkflowRuleSpec
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import (
    DataLoss,
    FailedPrecondition,
    InvalidArgument,
    namespace_not_found,
)
from tt_persist._api.limits import KIB
from tt_persist._api.times import set_ns, timestamp_ns
from tt_persist._kinds.base import lookup
from tt_persist._kinds.base.rpcs import Call, Permission, serves
from tt_persist._kinds.workflow import rules
from tt_persist._kinds.workflow.rules_pb2 import StoredRule
from tt_persist.namespaces import Namespace
from tt_persist.visibility import BadQuery

_MAX_RULE_BYTES = 32 * KIB
"""Every host reads a namespace, with its rules, every few seconds."""
_NOT_FOUND = "Workflow Rule with this ID not Found."


@serves(
    Permission.WRITER,
    read="spec request_id identity description",
    refused={"force_scan": "applying a new rule to the activities that are already waiting"},
)
async def create(
    call: Call, request: api.CreateWorkflowRuleRequest
) -> api.CreateWorkflowRuleResponse:
    _check_create(call, request)
    rule_id, now_ns = request.spec.id, call.deps.clock.now_ns()
    new = StoredRule(request_id=request.request_id)
    new.rule.spec.CopyFrom(request.spec)
    new.rule.created_by_identity, new.rule.description = request.identity, request.description
    set_ns(new.rule.create_time, now_ns)
    try:
        text = rules.encode(new)
    except SerializeToJsonError as error:
        raise InvalidArgument(f"The rule's expiration time is not valid: {error}") from None

    def add(stored: dict[str, str]) -> None:
        if rule_id not in stored:
            _make_room(stored, call.limits.workflow_rules, now_ns)
            stored[rule_id] = text
        elif not new.request_id or rules.decode(stored[rule_id]).request_id != new.request_id:
            raise InvalidArgument("Workflow Rule with this ID already exists.")

    await _read_afresh(call)  # `add` can read the other rules only if none is damaged.
    await _change_rules(call, add)
    # A backend that was written before there were rules may store only the fields that it knows.
    if (kept := rules.find(await _read_afresh(call), rule_id)) is None:
        raise FailedPrecondition(
            "The rule was not created: the namespace store must keep `Namespace.workflow_rules`."
        )
    return api.CreateWorkflowRuleResponse(rule=kept)


@serves(Permission.READER, read="rule_id")
async def describe(
    call: Call, request: api.DescribeWorkflowRuleRequest
) -> api.DescribeWorkflowRuleResponse:
    _check_id(call, request.rule_id)
    if (rule := rules.find(await _read_afresh(call), request.rule_id)) is None:
        raise InvalidArgument(_NOT_FOUND)
    return api.DescribeWorkflowRuleResponse(rule=rule)


# One page holds them all, so no token is ever given out.
@serves(Permission.READER, harmless="next_page_token")
async def list_all(
    call: Call, request: api.ListWorkflowRulesRequest
) -> api.ListWorkflowRulesResponse:
    stored = sorted((await _read_afresh(call)).workflow_rules.items())
    return api.ListWorkflowRulesResponse(rules=[rules.decode(text).rule for _, text in stored])


@serves(Permission.WRITER, read="rule_id")
async def delete(
    call: Call, request: api.DeleteWorkflowRuleRequest
) -> api.DeleteWorkflowRuleResponse:
    def remove(stored: dict[str, str]) -> None:
        if stored.pop(request.rule_id, None) is None:
            raise InvalidArgument(_NOT_FOUND)

    _check_id(call, request.rule_id)
    await _change_rules(call, remove)
    return api.DeleteWorkflowRuleResponse()


def _check_id(call: Call, rule_id: str) -> None:
    if not rule_id:
        raise InvalidArgument("Workflow Rule ID is not set.")
    checks.check_length(rule_id, "Workflow Rule Id", call.limits)


def _check_create(call: Call, request: api.CreateWorkflowRuleRequest) -> None:
    """Refuse a rule that could never pause anything, since its creator would rely on it."""
    if not request.HasField("spec"):
        raise InvalidArgument("Rule Specification is not set.")
    spec = request.spec
    _check_id(call, spec.id)
    # The description of each activity that the rule pauses repeats the first two.
    checks.check_length(request.description, "Description", call.limits)
    checks.check_length(request.identity, "Identity", call.limits)
    checks.check_length(request.request_id, "RequestId", call.limits)
    if spec.ByteSize() > _MAX_RULE_BYTES:
        raise InvalidArgument(f"The rule's specification exceeds {_MAX_RULE_BYTES} bytes.")
    if not spec.activity_start.predicate.strip():
        raise InvalidArgument("A rule needs the trigger activity_start, with a predicate.")
    if not spec.actions or not all(action.HasField("activity_pause") for action in spec.actions):
        raise InvalidArgument("A rule needs the action activity_pause, and takes no other.")
    try:
        rules.matcher_of(spec, call.namespace)
    except BadQuery as error:
        raise InvalidArgument(str(error)) from None


def _make_room(stored: dict[str, str], limit: int, now_ns: int) -> None:
    """Remove expired rules, oldest first, until one more fits."""
    specs = (rules.decode(text).rule.spec for text in stored.values())
    expired = sorted((spec for spec in specs if rules.has_expired(spec, now_ns)), key=_expiry_ns)
    while len(stored) >= limit:
        if not expired:
            raise InvalidArgument(f"Workflow Rule limit exceeded. Max: {limit}")
        del stored[expired.pop(0).id]


def _expiry_ns(spec: WorkflowRuleSpec) -> int:
    return timestamp_ns(spec.expiration_time)


async def _change_rules(call: Call, edit: Callable[[dict[str, str]], None]) -> None:
    def change(namespace: Namespace) -> Namespace:
        stored = dict(namespace.workflow_rules)
        edit(stored)
        return dataclasses.replace(namespace, workflow_rules=stored)

    if await call.deps.namespaces.update(call.namespace.id, change) is None:
        raise namespace_not_found(call.namespace.name)


async def _read_afresh(call: Call) -> Namespace:
    """Read past the cache, since another frontend may just have changed the rules.

    A damaged rule raises `DataLoss`.
    """
    call.deps.namespaces.forget()
    namespace = await lookup.find_by_id(call.deps, call.namespace.id)
    if (rule_id := next(rules.unreadable(namespace), None)) is not None:
        raise DataLoss(f"The workflow rule {rule_id!r} is damaged: delete it.")
    return namespace
