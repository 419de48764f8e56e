"""A deployment and its versions, as callers and the visibility store see them."""

from temporalio.api.deployment.v1 import WorkerDeploymentInfo, WorkerDeploymentVersionInfo
from temporalio.api.enums.v1 import RoutingConfigUpdateState
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.times import set_ns
from tt_persist._kinds.deployment.machine.queues import Reports
from tt_persist._kinds.deployment.machine.run import (
    METADATA,
    STALE_QUEUES,
    VERSIONS,
    DeploymentRun,
    version_not_found,
)
from tt_persist.visibility import VisibilityRecord

_IN_PROGRESS = RoutingConfigUpdateState.ROUTING_CONFIG_UPDATE_STATE_IN_PROGRESS
_COMPLETED = RoutingConfigUpdateState.ROUTING_CONFIG_UPDATE_STATE_COMPLETED
_SUMMARY_FIELDS = {
    "deployment_version": "deployment_version",
    "create_time": "create_time",
    "routing_update_time": "routing_changed_time",
    "current_since_time": "current_since_time",
    "ramping_since_time": "ramping_since_time",
    "drainage_info": "drainage_info",
}
"""The messages in a version's summary that its description repeats, with their names there."""


def deployment(run: DeploymentRun) -> api.DescribeWorkerDeploymentResponse:
    state = run.state
    info = WorkerDeploymentInfo(
        name=run.name,
        version_summaries=[version.summary for version in reversed(run.versions_by_age())],
        routing_config=state.routing,
        routing_config_update_state=_IN_PROGRESS if STALE_QUEUES.of(run) else _COMPLETED,
        manager_identity=state.manager_identity,
        last_modifier_identity=state.last_modifier_identity,
    )
    set_ns(info.create_time, state.created_at_ns)
    return api.DescribeWorkerDeploymentResponse(
        conflict_token=run.conflict_token, worker_deployment_info=info
    )


def version(
    run: DeploymentRun, request: api.DescribeWorkerDeploymentVersionRequest, reports: Reports
) -> api.DescribeWorkerDeploymentVersionResponse:
    build_id = request.deployment_version.build_id
    if (found := VERSIONS.of(run).get(build_id)) is None:
        raise version_not_found()
    summary = found.summary
    info = WorkerDeploymentVersionInfo(
        version=summary.version,
        status=summary.status,
        metadata=METADATA.of(run).get(build_id),
        last_modifier_identity=found.last_modifier_identity,
    )
    for field, value in summary.ListFields():
        if field.name in _SUMMARY_FIELDS:
            getattr(info, _SUMMARY_FIELDS[field.name]).CopyFrom(value)
    if build_id == run.ramping_build_id:
        info.ramp_percentage = run.state.routing.ramping_version_percentage
    response = api.DescribeWorkerDeploymentVersionResponse(worker_deployment_version_info=info)
    queues = run.queues_of([build_id])
    for name, queue_type in queues:
        response.worker_deployment_version_info.task_queue_infos.add(name=name, type=queue_type)
        response.version_task_queues.add(name=name, type=queue_type)
    if request.report_task_queue_stats:
        reported = reports.of(build_id, queues)
        for shown, report in zip(response.version_task_queues, reported, strict=True):
            shown.stats.CopyFrom(report.stats)
            shown.stats_by_priority_key.MergeFrom(report.stats_by_priority_key)
    return response


def visibility_record(run: DeploymentRun) -> VisibilityRecord:
    """Build the deployment's visibility record, whose `details` are its entry in a list."""
    state = run.state
    listed = api.ListWorkerDeploymentsResponse.WorkerDeploymentSummary(
        name=run.name, routing_config=state.routing
    )
    set_ns(listed.create_time, state.created_at_ns)
    if versions := run.versions_by_age():
        listed.latest_version_summary.CopyFrom(versions[-1].summary)
        listed.latest_version_summary.ClearField("drainage_status")  # It is deprecated.
    if current := VERSIONS.of(run).get(run.current_build_id):
        listed.current_version_summary.CopyFrom(current.summary)
    if ramping := VERSIONS.of(run).get(run.ramping_build_id):
        listed.ramping_version_summary.CopyFrom(ramping.summary)
    return VisibilityRecord(
        namespace_id=run.key.namespace_id,
        run_id=run.run_id,
        version=run.version,
        workflow_id=run.name,
        start_time_ns=state.created_at_ns,
        execution_time_ns=state.created_at_ns,
        kind=run.kind,
        details=listed.SerializeToString(),
    )
