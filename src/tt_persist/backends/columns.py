"""The type of every column, by its name, which means the same in every table.

`schema` builds the tables from this, and Postgres's statements cast their parameters by it. It is
apart from `schema` because a server starts without importing SQLAlchemy, which is slow to load.
"""

_NAMES_BY_TYPE = {
    "int8": """close_time_ns execution_time_ns expires_at_ns fire_at_ns first_event_id from_offset
        history_length history_size_bytes lead_ns next_event_id queue_range_floor range_id
        reference_ns skipped_ns start_time_ns state_transition_count task_id to_offset version""",
    "int4": "checksum shard_count shard_id",
    "int2": "has_division kind priority queue status task_type",
    "bool": "is_open",
    "bytea": """address attributes cluster_id data details name namespace_id owner parent_run_id
        parent_workflow_id peer_secret queue_id role root_run_id root_workflow_id run_id settings
        state stream_uid task_queue term workflow_id workflow_type""",
}

COLUMN_TYPES = {name: type_ for type_, names in _NAMES_BY_TYPE.items() for name in names.split()}
"""Postgres's name for each column's type. `id` is left out, since its type varies by table."""
