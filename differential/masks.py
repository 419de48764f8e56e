"""Everything that the comparison overlooks, each with its reason.

Beyond this list, UUIDs are numbered in order of appearance, so that they must still be equal in
the same places, and a timestamp is only required to be set or unset on both sides.
"""

# Fields are named `Message.field`, and `*` stands for any message.

# Set on both sides or on neither, with any value.
MASKED = {
    "*.task_token": "Opaque.",
    "*.next_page_token": "Opaque.",
    "*.history_size_bytes": "Depends on the size of masked fields.",
    "WorkflowExecutionInfo.execution_duration": "Measured time.",
}

# Not compared at all.
IGNORED = {
    "HistoryEvent.task_id": "A position in the server's own queues.",
    "WorkflowExecutionInfo.state_transition_count": "Counts the server's own writes.",
    "*.poller_scaling_decision": "Advice that depends on timing.",
}

# Compared in sorted order.
UNORDERED = {
    "DescribeWorkflowExecutionResponse.pending_activities": "Temporal lists a Go map.",
    "DescribeWorkflowExecutionResponse.pending_children": "Temporal lists a Go map.",
    "WorkflowTaskCompletedMetadata.core_used_flags": "The SDK lists a hash set.",
}

# Replaced wherever they occur in a line of `path = value`: pattern, replacement, reason.
REWRITTEN = [
    (
        r"(first_workflow_task_backoff|backoff_start_interval) = (0\.\d+|0|1)s",
        r"\1 = <up to 1s>",
        "A short run's successor waits for the rest of a second.",
    ),
    (
        r"(first_workflow_task_backoff) = \d{5,}s",
        r"\1 = <days>",
        "The wait for a cron schedule depends on when the scenario is played.",
    ),
    (
        r"(current_retry_interval = \d+)\.\d+s",
        r"\1s",
        "Temporal subtracts two readings of its clock.",
    ),
    (
        r'"complete_time":\{.*?\}|"original_schedule_time":\{.*?\}',
        "<time>",
        "The SDK puts its own times in a local activity's marker.",
    ),
]
