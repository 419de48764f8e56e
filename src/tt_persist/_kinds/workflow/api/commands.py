"""The fields of the commands in a workflow task's completion.

None is refused by the frontend. A command that asks for what is not built, such as Nexus, a session
or versioning, is read in History, which fails the workflow task with the reason.
"""

_ATTRIBUTES = {
    "schedule_activity_task": """activity_id activity_type task_queue.name header input priority
        schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout heartbeat_timeout
        retry_policy request_eager_execution use_workflow_build_id session_options""",
    "request_cancel_activity_task": "scheduled_event_id",
    "start_timer": "timer_id start_to_fire_timeout",
    "cancel_timer": "timer_id",
    "record_marker": "marker_name details header failure",
    "start_child_workflow_execution": """namespace workflow_id workflow_type task_queue.name input
        workflow_execution_timeout workflow_run_timeout workflow_task_timeout parent_close_policy
        control workflow_id_reuse_policy retry_policy cron_schedule header memo search_attributes
        inherit_build_id priority versioning_override""",
    "signal_external_workflow_execution": """namespace execution signal_name input control
        child_workflow_only header""",
    "request_cancel_external_workflow_execution": """namespace workflow_id run_id control
        child_workflow_only reason""",
    "upsert_workflow_search_attributes": "search_attributes",
    "modify_workflow_properties": "upserted_memo",
    "protocol_message": "message_id",
    "complete_workflow_execution": "result",
    "fail_workflow_execution": "failure",
    "cancel_workflow_execution": "details",
    "continue_as_new_workflow_execution": """workflow_type task_queue.name input header memo
        workflow_run_timeout workflow_task_timeout backoff_start_interval retry_policy initiator
        failure last_completion_result cron_schedule search_attributes inherit_build_id
        initial_versioning_behavior""",
}
_PATHS = [
    f"commands.{command}_command_attributes.{name}"
    for command, names in _ATTRIBUTES.items()
    for name in names.split()
]

READ = f"""{" ".join(_PATHS)} commands.command_type commands.user_metadata
commands.event_group_markers commands.schedule_nexus_operation_command_attributes
commands.request_cancel_nexus_operation_command_attributes"""
HARMLESS = " ".join(
    path.removesuffix("name") + other
    for path in _PATHS
    if path.endswith(".task_queue.name")
    for other in ("kind", "normal_name")
)
"""A command's task queue is always a normal one, so only its name matters."""
