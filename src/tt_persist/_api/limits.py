"""Limits on payloads, histories and pending work. Defaults are Temporal's where it has one."""

from dataclasses import dataclass, field, fields

KIB = 1024
MIB = 1024 * KIB

_INT32 = 2**31 - 1
_CENTURY_MS = 100 * 365 * 86_400_000
# A store takes 256 MiB in one write, which can hold a payload, a memo and a copy of each.
_MAX_PART_BYTES = 64 * MIB
_MAXIMUMS = {
    # A store takes keys of 2,000 bytes, and some keys are an ID with a prefix or a suffix.
    "id_bytes": 1900,
    "payload_bytes": _MAX_PART_BYTES,
    "memo_bytes": _MAX_PART_BYTES,
    "search_attributes_bytes": _MAX_PART_BYTES,
    "event_batch_bytes": _MAX_PART_BYTES,
    "buffered_events_bytes": _MAX_PART_BYTES,
    "stream_record_bytes": _MAX_PART_BYTES,
    "stream_batch_bytes": _MAX_PART_BYTES,
    "stream_reset_bytes": 2 * _MAX_PART_BYTES,
    # These are sent in 32-bit fields.
    "history_page_events": _INT32,
    "visibility_page_size": _INT32,
    "stream_batch_records": _INT32,
    "channel_notifications": _INT32,
    # HTTP/2 announces twice their sum in 32 bits.
    "requests_in_flight": 1_000_000_000,
    "long_polls_in_flight": 1_000_000_000,
    # A century, so that a time fits in 64 bits.
    "shortest_run_ms": _CENTURY_MS,
    "drainage_grace_ms": _CENTURY_MS,
    "drainage_check_ms": _CENTURY_MS,
}


def _limit(default: int, temporal_key: str) -> int:
    """Declare a limit that this key of Temporal's dynamic configuration also sets."""
    return field(default=default, metadata={"temporal_key": temporal_key})


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The server's limits. Each is a maximum, unless its description says otherwise.

    Sizes are those of serialised messages. A value that the server could not store or send raises
    `ValueError`.
    """

    id_bytes: int = _limit(1000, "limit.maxIDLength")
    """The length of an ID or a name, such as a workflow ID, a type or a task queue, in UTF-8."""
    payload_bytes: int = _limit(2 * MIB, "limit.blobSize.error")
    """The size of one input, result, failure or set of heartbeat details."""
    memo_bytes: int = _limit(2 * MIB, "limit.memoSize.error")
    search_attribute_keys: int = _limit(100, "frontend.searchAttributesNumberOfKeysLimit")
    """The number of search attributes in one request or command."""
    search_attribute_value_bytes: int = _limit(2 * KIB, "frontend.searchAttributesSizeOfValueLimit")
    search_attributes_bytes: int = _limit(40 * KIB, "frontend.searchAttributesTotalSizeLimit")
    """The size of a set of search attributes."""

    event_batch_bytes: int = _limit(4 * MIB, "system.transactionSizeLimit")
    """The size of the events that one workflow task adds."""
    history_events: int = _limit(51_200, "limit.historyCount.error")
    """The number of events in a run's history."""
    history_bytes: int = _limit(50 * MIB, "limit.historySize.error")
    """The size of a run's history."""
    suggest_continue_events: int = _limit(4096, "limit.historyCount.suggestContinueAsNew")
    """The number of events from which a workflow is advised to continue as new."""
    suggest_continue_bytes: int = _limit(4 * MIB, "limit.historySize.suggestContinueAsNew")
    """The size of history from which a workflow is advised to continue as new."""
    state_bytes: int = _limit(8 * MIB, "limit.mutableStateSize.error")
    """The size of a run's mutable state."""
    retry_failure_bytes: int = _limit(4 * KIB, "limit.mutableStateActivityFailureSize.error")
    """The size to which an activity's last failure is cut while it is retried."""
    buffered_events: int = _limit(100, "history.maximumBufferedEventsBatch")
    """The number of events that are buffered while a workflow task runs."""
    buffered_events_bytes: int = _limit(2 * MIB, "history.maximumBufferedEventsSizeInBytes")
    """The size of the events that are buffered while a workflow task runs."""
    history_page_events: int = _limit(256, "frontend.historyMaxPageSize")
    visibility_page_size: int = _limit(1000, "frontend.visibilityMaxPageSize")
    """The number of runs in a page of a list or a search."""

    pending_activities: int = _limit(2000, "limit.numPendingActivities.error")
    pending_children: int = _limit(2000, "limit.numPendingChildExecutions.error")
    pending_signals: int = _limit(2000, "limit.numPendingSignals.error")
    """The number of a run's undelivered signals to other workflows."""
    pending_cancels: int = _limit(2000, "limit.numPendingCancelRequests.error")
    """The number of a run's undelivered requests to cancel other workflows."""
    signals_per_run: int = _limit(10_000, "history.maximumSignalsPerExecution")
    """The number of signals that a run receives. Zero lifts the limit."""
    buffered_queries: int = _limit(100, "history.MaxBufferedQueryCount")
    """The number of queries that wait for a run's workflow task."""
    updates_in_flight: int = _limit(10, "history.maxInFlightUpdates")
    """The number of a run's updates that have not completed. Zero lifts the limit."""
    updates_in_flight_bytes: int = _limit(20 * MIB, "history.maxInFlightUpdatePayloads")
    """The size of a run's updates that wait to be accepted. Zero lifts the limit."""
    updates_per_run: int = _limit(2000, "history.maxTotalUpdates")
    """The number of updates in a run's life. Zero lifts the limit."""
    pending_nexus_operations: int = _limit(
        30, "component.nexusoperations.limit.operation.concurrency"
    )
    """The number of a run's Nexus operations that have not ended."""
    nexus_endpoints: int = 5000
    """The number of Nexus endpoints in the cluster. Together they must fit in `state_bytes`."""
    callbacks_per_run: int = _limit(32, "system.maxCallbacksPerWorkflow")
    """The number of a run's completion callbacks."""
    callback_url_bytes: int = _limit(1000, "frontend.callbackURLMaxLength")
    callback_header_bytes: int = _limit(8 * KIB, "frontend.callbackHeaderMaxLength")
    """The size of all the names and values in one callback's header."""
    workflow_rules: int = _limit(10, "frontend.maxWorkflowRulesPerNamespace")
    """The number of workflow rules in a namespace."""

    nexus_operation_token_bytes: int = _limit(
        4096, "component.nexusoperations.limit.operation.token.length"
    )
    """The length of the token by which a handler names an asynchronous operation."""

    stream_record_bytes: int = MIB
    stream_batch_records: int = 1000
    """The number of records in one append or read."""
    stream_batch_bytes: int = 2 * MIB
    """The size of the records in one append or read."""
    stream_metadata_bytes: int = 2 * KIB
    """The size of the metadata of a record or a notification."""
    streams_per_run: int = 100
    """The number of streams that a run owns."""
    stream_subscriptions_per_run: int = 100
    """The number of streams that a run subscribes to."""
    stream_producers: int = 20_000
    """The number of producers remembered by a standalone stream, or by all of a run's streams."""
    stream_reset_bytes: int = 128 * MIB
    """The size of the consumed records that a reset copies to the new run."""
    channel_listeners: int = 1000
    channel_notifications: int = 1000
    """The number of notifications that a channel retains."""
    channel_subscriptions_per_run: int = 32
    """The number of channels that a run subscribes to, and also of its linked channels."""

    deployments_per_namespace: int = _limit(100, "matching.maxDeployments")
    """The number of Worker Deployments in a namespace."""
    versions_per_deployment: int = _limit(100, "matching.maxVersionsInDeployment")
    """The number of versions in a Worker Deployment. The oldest unused one makes room for more."""
    versions_per_task_queue: int = _limit(200, "matching.maxVersionsInTaskQueue")
    """The number of versions, of all Worker Deployments, whose workers poll one task queue."""
    task_queues_per_version: int = _limit(100, "matching.maxTaskQueuesInDeploymentVersion")
    """The number of task queue names that the workers of one version poll."""
    version_metadata_bytes: int = 64 * KIB
    """The size of the metadata of one version of a Worker Deployment."""
    drainage_grace_ms: int = _limit(
        180_000, "matching.wv.VersionDrainageStatusVisibilityGracePeriod"
    )
    """The minimum time for which a version drains. It should outlast any workflow task."""
    drainage_check_ms: int = _limit(180_000, "matching.wv.VersionDrainageStatusRefreshInterval")
    """The time between the searches for the workflows that are pinned to a draining version."""

    shortest_run_ms: int = 1000
    """The minimum time from a run's start to its successor's, which slows a runaway loop."""
    task_heartbeats_ms: int = 30 * 60 * 1000
    """How long workflow tasks may follow each other with no command, as heartbeats."""
    requests_in_flight: int = 10_000
    """The number of requests, other than long polls, that a frontend serves at once."""
    long_polls_in_flight: int = 50_000
    """The number of long polls that a frontend serves at once."""
    requests_in_flight_bytes: int = 128 * MIB
    """The size of those requests. The last quarter is kept for requests of up to 16 KiB."""
    long_polls_in_flight_bytes: int = 128 * MIB
    """The size of those long polls. The last quarter is kept for polls of up to 16 KiB."""
    outbound_calls: int = 1000
    """The number of callbacks and Nexus requests that one History host has under way."""
    outbound_calls_per_destination: int = 100
    """The number of those that go to one host and port, or to one Nexus endpoint."""
    pollers_per_queue: int = 5000
    """The number of polls that wait on one partition of a task queue."""
    requests_per_workflow: int = 2000
    """The number of requests that wait for one workflow's lock."""
    cached_workflows: int = 20_000
    """The number of cached workflows that no call is using, on one History host."""
    cache_bytes: int = 32 * MIB
    """The size of the cached runs that no call is using, on one History host."""
    waited_runs_bytes: int = 128 * MIB
    """The size of the runs that updates, queries and stream readers wait on, per History host."""
    waiting_queries_bytes: int = 64 * MIB
    """The size of the queries that wait for a worker, with their histories, per Matching host."""
    waiting_nexus_tasks_bytes: int = 64 * MIB
    """The size of the Nexus tasks that wait for a worker or its answer, per Matching host."""
    registered_workers: int = _limit(100_000, "matching.workerRegistryMaxEntries")
    """The number of workers whose last heartbeats one Matching host keeps."""
    registered_workers_bytes: int = 64 * MIB
    """The size of those heartbeats."""

    def __post_init__(self) -> None:
        for name in (limit.name for limit in fields(self)):
            amount, maximum = getattr(self, name), _MAXIMUMS.get(name, 2**63 - 1)
            if not isinstance(amount, int) or amount < 0:
                raise ValueError(f"{name} takes a whole number that is not negative: {amount!r}")
            if amount > maximum:
                raise ValueError(
                    f"{name} can be at most {maximum:,}, not {amount:,}: "
                    "the server could not store or send more"
                )
