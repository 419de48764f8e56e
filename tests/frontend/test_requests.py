"""What is refused before it reaches History or Matching, and what is filled in on the way."""

import pytest
from grpc import StatusCode
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import QueryResultType
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.enums.v1 import WorkflowIdConflictPolicy as Conflict
from temporalio.api.enums.v1 import WorkflowIdReusePolicy as Reuse
from temporalio.api.errordetails.v1 import MultiOperationExecutionFailure
from temporalio.api.failure.v1 import Failure, MultiOperationExecutionAborted

from tests.frontend.harness import DEFAULT, OTHER, RUN, START, detail_of, payloads, token
from tt_persist._api.failures import CAUSES_PER_FAILURE, chain_of
from tt_persist._api.limits import MIB
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken, QueryTaskToken, WorkflowTaskToken
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.activity_reports import FAIL_ACTIVITY

LONG = "é" * 501
BIG = payloads(2 * MIB)
QUEUE = {"task_queue": {"name": "q"}}
UPDATE = {"workflow_execution": RUN, "request": {"meta": {}, "input": {"name": "u"}}}
VERSIONED = {"worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED"}
VERSION = {**VERSIONED, "deployment_name": "d", "build_id": "b"}
BY_ID = {"workflow_id": "w", "activity_id": "a"}
RUN_ID = "0194d3a0-7b1c-7def-8abc-0123456789ab"

GOOD = {
    "StartWorkflowExecution": START,
    "SignalWithStartWorkflowExecution": {**START, "signal_name": "s"},
    "ExecuteMultiOperation": {
        "operations": [{"start_workflow": START}, {"update_workflow": UPDATE}]
    },
    "SignalWorkflowExecution": {"workflow_execution": RUN, "signal_name": "s"},
    "RequestCancelWorkflowExecution": {"workflow_execution": RUN},
    "TerminateWorkflowExecution": {"workflow_execution": RUN},
    "ResetWorkflowExecution": {"workflow_execution": RUN, "request_id": "r"},
    "UpdateWorkflowExecutionOptions": {
        "workflow_execution": RUN,
        "workflow_execution_options": {},
        "update_mask": {},
    },
    "DeleteWorkflowExecution": {"workflow_execution": RUN},
    "DescribeWorkflowExecution": {"execution": RUN},
    "ResetStickyTaskQueue": {"execution": RUN},
    "GetWorkflowExecutionHistory": {"execution": RUN},
    "GetWorkflowExecutionHistoryReverse": {"execution": RUN},
    "QueryWorkflow": {"execution": RUN, "query": {"query_type": "q"}},
    "UpdateWorkflowExecution": UPDATE,
    "PollWorkflowExecutionUpdate": {"update_ref": {"workflow_execution": RUN, "update_id": "u"}},
    "RespondWorkflowTaskCompleted": {"task_token": token(WorkflowTaskToken)},
    "RespondWorkflowTaskFailed": {"task_token": token(WorkflowTaskToken)},
    "RespondQueryTaskCompleted": {"task_token": token(QueryTaskToken)},
    "RecordActivityTaskHeartbeat": {"task_token": token()},
    "RespondActivityTaskCompleted": {"task_token": token()},
    "RespondActivityTaskFailed": {"task_token": token()},
    "RespondActivityTaskCanceled": {"task_token": token()},
    "RecordActivityTaskHeartbeatById": BY_ID,
    "RespondActivityTaskCompletedById": BY_ID,
    "RespondActivityTaskFailedById": BY_ID,
    "RespondActivityTaskCanceledById": BY_ID,
    "PollWorkflowTaskQueue": QUEUE,
    "PollActivityTaskQueue": QUEUE,
    "DescribeTaskQueue": QUEUE,
    "ListTaskQueuePartitions": QUEUE,
    "UpdateTaskQueueConfig": {"task_queue": "q"},
    "ShutdownWorker": {"sticky_task_queue": "q"},
}

BAD_IN_ANY_START = [
    ({"workflow_id": ""}, "WorkflowId is not set"),
    ({"workflow_id": LONG}, "WorkflowId length exceeds limit."),
    ({"workflow_type": {}}, "WorkflowType is not set"),
    ({"workflow_type": {"name": LONG}}, "WorkflowType length"),
    ({"task_queue": None}, "taskQueue is not set"),
    ({"task_queue": {}}, "missing task queue name"),
    ({"task_queue": {"name": LONG}}, "taskQueue length exceeds limit"),
    ({"task_queue": {"name": "/_sys/q/1"}}, "reserved prefix"),
    ({"request_id": LONG}, "RequestId length"),
    ({"input": BIG}, "Blob data size exceeds limit."),
    ({"memo": {"fields": {"m": BIG.payloads[0]}}}, "Memo size exceeds limit."),
    ({"workflow_run_timeout": {"seconds": -1}}, "WorkflowRunTimeoutSeconds"),
    ({"workflow_start_delay": {"nanos": -1}}, "WorkflowStartDelaySeconds"),
    ({"cron_schedule": "every day"}, "invalid CronSchedule"),
    ({"cron_schedule": "* * * * *", "workflow_start_delay": {"seconds": 1}}, "together"),
    ({"retry_policy": {"maximum_attempts": -1}}, "MaximumAttempts"),
    ({"search_attributes": {"indexed_fields": {"Unknown": Payload(data=b"1")}}}, "Unknown"),
    ({"links": [{"batch_job": {"job_id": "j"}}] * 11}, "more than 10 links"),
    ({"links": [{"batch_job": {"job_id": "j" * 4000}}]}, "link exceeds allowed size"),
    ({"links": [{"workflow_event": {"namespace": "n"}}]}, "empty workflow ID field"),
    ({"links": [{}]}, "unsupported link variant"),
    ({"priority": {"priority_key": -1}}, "can't be negative"),
    ({"workflow_id_reuse_policy": 99}, "Unknown WorkflowIdReusePolicy: 99"),
    ({"workflow_id_reuse_policy": 4, "workflow_id_conflict_policy": 2}, "TERMINATE_IF_RUNNING"),
    ({"workflow_id_reuse_policy": 3, "workflow_id_conflict_policy": 3}, "REJECT_DUPLICATE"),
    ({"versioning_override": {"pinned": {"behavior": 1}}}, "must provide version"),
    ({"versioning_override": {"pinned": {"version": {}}}}, "pinned override behavior"),
    ({"versioning_override": {"pinned_version": "d.b"}}, "override behavior is required"),
    ({"versioning_override": {"behavior": 1}}, "must provide deployment"),
    ({"versioning_override": {"behavior": 1, "pinned_version": "d"}}, "invalid version string"),
    ({"versioning_override": {"behavior": 1, "pinned_version": f"d.{LONG * 3}"}}, "length exceeds"),
    ({"versioning_override": {"behavior": 2, "pinned_version": "d.b"}}, "only provide pinned"),
    ({"time_skipping_config": {"enabled": True}}, "not support time skipping"),
]
BAD = {
    "StartWorkflowExecution": [
        *BAD_IN_ANY_START,
        ({"namespace": ""}, "Namespace not set"),
        ({"namespace": LONG}, "Namespace length exceeds limit."),
        ({"completion_callbacks": [{"internal": {}}]}, "not support this variant of callback"),
        ({"on_conflict_options": {"attach_completion_callbacks": True}}, "request ID is required"),
        ({"last_completion_result": payloads(1)}, "last_completion_result"),
        (
            {"request_eager_execution": True, "eager_worker_deployment_options": VERSIONED},
            "WorkerDeploymentName cannot be empty",
        ),
    ],
    "SignalWithStartWorkflowExecution": [
        *BAD_IN_ANY_START,
        ({"signal_name": ""}, "SignalName is not set"),
        ({"signal_input": BIG}, "Blob data size"),
        ({"workflow_id_conflict_policy": 1}, "FAIL is not supported"),
    ],
    "ExecuteMultiOperation": [({"operations": [{"start_workflow": START}]}, "[Start, Update]")],
    "SignalWorkflowExecution": [
        ({"workflow_execution": None}, "Execution is not set"),
        ({"workflow_execution": {}}, "WorkflowId is not set"),
        ({"workflow_execution": {"workflow_id": LONG}}, "WorkflowId length"),
        ({"workflow_execution": {**RUN, "run_id": "1"}}, "Invalid RunId."),
        ({"signal_name": LONG}, "SignalName length"),
        ({"input": BIG}, "Blob data size"),
    ],
    "TerminateWorkflowExecution": [({"details": BIG}, "Blob data size")],
    "RequestCancelWorkflowExecution": [({"reason": "x" * 3 * MIB}, "Reason length")],
    "ResetWorkflowExecution": [
        ({"request_id": ""}, "RequestId is not set"),
        ({"post_reset_operations": [{"signal_workflow": {}}]}, "unsupported post reset operation"),
        ({"post_reset_operations": [{"update_workflow_options": {}}]}, "UpdateMask is required"),
        ({"post_reset_operations": [{}] * 101}, "at most 100 operations"),
    ],
    "UpdateWorkflowExecutionOptions": [
        ({"update_mask": None}, "UpdateMask is required"),
        ({"workflow_execution_options": None}, "WorkflowExecutionOptions is required"),
        ({"update_mask": {"paths": ["versioning_override.pinned"]}}, "invalid path"),
        ({"update_mask": {"paths": ["versioning_override.behavior"]}}, "updated together"),
        ({"workflow_execution_options": {"versioning_override": {}}}, "behavior is required"),
        ({"workflow_execution_options": {"priority": {"priority_key": -1}}}, "can't be negative"),
        ({"workflow_execution_options": {"time_skipping_config": {}}}, "time skipping"),
    ],
    "QueryWorkflow": [
        ({"query": None}, "WorkflowQuery is not set"),
        ({"query": {}}, "QueryType is not set"),
        ({"query": {"query_type": "q", "query_args": BIG}}, "Blob data size"),
    ],
    "UpdateWorkflowExecution": [
        ({"request": {}}, "Update meta is not set"),
        ({"request": {"meta": {"update_id": LONG}}}, "UpdateId length"),
        ({"request": {"meta": {}}}, "Update input is not set"),
        ({"request": {"meta": {}, "input": {}}}, "Update name is not set"),
        ({"request": {**UPDATE["request"], "completion_callbacks": [{}]}}, "callbacks"),
    ],
    "PollWorkflowExecutionUpdate": [({"update_ref": None}, "UpdateRef is not set")],
    "RespondWorkflowTaskCompleted": [
        ({"identity": LONG}, "Identity length"),
        ({"deployment_options": VERSIONED}, "WorkerDeploymentName cannot be empty"),
        ({"deployment_options": {"deployment_name": LONG}}, "DeploymentName length"),
        ({"worker_version_stamp": {"use_versioning": True}}, "use Worker Deployments"),
        ({"versioning_behavior": 1}, "cannot be specified without deployment options"),
        ({"versioning_behavior": 9}, "Unknown VersioningBehavior"),
        ({"intermediate_page": True}, "in pages"),
    ],
    "RespondActivityTaskFailed": [
        ({"failure": {"message": "m"}}, "must have ApplicationFailureInfo"),
        (
            {"failure": {"application_failure_info": {"next_retry_delay": {"seconds": -1}}}},
            "NextRetryDelay",
        ),
    ],
    "RespondActivityTaskCompletedById": [
        ({"workflow_id": "w" * 1001}, "WorkflowId length exceeds limit"),
        ({"activity_id": ""}, "ActivityId is not set"),
        ({"run_id": "1"}, "Invalid RunId."),
    ],
    "PollWorkflowTaskQueue": [
        ({"timeout": None}, "Context timeout is not set."),
        ({"deployment_options": VERSIONED}, "Both deployment name and build id"),
        ({"deployment_options": {**VERSION, "deployment_name": "a.b"}}, "cannot contain '.'"),
        ({"deployment_options": {**VERSION, "build_id": "__b"}}, "cannot start with '__'"),
        ({"deployment_options": {**VERSION, "build_id": "b" * 481}}, "size of BuildID"),
        ({"deployment_options": VERSION, "task_queue": {"name": "q", "kind": 2}}, "NormalName"),
        ({"worker_version_capabilities": {"use_versioning": True}}, "use Worker Deployments"),
        ({"session_options": {}}, "worker sessions"),
        ({"task_queue": {"name": "q", "kind": 3}}, "task_queue.kind"),
    ],
}


async def test_each_request_reaches_its_owner_with_the_deadline(frontend):
    for rpc, fields in GOOD.items():
        await frontend.forwarded(rpc, **fields)
        (call,) = frontend.roles.calls
        is_queue = call.method.service == matching.SERVICE and "task_token" not in fields
        assert call.target == Target(DEFAULT.id, "q" if is_queue else "w"), rpc
        assert 2 < call.seconds_left < 62, rpc


@pytest.mark.parametrize("rpc", BAD)
async def test_bad_requests_name_the_cause_and_go_no_further(frontend, rpc):
    for change, cause in BAD[rpc]:
        error = await frontend.refusal(rpc, **{**GOOD[rpc], **change})
        assert error.code() == StatusCode.INVALID_ARGUMENT, cause
        assert cause in error.details()
    assert frontend.roles.calls == []


async def test_an_empty_request_never_breaks_a_handler(frontend):
    for rpc in GOOD:
        if rpc != "ShutdownWorker":
            assert (await frontend.refusal(rpc)).code() == StatusCode.INVALID_ARGUMENT, rpc


async def test_values_at_a_limit_and_harmless_options_pass(frontend):
    at_limit = {"workflow_id": "é" * 500, "input": payloads(2 * MIB - 8), "versioning_override": {}}
    assert at_limit["input"].ByteSize() == 2 * MIB
    await frontend.forwarded("StartWorkflowExecution", **{**START, **at_limit})
    build = {"deployment_name": "d", "build_id": "b", "worker_versioning_mode": 1}
    await frontend.forwarded("PollWorkflowTaskQueue", **QUEUE, deployment_options=build)


async def test_a_refused_worker_is_logged_once(frontend, caplog):
    for rpc in ("PollWorkflowTaskQueue", "PollActivityTaskQueue") * 2:
        await frontend.refusal(rpc, task_queue={"name": "pinned"}, deployment_options=VERSIONED)
    assert [record.task_queue for record in caplog.records] == ["pinned"]


async def test_a_poll_needs_two_seconds(frontend):
    error = await frontend.refusal("PollActivityTaskQueue", **QUEUE, timeout=1.9)
    assert error.code() == StatusCode.FAILED_PRECONDITION


async def test_bad_tokens_are_refused_by_every_rpc_that_takes_one(frontend):
    taking = {rpc: route.token_type for rpc, route in frontend.routes.items() if route.token_type}
    assert len(taking) == 9
    for rpc, token_type in taking.items():
        good = token(token_type)
        another_kind = QueryTaskToken if token_type is ActivityTaskToken else ActivityTaskToken
        for bad, cause in [
            (b"", "not set"),
            (b"\xff" * 40, "garbled"),
            (good[:-1], "garbled"),
            (token(another_kind), "another kind"),
            (token(token_type, OTHER), "token from a different namespace"),
        ]:
            error = await frontend.refusal(rpc, task_token=bad)
            assert (error.code(), cause in error.details()) == (StatusCode.INVALID_ARGUMENT, True)
    assert frontend.roles.calls == []


async def test_a_token_alone_names_its_namespace(frontend):
    rpc = "RespondActivityTaskCompleted"
    request = await frontend.forwarded(rpc, namespace="", task_token=token(namespace=OTHER))
    assert request.namespace == OTHER.name
    assert frontend.roles.calls[0].target.namespace_id == OTHER.id


@pytest.mark.parametrize(
    ("rpc", "reuse", "conflict"),
    [
        ("StartWorkflowExecution", "UNSPECIFIED", "FAIL"),
        ("StartWorkflowExecution", "TERMINATE_IF_RUNNING", "TERMINATE_EXISTING"),
        ("SignalWithStartWorkflowExecution", "UNSPECIFIED", "USE_EXISTING"),
        ("SignalWithStartWorkflowExecution", "TERMINATE_IF_RUNNING", "TERMINATE_EXISTING"),
        ("ExecuteMultiOperation", "TERMINATE_IF_RUNNING", "TERMINATE_EXISTING"),
    ],
)
async def test_starts_get_their_defaults(frontend, rpc, reuse, conflict):
    policy = {"workflow_id_reuse_policy": f"WORKFLOW_ID_REUSE_POLICY_{reuse}"}
    if rpc == "ExecuteMultiOperation":
        operations = [{"start_workflow": {**START, **policy}}, {"update_workflow": UPDATE}]
        start = (await frontend.forwarded(rpc, operations=operations)).operations[0].start_workflow
    else:
        start = await frontend.forwarded(rpc, **GOOD[rpc], **policy)
    assert start.request_id
    assert start.namespace == DEFAULT.name
    assert start.workflow_id_reuse_policy == Reuse.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
    assert Conflict.Name(start.workflow_id_conflict_policy).endswith(f"POLICY_{conflict}")


async def test_updates_get_an_id_and_a_wait_stage(frontend):
    update = await frontend.forwarded("UpdateWorkflowExecution", **UPDATE)
    assert update.request.meta.update_id
    assert Stage.Name(update.wait_policy.lifecycle_stage).endswith("COMPLETED")
    admitted = {"lifecycle_stage": Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED}
    error = await frontend.refusal("UpdateWorkflowExecution", **UPDATE, wait_policy=admitted)
    assert error.code() == StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize(
    ("start", "update", "guilty", "cause"),
    [
        ({"cron_schedule": "* * * * *"}, {}, 0, "CronSchedule is not allowed."),
        ({"namespace": OTHER.name}, {}, 0, "did not match"),
        ({"completion_callbacks": [{"nexus": {"url": "https://a.test"}}]}, {}, 0, "not allow"),
        ({"on_conflict_options": {"attach_links": True}}, {}, 0, "on_conflict_options"),
        ({}, {"request": {"completion_callbacks": [{}]}}, 1, "not support completion callbacks"),
        ({}, {"namespace": OTHER.name}, 1, "did not match"),
        ({}, {"workflow_execution": {**RUN, "run_id": RUN_ID}}, 1, "RunId is not allowed."),
        ({"workflow_id": "another"}, {}, 1, "not consistent"),
    ],
)
async def test_update_with_start_blames_one_operation(frontend, start, update, guilty, cause):
    operations = [{"start_workflow": {**START, **start}}, {"update_workflow": {**UPDATE, **update}}]
    error = await frontend.refusal("ExecuteMultiOperation", operations=operations)
    statuses = detail_of(error, MultiOperationExecutionFailure).statuses
    assert error.code() == StatusCode.INVALID_ARGUMENT
    assert cause in statuses[guilty].message
    assert statuses[1 - guilty].details[0].Is(MultiOperationExecutionAborted.DESCRIPTOR)


@pytest.mark.parametrize("spelling", [RUN_ID.upper(), RUN_ID.replace("-", ""), f"{{{RUN_ID}}}"])
async def test_a_run_id_may_be_spelt_in_any_usual_way(frontend, spelling):
    execution = {**RUN, "run_id": spelling}
    request = await frontend.forwarded("DescribeWorkflowExecution", execution=execution)
    assert request.execution.run_id == RUN_ID


async def test_history_is_adapted_to_the_caller(frontend):
    rpc = "GetWorkflowExecutionHistory"
    plain = await frontend.forwarded(rpc, execution=RUN, maximum_page_size=10_000)
    assert (plain.show_successor_as_continued, plain.omit_unwritten_events) == (True, False)
    assert plain.request.maximum_page_size == 256
    headers = [("client-name", "temporal-cli"), ("supported-features", "a,follows-next-run-id")]
    cli = await frontend.forwarded(rpc, execution=RUN, metadata=headers)
    assert (cli.show_successor_as_continued, cli.omit_unwritten_events) == (False, True)


async def test_a_report_by_id_becomes_one_by_token(frontend):
    request = await frontend.forwarded(
        "RespondActivityTaskCompletedById", **BY_ID, run_id=RUN_ID, result=payloads(3), identity="i"
    )
    assert (request.result, request.identity) == (payloads(3), "i")
    assert decode_token(ActivityTaskToken, request.task_token) == ActivityTaskToken(
        namespace_id=DEFAULT.id, run_id=RUN_ID, **BY_ID
    )


@pytest.mark.parametrize(
    ("rpc", "field", "message"),
    [
        ("RespondActivityTaskCompleted", "result", "Complete result exceeds size limit."),
        ("RespondActivityTaskCanceled", "details", "Cancel details exceed size limit."),
        ("RecordActivityTaskHeartbeat", "details", "Heartbeat details exceed size limit."),
    ],
)
async def test_an_oversized_report_fails_the_activity(frontend, rpc, field, message):
    for name in (rpc, f"{rpc}ById"):
        response = await frontend.call(name, **GOOD[name], **{field: BIG})
        call = frontend.roles.calls.pop()
        assert call.method is FAIL_ACTIVITY
        assert call.request.failure.message == message
        assert call.request.failure.server_failure_info.non_retryable
        assert getattr(response, "cancel_requested", True)


async def test_an_oversized_failure_keeps_its_beginning(frontend):
    failure = Failure(message="€" * MIB, application_failure_info={"type": "Huge"})
    response = await frontend.call("RespondActivityTaskFailedById", **BY_ID, failure=failure)
    stored = frontend.roles.calls[0].request.failure
    assert list(response.failures) == [stored]
    assert stored.server_failure_info.non_retryable
    assert stored.cause.application_failure_info.type == "Huge"
    assert failure.message.startswith(stored.cause.message)
    assert MIB // 4 < stored.ByteSize() < MIB


async def test_a_chain_of_causes_is_cut_so_that_its_history_can_be_parsed(frontend):
    failure = deepest = Failure()
    for depth in range(95):
        deepest.message, deepest = str(depth), deepest.cause
    rpc = "RespondWorkflowTaskFailed"
    chain = chain_of((await frontend.forwarded(rpc, **GOOD[rpc], failure=failure)).failure)
    assert [link.message for link in chain[CAUSES_PER_FAILURE - 1 :]] == [
        "63",
        "31 more causes are left out.",
    ]


async def test_an_oversized_answer_fails_the_query(frontend):
    rpc = "RespondQueryTaskCompleted"
    answer = await frontend.forwarded(rpc, **GOOD[rpc], completed_type=1, query_result=BIG)
    assert answer.completed_type == QueryResultType.QUERY_RESULT_TYPE_FAILED
    assert not answer.HasField("query_result")


async def test_a_shutdown_reaches_both_of_the_workers_queues(frontend):
    await frontend.call("ShutdownWorker", sticky_task_queue="sticky", task_queue="normal")
    assert [call.target.name for call in frontend.roles.calls] == ["sticky", "normal"]
